"""Which errors exclude a case, which are retried, and which stop the run."""

import socket

import pytest

from unshade.construction.remote.ledger import CostLedger
from unshade.data.datasets import find_pairs

from support.mock_openai import (
    API_KEY,
    make_error_response,
    make_incomplete_response,
    make_judge_response,
    make_text_response,
)


@pytest.mark.parametrize(
    ("task", "response", "expected_message"),
    [
        ("edit", make_error_response(400, "moderation_blocked"), "blocked by moderation"),
        ("edit", (200, {"created": 1, "data": []}), "contains no image"),
        ("edit", (200, b"<html>"), "not JSON"),
        ("evaluate", make_error_response(400, "image_content_policy_violation"), "blocked by moderation"),
        ("evaluate", make_incomplete_response("content_filter"), "blocked by moderation"),
        ("evaluate", make_judge_response({"type": "refusal", "refusal": "No."}), "is a refusal"),
        ("evaluate", make_text_response('{"shadow_kept": tr'), "does not match the schema"),
    ],
)
def test_permanent_error_excludes_only_its_case_and_is_not_retried(
    run_construct, server, output_directory, read_record, task, response, expected_message
):
    server.overrides[task, 1] = response
    assert expected_message in run_construct("--yes", "--variant", "retry", image_count=2).err
    assert expected_message in read_record()["fault"]
    assert [pair.input.name for pair in find_pairs(output_directory)] == ["1.png"]

    request_counts = server.request_counts.copy()
    run_construct("--yes", "--variant", "retry", image_count=2)
    assert server.request_counts == request_counts


def test_rate_limit_is_retried_and_then_deferred(run_construct, server, output_directory):
    for number in (1, *range(3, 10)):
        server.overrides["edit", number] = make_error_response(429, "rate_limit_exceeded")
    assert "1: deferred" in run_construct("--yes", "--variant", "probe", image_count=2, code=1).err
    run_construct("--yes", "--variant", "probe", image_count=2)
    assert server.billed_counts["edit"] == 2
    assert len(find_pairs(output_directory)) == 2


@pytest.mark.parametrize(
    ("header", "expected_delays", "expected_code"), [("7", [7], 0), ("soon", [0.001], 0), ("9999", [], 1)]
)
def test_retry_after_sets_the_delay(run_construct, server, monkeypatch, header, expected_delays, expected_code):
    delays = []
    monkeypatch.setattr(CostLedger, "wait_before_retry", lambda _, delay_seconds: delays.append(delay_seconds))
    server.response_headers = {"Retry-After": header}
    server.overrides["edit", 1] = make_error_response(429, "rate_limit_exceeded")
    run_construct("--yes", "--variant", "probe", code=expected_code)
    assert delays == expected_delays


def test_incomplete_reply_is_billed_and_requested_again(run_construct, server, read_spent_usd):
    for number in range(1, 5):
        server.overrides["evaluate", number] = make_incomplete_response("max_output_tokens")
    message = run_construct("--yes", "--variant", "retry", code=1).err
    assert "deferred; evaluate-probe: the reply is incomplete" in message

    run_construct("--yes", "--variant", "retry")
    assert server.request_counts == {"edit": 1, "evaluate": 5}
    assert read_spent_usd() == pytest.approx(server.billed_usd)
    assert server.judge_requests[0]["reasoning"] == {"effort": "low"}
    assert server.judge_requests[0]["prompt_cache_options"] == {"mode": "explicit"}


def test_quota_or_key_error_stops_the_run_and_the_key_is_not_written(
    run_construct, server, output_directory, monkeypatch
):
    server.overrides["edit", "all"] = make_error_response(429, "insufficient_quota", API_KEY)
    quota_message = run_construct("--yes", image_count=3, code=1).err
    assert "quota is exhausted" in quota_message
    assert server.request_counts["edit"] == 1

    monkeypatch.setenv("OPENAI_API_KEY", API_KEY + "wrong")
    key_message = run_construct("--yes", image_count=3, code=1).err
    assert "rejected the key" in key_message
    assert server.request_counts["unauthorised"] == 1

    written_bytes = b"".join(path.read_bytes() for path in output_directory.rglob("*") if path.is_file())
    assert API_KEY[3:].encode() not in written_bytes
    assert API_KEY[3:] not in quota_message + key_message


@pytest.mark.parametrize(
    "response",
    [
        make_error_response(429, "credit_balance_exhausted"),
        make_error_response(429, "project_spend_limit_exceeded"),
        make_error_response(400, "billing_not_active"),
        make_error_response(429, "an_unknown_code", error_type="insufficient_quota"),
    ],
)
def test_billing_error_stops_the_run_after_the_first_request(run_construct, server, response):
    server.overrides["edit", "all"] = response
    assert "quota is exhausted" in run_construct("--yes", image_count=3, code=1).err
    assert server.request_counts == {"edit": 1}


def test_connection_error_is_not_billed_and_stops_the_run(run_construct, server, read_spent_usd):
    server.shutdown()
    server.socket.shutdown(socket.SHUT_RDWR)  # The port stays bound to the mock, which no longer listens.
    assert "the service is unavailable" in run_construct("--yes", image_count=2, code=1).err
    assert read_spent_usd() == 0
