"""`unshade bench` and the GPU benchmark script."""

import json
import subprocess
import sys

import numpy as np
from PIL import Image


def test_bench_times_each_scope_and_compares_with_baseline(run_cli, tmp_path):
    baseline_row = {"size": "160x96", "scope": "frame", "pixel_format": "rgb", "fps": 0.5}
    (tmp_path / "baseline.json").write_text(json.dumps({"format_version": 1, "results": [baseline_row]}))
    flags = ["--size", "160x96", "--frames", 4, "--seconds", 0.02, "--pixel-format", "rgb"]
    table = run_cli("bench", *flags, "--baseline", tmp_path / "baseline.json", "--report", tmp_path / "report.json").out
    assert table.count("% from 0.5") == 1
    assert table.count("not in the baseline") == 3
    report = json.loads((tmp_path / "report.json").read_text())
    assert [(row["size"], row["scope"]) for row in report["results"]] == [
        ("160x96", scope) for scope in ("network", "frame", "stream", "pipeline")
    ]
    for row in report["results"]:
        assert min(row["fps"], row["latency_ms"]["p50"], row["first_frame_ms"], row["peak_memory_mb"]) > 0
    assert report["hardware"]["cpu"]
    assert report["versions"]["numpy"] == np.__version__
    assert Image.open(tmp_path / "report.json.png").height > 50


def test_bench_runs_checkpoint_as_published_and_as_deployed(run_cli, export_tiny_model):
    flags = ["--size", "96x64", "--scope", "frame", "--pixel-format", "i420", "--seconds", 0.01]
    table = run_cli("bench", "--model", export_tiny_model("shadowformerpp"), *flags).out
    assert "torch-eager, fp32, tiled" in table
    assert "onnxruntime, fp32, scaled" in table


def test_gpu_benchmark_dry_run_needs_only_torch_numpy_and_opencv(tmp_path):
    blocked_modules = ["av", "PIL", "onnxruntime", "onnx", "timm", "safetensors", "transformers", "typer", "cuda"]
    script = f"import sys, runpy, torch; sys.modules.update(dict.fromkeys({blocked_modules!r}))"
    script += "; runpy.run_module('unshade.benchmarks.gpu', run_name='__main__')"
    result = subprocess.run([sys.executable, "-c", script, tmp_path / "report.json"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    rows = json.loads((tmp_path / "report.json").read_text())["results"]
    parities_db = [row["parity_db"] for row in rows if "skipped" not in row]
    assert len(parities_db) == 3
    assert min(parities_db) > 42
