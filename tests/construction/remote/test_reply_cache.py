"""Paid replies are stored, and are never paid for twice."""

import json
import resource
import signal
import subprocess
import sys

import numpy as np
import pytest

from unshade.construction.interfaces import Candidate, Case
from unshade.construction.local_agents import LocalJudge
from unshade.construction.prompt_loader import Prompts
from unshade.construction.remote.agents import RemoteEditor, RemoteJudge
from unshade.construction.remote.client import OpenAIClient
from unshade.construction.remote.ledger import CostLedger
from unshade.construction.remote.pricing import Prices
from unshade.construction.settings import Settings

from support.media import make_shadow_image, make_shadow_images
from support.mock_openai import make_error_response, make_incomplete_response, make_judge_response
from support.tiny_models import make_shadow_mask


def test_reply_cache_keys_are_those_of_version_0_6_0(server, tmp_path):
    case = Case("case", "identity", make_shadow_image(), make_shadow_mask())
    client = OpenAIClient(tmp_path, CostLedger(tmp_path, None), Prices(), server.url)
    candidate = RemoteEditor(client, Settings(), Prompts("physics")).edit(case, "probe", None)
    RemoteJudge(client, Settings(), Prompts("physics")).evaluate(case, candidate)
    assert sorted(path.stem for path in (tmp_path / "case").iterdir()) == [
        "evaluate-probe-66d4242319af50db",
        "probe-abc33dd93e3b38d0",
    ]


def test_local_feedback_that_keys_paid_retries_is_that_of_version_0_6_0():
    mask = np.arange(60)[None].repeat(40, 0) < 30
    image = np.where(mask[..., None], 50, 114).repeat(3, 2).astype(np.uint8)
    verdict = LocalJudge().evaluate(Case("case", "identity", image, mask), Candidate("probe", "identity", image))
    assert verdict.feedback == (
        "The masked area still differs from its surroundings. CDD went from 250.0 to 250.0; added detail is 0.000."
    )


@pytest.mark.parametrize(("signal_number", "expected_code"), [(signal.SIGKILL, -9), (signal.SIGTERM, 130)])
def test_nothing_is_paid_for_twice_after_a_signal(
    run_construct, server, tmp_path, output_directory, signal_number, expected_code
):
    def signal_process():
        process.send_signal(signal_number)
        return make_error_response(500, "server_error")

    server.overrides["evaluate", 3] = signal_process
    server.response_headers = {"Retry-After": "60"}  # The signal must end this delay.
    command = [sys.executable, "-m", "unshade", "construct", *make_shadow_images(tmp_path), output_directory]
    process = subprocess.Popen([*command, "--base-url", server.url, "--max-cost", "5", "--test-share", "0"])
    assert process.wait(120) == expected_code
    assert server.billed_counts == {"edit": 3, "evaluate": 2}

    run_construct("--max-cost", 5)

    assert server.billed_counts == {"edit": 3, "evaluate": 3, "select": 1}
    assert not list((output_directory / "cases").glob("*/.*"))


def test_case_that_was_excluded_for_a_stored_incomplete_reply_is_retried(run_construct, server, output_directory):
    server.overrides["evaluate", 1] = make_judge_response()
    run_construct("--yes", "--variant", "retry", code=1)
    (reply_path,) = (output_directory / "cases/0").glob("evaluate-*")
    reply_path.write_text(json.dumps(make_incomplete_response("max_output_tokens")[1]))
    run_construct("--yes", "--variant", "retry")
    assert server.request_counts == {"edit": 1, "evaluate": 2}


def test_nothing_is_paid_for_without_disk_space_for_the_reply(run_construct, server):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        assert "cannot be written" in run_construct("--yes", image_count=2, code=1).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not server.request_counts
