"""Frame rates and latencies, measured in constant memory, and the reports that hold them."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypedDict

import numpy as np

from unshade.runtime.constants import TARGET_FPS

_MIN_SECONDS = 1e-6
_BIN_RATIO = 1.01
_BIN_COUNT = 2200


class SpeedReport(TypedDict):
    """The keys that every speed report has. `latency_ms` has the keys p50, p95 and p99."""

    frames: int
    seconds: float
    fps: float
    latency_ms: dict[str, float]
    target_fps: float
    meets_target: bool


class BackendDescription(TypedDict):
    """The names of the architecture, the backend and the mode that process a stream."""

    model: str
    backend: str
    mode: str


class StreamReport(SpeedReport, BackendDescription):
    """The result of `Stream.report`. `stages_ms` has the mean duration of each stage, by name.

    `idle_frames` counts the frames that reused the last prediction. `frames` includes them, but `fps` does not.
    """

    stages_ms: dict[str, float]
    idle_frames: int


class LatencyHistogram:
    """A logarithmic histogram of durations from a microsecond to about an hour, accurate to 0.5%.

    Attributes:
        count: The number of durations recorded.
        seconds: Their sum.
    """

    def __init__(self) -> None:
        self._bin_counts = np.zeros(_BIN_COUNT, np.int64)
        self.count = 0
        self.seconds = 0.0

    def add(self, seconds: float) -> None:
        """Record one duration.

        Args:
            seconds: The duration. One outside the histogram's range goes into the first or last bin.
        """
        self._bin_counts[min(_BIN_COUNT - 1, round(math.log(max(seconds / _MIN_SECONDS, 1), _BIN_RATIO)))] += 1
        self.count += 1
        self.seconds += seconds

    def merge(self, other: "LatencyHistogram") -> None:
        """Record every duration of another histogram.

        Args:
            other: The histogram to read. It is not modified.
        """
        self._bin_counts += other._bin_counts
        self.count += other.count
        self.seconds += other.seconds

    def get_percentiles(self) -> dict[str, float]:
        """Return p50, p95 and p99 in milliseconds, or zeros if the histogram is empty."""
        cumulative_counts = np.cumsum(self._bin_counts)
        ranks = {f"p{percent}": math.ceil(cumulative_counts[-1] * percent / 100) for percent in (50, 95, 99)}
        bin_indices = {name: int(np.searchsorted(cumulative_counts, rank)) for name, rank in ranks.items()}
        return {
            name: round(1000 * _MIN_SECONDS * _BIN_RATIO**index, 3) if ranks[name] else 0.0
            for name, index in bin_indices.items()
        }


class StageTimer:
    """Accumulates the mean duration of each named stage of the frame pipeline."""

    def __init__(self) -> None:
        self._totals: dict[str, tuple[float, int]] = {}
        self._lock = threading.Lock()

    def add(self, name: str, seconds: float) -> None:
        """Record one execution of a stage.

        Args:
            name: The stage's key in `stages_ms`.
            seconds: The duration of the execution.
        """
        with self._lock:
            total_seconds, count = self._totals.get(name, (0.0, 0))
            self._totals[name] = (total_seconds + seconds, count + 1)

    @contextmanager
    def time_stage(self, name: str) -> Iterator[None]:
        """Record the block as one execution of a stage.

        Args:
            name: The stage's key in `stages_ms`.
        """
        start_time = time.perf_counter()
        yield
        self.add(name, time.perf_counter() - start_time)

    def get_means(self) -> dict[str, float]:
        """Return each stage's mean duration in milliseconds, by name. Any thread may call it."""
        return {name: round(1000 * seconds / count, 3) for name, (seconds, count) in list(self._totals.items())}


class SharedClock:
    """Divides elapsed time equally among concurrent jobs, so that their shares sum to the time that any ran."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._job_count = 0
        self._last_time = 0.0
        self._reading = 0.0

    def change_job_count(self, change: int) -> float:
        """Add 1 when a job starts and -1 when it ends. Its share is the difference between the two results."""
        with self._lock:
            now = time.perf_counter()
            if self._job_count:
                self._reading += (now - self._last_time) / self._job_count
            self._last_time = now
            self._job_count += change
            return self._reading


def build_speed_report(latencies: LatencyHistogram, seconds: float, target_fps: float = TARGET_FPS) -> SpeedReport:
    """Summarise a run's frame rate and latency.

    Args:
        latencies: One duration for each frame.
        seconds: The duration of the run.
        target_fps: The minimum rate for which `meets_target` is true.

    Returns:
        The report. `fps` is 0 if `seconds` is 0.
    """
    fps = round(latencies.count / seconds, 3) if seconds else 0.0
    return {
        "frames": latencies.count,
        "seconds": round(seconds, 3),
        "fps": fps,
        "latency_ms": latencies.get_percentiles(),
        "target_fps": target_fps,
        "meets_target": fps >= target_fps,
    }
