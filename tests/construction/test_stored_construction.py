"""Constructed datasets that 0.6.0 wrote, with their ledgers and paid replies."""

import shutil

import pytest

from support.stored_files import (
    FIXTURES,
    assert_keeps_keys,
    assert_keeps_values,
    assert_matches_snapshot,
    read_json,
    read_pixels,
)

CONSTRUCTED = FIXTURES / "constructed"
FLAGS = {"default": [], "normalised": ["--normalise", "--prompts", "generic", "--limit", 1]}
FLOATING_POINT_KEYS = {"retinex_log", "regional", "statistics"}
"""The keys of `decisions.json` whose values depend on floating-point rounding."""

pytestmark = pytest.mark.parametrize("name", FLAGS)


@pytest.fixture
def output_directory(name, tmp_path):
    return shutil.copytree(CONSTRUCTED / name, tmp_path / name)


@pytest.fixture
def rerun_without_requests(name, output_directory, run_cli, server):
    def run_command():
        directories = (CONSTRUCTED / "photos", CONSTRUCTED / "masks", output_directory)
        run_cli("construct", *directories, "--base-url", server.url, "--test-share", 1, "--yes", *FLAGS[name])
        assert not server.request_counts

    return run_command


def test_rerun_keeps_finished_cases_and_spending(name, output_directory, rerun_without_requests):
    case_paths = [*output_directory.glob("cases/*/*-*.json"), *output_directory.glob("target/*")]
    modification_times = [path.stat().st_mtime_ns for path in case_paths]
    (output_directory / "summary.json").unlink()

    rerun_without_requests()

    assert [path.stat().st_mtime_ns for path in case_paths] == modification_times
    for path in [output_directory / "construction.json", *output_directory.glob("cases/*/decisions.json")]:
        assert_keeps_values(read_json(path), read_json(CONSTRUCTED / name / path.relative_to(output_directory)))
    summary = read_json(output_directory / "summary.json")
    stored_summary = read_json(CONSTRUCTED / name / "summary.json")
    assert summary.keys() >= stored_summary.keys()
    assert_keeps_keys(summary, stored_summary)
    assert summary["spent_usd"] == stored_summary["spent_usd"] > 0
    assert summary["generated"] == stored_summary["generated"]


def test_cases_are_rebuilt_from_stored_replies(name, output_directory, rerun_without_requests):
    stored_paths = sorted((CONSTRUCTED / name).glob("cases/*/decisions.json"))
    assert stored_paths
    for path in [*output_directory.glob("cases/*/decisions.json"), *output_directory.glob("target/*")]:
        path.unlink()

    rerun_without_requests()

    for stored_path in stored_paths:
        stored = read_json(stored_path)
        actual = read_json(output_directory / "cases" / stored["name"] / "decisions.json")
        assert_keeps_keys(actual, stored)
        assert_keeps_values(actual, {key: stored[key] for key in stored.keys() - FLOATING_POINT_KEYS})
        target_path = f"target/{stored['name']}.png"
        assert_matches_snapshot(read_pixels(output_directory / target_path), CONSTRUCTED / name / target_path)


def test_eval_reads_every_pair(name, run_cli, tmp_path):
    directory = CONSTRUCTED / name
    run_cli("eval", directory, "--predictions", directory / "target", "--report", tmp_path / "report.json")
    report = read_json(tmp_path / "report.json")
    assert report["pairs"] == read_json(directory / "summary.json")["generated"]
    assert report["mae"] == 0 < report["input"]["shadow"]["mae"]
