"""Measure one benchmark case. Its scope is the network alone, a frame, frames in flight, or a file."""

import re
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypedDict

import cv2
import numpy as np
from numpy.typing import NDArray

from unshade.benchmarks.clips import write_clip
from unshade.benchmarks.timing import time_calls, time_frames_in_flight
from unshade.core.types import BoolMask, Size
from unshade.media.video_reader import read_frames
from unshade.runtime.files.convert import convert_file, create_file_remover
from unshade.runtime.files.options import ConversionOptions
from unshade.runtime.files.plan import Job
from unshade.runtime.remover import Remover
from unshade.runtime.statistics import SpeedReport, build_speed_report

AV_FORMATS = {"i420": "yuv420p", "nv12": "nv12", "yuy2": "yuyv422", "rgb": "rgb24", "bgr": "bgr24", "gray": "gray"}
"""Maps each pixel format that can be measured to FFmpeg's name for it."""
BUFFERED_FRAME_COUNT = 8
"""The number of frames that the scopes other than `pipeline` decode in advance."""
PIPELINE_ROUND_COUNT = 3


@dataclass(frozen=True, kw_only=True)
class BenchmarkTarget:
    """The arguments of a `Remover`, and the model's `name` in the report."""

    name: str
    model: str
    backend: str
    mode: str
    threads: int | None


@dataclass(frozen=True, kw_only=True)
class BenchmarkCase:
    """The workload of one row of the report.

    Attributes:
        target: The model and how to run it.
        clip_path: The input video.
        size: The width and height of that video.
        scope: `network`, `frame`, `stream` or `pipeline`.
        pixel_format: A key of `AV_FORMATS` for the `frame` and `stream` scopes, and otherwise None.
        seconds: How long to time a scope other than `pipeline`.
    """

    target: BenchmarkTarget
    clip_path: Path
    size: Size
    scope: str
    pixel_format: str | None
    seconds: float


class ScopeMetrics(TypedDict, total=False):
    """The keys that depend on the scope: `pipeline` has the last two, and the others have `stages_ms`."""

    stages_ms: dict[str, float]
    plain_fps: float
    ratio_to_plain: float


class Timing(SpeedReport, ScopeMetrics):
    """A case's speed. `first_frame_ms` includes loading the model."""

    first_frame_ms: int


class BenchmarkResult(Timing):
    """One row of a stored report."""

    model: str
    backend: str
    precision: str
    mode: str
    size: str
    scope: str
    pixel_format: str | None
    peak_memory_mb: int | None


def measure_case(case: BenchmarkCase) -> BenchmarkResult:
    """Run a case in a new process, so that earlier cases affect neither its peak memory nor its start-up time.

    Args:
        case: The workload.

    Returns:
        Its row of the report.

    Raises:
        UnshadeError: If the model or the backend cannot be loaded.
    """
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        return executor.submit(_run_case, case).result()


def _run_case(case: BenchmarkCase) -> BenchmarkResult:
    target = case.target
    is_pipeline = case.scope == "pipeline"
    frames = [] if is_pipeline else _decode_frames(case)
    start_time = time.perf_counter()
    if target.threads:
        cv2.setNumThreads(target.threads)
    if is_pipeline and not target.threads:
        remover = create_file_remover(target.model, target.backend, mode=target.mode)
    else:
        remover = Remover(target.model, target.backend, threads=target.threads, mode=target.mode)
    timing = (
        _time_pipeline(remover, case, start_time) if is_pipeline else _time_frames(remover, case, frames, start_time)
    )
    return {
        "model": target.name,
        "backend": remover.backend.name,
        "precision": remover.backend.info.precision,
        "mode": target.mode,
        "size": "{}x{}".format(*case.size),
        "scope": case.scope,
        "pixel_format": case.pixel_format,
        **timing,
        "peak_memory_mb": _read_peak_memory_mb(excluded_bytes=sum(frame.nbytes for frame in frames)),
    }


