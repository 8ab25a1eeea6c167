"""The progress and the report of a run."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from unshade.runtime.statistics import BackendDescription, LatencyHistogram, SpeedReport, build_speed_report
from unshade.runtime.stream import Stream

FrameCallback = Callable[[int, int | None], None]
"""Takes the number of a video's frames that are written, and the estimated total or None if that is unknown."""


@dataclass(frozen=True, kw_only=True)
class Progress:
    """The state of a run, which `remove_file` passes to `on_progress`.

    Attributes:
        input_path: the input that has just advanced.
        frames: the number of its frames that are written, including those of an interrupted run.
        total_frames: its estimated number of frames, or None if that is unknown.
        files: the number of inputs that have been written or have failed.
        total_files: the number of inputs that the run converts.
    """

    input_path: Path
    frames: int
    total_frames: int | None
    files: int
    total_files: int


ProgressCallback = Callable[[Progress], object]


class FileCounts(TypedDict):
    """The number of outputs that a run wrote, failed to write, and kept from an earlier run."""

    written: int
    failed: int
    kept: int


class ConversionReport(SpeedReport, BackendDescription):
    """The result of `remove_file`. `fps` includes reading and writing, and `correction_fps` does not."""

    correction_fps: float
    idle_frames: int
    resumed_frames: int
    files: FileCounts
    outputs: list[str]
    errors: list[str]


class FrameStatistics(LatencyHistogram):
    """The time that each correction took, which includes the frames that only give context to a segment.

    Attributes:
        written_count: the number of frames that were corrected and written.
        resumed_count: the number of frames that were taken from an interrupted run.
        idle_count: the number of frames that reused an earlier prediction.
        active_seconds: the time spent on the other frames, divided among those that were in flight together.
    """

    def __init__(self) -> None:
        super().__init__()
        self.written_count = 0
        self.resumed_count = 0
        self.idle_count = 0
        self.active_seconds = 0.0

    def add_stream(self, stream: Stream) -> None:
        """Record the corrections that `stream` has made."""
        super().merge(stream.latencies)
        report = stream.report()
        self.idle_count += report["idle_frames"]
        if report["fps"]:
            self.active_seconds += (report["frames"] - report["idle_frames"]) / report["fps"]

    def merge(self, other: LatencyHistogram) -> None:
        super().merge(other)
        if isinstance(other, FrameStatistics):
            self.written_count += other.written_count
            self.resumed_count += other.resumed_count
            self.idle_count += other.idle_count
            self.active_seconds += other.active_seconds


def build_conversion_report(
    description: BackendDescription,
    statistics: FrameStatistics,
    seconds: float,
    *,
    outputs: list[Path],
    errors: list[str],
    failed_count: int,
    kept_count: int,
) -> ConversionReport:
    """Summarise a run.

    Args:
        description: the model that was used.
        statistics: the frames of every job.
        seconds: the duration of the run.
        outputs: the destination of each job that succeeded.
        errors: the message of each failure.
        failed_count: the number of jobs that failed, or whose outputs are stale.
        kept_count: the number of outputs that were kept from an earlier run.

    Returns:
        The report.
    """
    active_count = statistics.count - statistics.idle_count
    active_seconds = statistics.active_seconds
    written_frames = FrameStatistics()
    written_frames.merge(statistics)
    written_frames.count = statistics.written_count
    return {
        **build_speed_report(written_frames, seconds),
        "correction_fps": round(active_count / active_seconds, 3) if active_seconds else 0.0,
        "idle_frames": statistics.idle_count,
        "resumed_frames": statistics.resumed_count,
        "files": {"written": len(outputs), "failed": failed_count, "kept": kept_count},
        **description,
        "outputs": list(map(str, outputs)),
        "errors": errors,
    }
