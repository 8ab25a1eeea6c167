"""Estimates, the cost cap and the ledger."""

import pytest

from support.mock_openai import DISCONNECT, make_error_response, make_text_response


def test_paid_run_needs_a_cap_or_confirmation(run_construct, server, output_directory):
    estimate = run_construct("--dry-run", "--limit", 2, image_count=3).out
    assert "about 6 paid edits, 6 evaluations and 2 selections" in estimate
    message = run_construct(code=1).err
    assert "--max-cost" in message
    assert "uploaded to 127.0.0.1" in message
    assert not server.request_counts
    assert not output_directory.exists()


@pytest.mark.parametrize("reports_usage", [True, False])
def test_cap_applies_across_concurrent_cases_and_reruns(run_construct, server, output_directory, reports_usage):
    server.reports_usage = reports_usage
    for _ in range(2):
        result = run_construct("--max-cost", 0.5, "--workers", 4, "--variant", "probe", image_count=8, code=1)
        assert "could exceed --max-cost 0.5" in result.err
    assert 0.2 < server.billed_usd <= 0.5
    assert len(list((output_directory / "target").iterdir())) == server.billed_counts["edit"]


@pytest.mark.parametrize("response", [DISCONNECT, (200, b'{"created": 1, "da'), make_error_response(504, None)])
def test_every_attempt_with_a_lost_reply_counts_towards_the_cap(run_construct, server, read_spent_usd, response):
    server.overrides["edit", "all"] = response
    result = run_construct("--max-cost", 0.4, "--variant", "probe", image_count=3, code=1)
    assert "could exceed --max-cost" in result.err
    assert server.request_counts["edit"] == 2
    assert server.billed_usd <= read_spent_usd() <= 0.4


def test_lost_replies_stay_in_the_ledger_when_a_server_error_follows(run_construct, server, read_spent_usd):
    server_error = make_error_response(500, "server_error")
    server.overrides = {("edit", 1): DISCONNECT, ("edit", 2): DISCONNECT, ("edit", 3): server_error}
    run_construct("--yes", "--variant", "probe", code=1)
    assert server.request_counts["edit"] == 3
    assert read_spent_usd() >= server.billed_usd > 0


def test_prompt_cache_writes_are_priced(run_construct, server, read_spent_usd):
    status, body = make_text_response('{"shadow_kept": false, "content_invented": false, "feedback": ""}')
    body["usage"]["input_tokens_details"] = {"cache_write_tokens": 2000}
    server.overrides["evaluate", 1] = (status, body)
    run_construct("--yes", "--variant", "retry")
    assert read_spent_usd() == pytest.approx(server.billed_usd + 2000 * 0.25 / 1e6)