def _decode_frames(case: BenchmarkCase) -> list[NDArray[Any]]:
    frames = islice(read_frames(case.clip_path), BUFFERED_FRAME_COUNT)
    return [frame.to_ndarray(format=AV_FORMATS[case.pixel_format or "rgb"]).copy() for frame in frames]


def _make_triangle_mask(size: Size) -> BoolMask:
    return np.arange(size[1])[:, None] > np.arange(size[0])


def _time_frames(remover: Remover, case: BenchmarkCase, frames: Sequence[NDArray[Any]], start_time: float) -> Timing:
    info = remover.backend.info
    mask = _make_triangle_mask(case.size) if info.needs_mask else None
    stream = remover.stream(skip_idle=False, masks=None if mask is None else lambda frame_index: mask)
    if case.scope == "network":
        input_size = (info.tile_size,) * 2 if remover.mode == "tiled" else info.get_input_size(*case.size)
        frames = [
            np.divide(cv2.resize(frame, input_size).transpose(2, 0, 1)[None], 255, dtype="f4", order="C")
            for frame in frames
        ]

    def process_frame(frame: NDArray[Any]) -> object:
        if case.pixel_format:
            return stream.process(frame, case.pixel_format)
        return remover.backend.run(frame, frame[:, :1].round() if info.takes_mask else None)

    process_frame(frames[0])
    first_frame_seconds = time.perf_counter() - start_time
    if case.scope == "stream" and case.pixel_format:
        report = time_frames_in_flight(stream, frames, case.pixel_format, case.seconds)
    else:
        latencies = time_calls(process_frame, frames, case.seconds)
        report = build_speed_report(latencies, latencies.seconds)
    return {
        **report,
        "first_frame_ms": round(1000 * first_frame_seconds),
        **ScopeMetrics(stages_ms=stream.stages.get_means()),
    }


def _time_pipeline(remover: Remover, case: BenchmarkCase, start_time: float) -> Timing:
    """Alternate between `convert_file` and a plain transcode, and return the round with the median ratio."""
    output_path = case.clip_path.with_stem("output")
    mask_path = case.clip_path.with_name("mask.png")
    cv2.imwrite(str(mask_path), np.where(_make_triangle_mask(case.size), np.uint8(255), np.uint8(0)))
    options = ConversionOptions(mask=mask_path if remover.backend.info.needs_mask else None, overwrite=True)
    frame_times: list[float] = []

    def record_frame_time(completed_count: int, total_count: int | None) -> None:
        frame_times.append(time.perf_counter())

    rounds: list[Timing] = []
    for _ in range(PIPELINE_ROUND_COUNT):
        conversion_start_time = time.perf_counter()
        latencies = convert_file(remover, Job(case.clip_path, output_path), options, on_progress=record_frame_time)
        transcode_start_time = time.perf_counter()
        write_clip(read_frames(case.clip_path), case.size, output_path)
        transcode_seconds = time.perf_counter() - transcode_start_time
        conversion_seconds = transcode_start_time - conversion_start_time
        scope_metrics = ScopeMetrics(
            plain_fps=round(latencies.count / transcode_seconds, 2),
            ratio_to_plain=round(transcode_seconds / conversion_seconds, 3),
        )
        rounds.append(
            {
                **build_speed_report(latencies, conversion_seconds),
                **scope_metrics,
                "first_frame_ms": round(1000 * (frame_times[0] - start_time)),
            }
        )
    return sorted(rounds, key=lambda timing: timing["ratio_to_plain"])[PIPELINE_ROUND_COUNT // 2]


def _read_peak_memory_mb(excluded_bytes: int) -> int | None:
    """Return the peak resident memory minus `excluded_bytes` of input frames, or None if this is not Linux."""
    status_path = Path("/proc/self/status")
    match = re.search(r"VmHWM:\s*(\d+)", status_path.read_text() if status_path.exists() else "")
    return round((1024 * int(match[1]) - excluded_bytes) / 1e6) if match else None
