"""The JSON report and the text table of `unshade bench`."""

import json
import platform
import re
from collections.abc import Mapping, Sequence
from importlib.metadata import distributions
from pathlib import Path
from typing import TypedDict

from unshade import __version__
from unshade.benchmarks.speed import BenchmarkResult
from unshade.core.parallel import count_available_cpus
from unshade.errors import ConfigError
from unshade.runtime.backends.base import get_gpu_name
from unshade.runtime.constants import TARGET_FPS

Baseline = dict[tuple[str, str, str], float]
"""An earlier report's FPS, by target, size and scope."""


class PublishedResult(TypedDict):
    """A frame rate that a paper states."""

    model: str
    size: str
    fps: float
    hardware: str


class BenchmarkReport(TypedDict):
    """The stored report."""

    format_version: int
    cores: int
    hardware: dict[str, str | None]
    versions: dict[str, str]
    results: list[BenchmarkResult]
    published: list[PublishedResult]


FORMAT_VERSION = 1
TARGET_DEFAULTS = {"model": "swift", "backend": "onnxruntime", "precision": "fp32", "mode": "scaled"}
"""The keys that identify a result's target, with their values for reports from 0.1.0, which lack them."""
TABLE_HEADER = (
    f"{'size':10}{'scope':12}{'FPS':>8}{'p50':>9}{'p95':>9}{'p99 ms':>9}{'first':>7}{'MB':>6}  {TARGET_FPS:g} FPS"
)
LIBRARY_PATTERN = re.compile(r"numpy|av|opencv.*|onnxruntime.*|torch|tensorrt|tensorrt.rtx|cuda.bindings")
"""The distributions whose versions the report lists."""
PUBLISHED_RESULTS: list[PublishedResult] = [
    {"model": "ShadowFormer++", "size": "224x224", "fps": 47.3, "hardware": "NVIDIA T4"},
    {"model": "ShadowFormer++", "size": "640x480", "fps": 8.93, "hardware": "NVIDIA T4"},
    {"model": "ShadowFormer++", "size": "1280x720", "fps": 4.05, "hardware": "NVIDIA T4"},
    {"model": "ShadowFormer++", "size": "1920x1080", "fps": 1.96, "hardware": "NVIDIA T4"},
    {"model": "PF-MF", "size": "512x512", "fps": 1.02, "hardware": "NVIDIA RTX A6000"},
    {"model": "HomoFormer", "size": "512x512", "fps": 1.98, "hardware": "NVIDIA RTX A6000"},
]


def build_report(results: Sequence[BenchmarkResult]) -> BenchmarkReport:
    """Add the hardware and the library versions to a run's results.

    Args:
        results: The measured cases.

    Returns:
        The report, ready to serialise as JSON.
    """
    cpuinfo_path = Path("/proc/cpuinfo")
    cpu_match = re.search(r"model name\s*: (.*)", cpuinfo_path.read_text() if cpuinfo_path.exists() else "")
    library_versions = {
        library.name: library.version for library in distributions() if LIBRARY_PATTERN.fullmatch(library.name or "")
    }
    return {
        "format_version": FORMAT_VERSION,
        "cores": count_available_cpus(),
        "hardware": {
            "cpu": cpu_match[1] if cpu_match else platform.machine(),
            "gpu": get_gpu_name(),
            "system": platform.platform(),
        },
        "versions": {"unshade": __version__, "python": platform.python_version(), **library_versions},
        "results": list(results),
        "published": PUBLISHED_RESULTS,
    }


def read_baseline(path: Path) -> Baseline:
    """Read the frame rates of an earlier report.

    Args:
        path: A JSON report from any release up to this one.

    Returns:
        The `baseline` for `format_row`.

    Raises:
        ConfigError: If the file is not a benchmark report, or its `format_version` is newer than `FORMAT_VERSION`.
    """
    try:
        report = json.loads(path.read_bytes())
        if report["format_version"] <= FORMAT_VERSION:
            return {_make_baseline_key(result): float(result["fps"]) for result in report["results"]}
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ConfigError(f"{path}: is not a report of 'unshade bench'") from error
    raise ConfigError(f"{path}: was written by a newer Unshade")


def format_target(result: Mapping[str, object]) -> str:
    """Format the model, backend, precision and mode of a result.

    Args:
        result: A row of a report from any release.

    Returns:
        A label such as `swift, onnxruntime, fp32, scaled`.
    """
    return ", ".join(str(result.get(key, default)) for key, default in TARGET_DEFAULTS.items())


def format_scope(result: BenchmarkResult) -> str:
    """Format the scope of a result, with its pixel format if it has one.

    Args:
        result: A row of a report from any release.

    Returns:
        A label such as `network` or `frame i420`.
    """
    return f"{result['scope']} {result.get('pixel_format') or ''}".strip()


def format_row(result: BenchmarkResult, baseline: Baseline | None) -> str:
    """Format a result as a row of the table.

    Args:
        result: A measured case.
        baseline: The frame rates to compare with, if any.

    Returns:
        One line, aligned with `TABLE_HEADER`.
    """
    fps = result["fps"]
    row = f"{result['size']:10}{format_scope(result):12}{fps:8.{1 if fps >= 10 else 2}f}"
    row += "".join(f"{latency:9.1f}" for latency in result["latency_ms"].values())
    row += f"{result['first_frame_ms']:7}{result['peak_memory_mb'] or '':>6}"
    row += "  meets" if result["meets_target"] else "  under"
    if "plain_fps" in result:
        row += f"  {result['ratio_to_plain']:.2f} times a plain transcode"
    if baseline is not None:
        baseline_fps = baseline.get(_make_baseline_key(result))
        row += f"  {fps / baseline_fps - 1:+.0%} from {baseline_fps:.1f}" if baseline_fps else "  not in the baseline"
    return row


def _make_baseline_key(result: BenchmarkResult) -> tuple[str, str, str]:
    return format_target(result), result["size"], format_scope(result)
