"""Reports keep the keys that released versions wrote, and may add others."""

import pytest

import unshade

from support.stored_files import FIXTURES, assert_keeps_keys, read_json, read_pixels

REPORTS = FIXTURES / "reports"
MODEL = FIXTURES / "onnx/version-2.onnx"


def test_stream_report_keeps_keys():
    stream = unshade.Remover(MODEL, backend="onnxruntime", threads=1).stream()
    stream.process(read_pixels(FIXTURES / "image.png"))
    assert_keeps_keys(stream.report(), read_json(REPORTS / "stream.json"))


def test_remove_report_keeps_keys(run_cli, tmp_path):
    run_cli(
        "remove", FIXTURES / "image.png", tmp_path / "out.png", "--model", MODEL, "--report", tmp_path / "report.json"
    )
    assert_keeps_keys(read_json(tmp_path / "report.json"), read_json(REPORTS / "remove.json"))


def test_eval_report_keeps_keys(run_cli, tmp_path):
    run_cli(
        "eval", FIXTURES / "constructed/default", "--model", MODEL, "--behaviour", "--report", tmp_path / "report.json"
    )
    assert_keeps_keys(read_json(tmp_path / "report.json"), read_json(REPORTS / "eval.json"))


@pytest.mark.parametrize("version", ["0.1.0", "0.6.0"])
def test_bench_reads_baseline_and_keeps_keys(version, run_cli, tmp_path):
    baseline_path = REPORTS / f"bench-{version}.json"
    workload = ["--size", "64x64", "--pixel-format", "i420", "--frames", 2, "--seconds", 0.01, "--threads", 1]
    report_path = tmp_path / "report.json"

    result = run_cli(
        "bench", *workload, "--backend", "onnxruntime", "--baseline", baseline_path, "--report", report_path
    )

    report = read_json(report_path)
    stored = read_json(baseline_path)
    stored_rows = {row["scope"]: row for row in stored.pop("results") if row.get("pixel_format") in (None, "i420")}
    rows = {row["scope"]: row for row in report["results"]}
    assert_keeps_keys(rows, stored_rows)
    for row in stored_rows.values():
        assert f"from {row['fps']:.1f}" in result.out
    if "versions" in stored:  # The other keys are the libraries that were installed.
        stored["versions"] = {key: stored["versions"][key] for key in ("unshade", "python")}
    assert_keeps_keys(report, stored)
