"""Statistics over the last few seconds, which show a slow-down that a long run's totals would hide."""

import threading
import time
from collections import deque
from collections.abc import Callable

from unshade.runtime.live.reports import RecentReport
from unshade.runtime.statistics import LatencyHistogram

WINDOW_SECONDS = 10.0


class RecentWindow:
    """The outputs and drops of a sliding window of time. It is thread-safe.

    Args:
        seconds: The length of the window.
        clock: Returns the time in seconds.
    """

    def __init__(self, seconds: float = WINDOW_SECONDS, *, clock: Callable[[], float] = time.monotonic) -> None:
        self._seconds = seconds
        self._clock = clock
        self._lock = threading.Lock()
        self._events: deque[tuple[float, float | None]] = deque()
        self._first_event_time: float | None = None

    def add_output(self, latency_seconds: float) -> None:
        """Record a frame that was delivered.

        Args:
            latency_seconds: The time from its arrival to its output.
        """
        self._add_event(latency_seconds)

    def add_drop(self) -> None:
        """Record a frame that was dropped."""
        self._add_event(None)

    def build_histogram(self) -> LatencyHistogram:
        """Return the latencies of the window that ends now."""
        return self._read_window()[0]

    def build_report(self) -> RecentReport:
        """Summarise the window that ends now.

        Returns:
            Its statistics, which are zero if it is empty. A run that is shorter than the window is covered whole.
        """
        histogram, dropped_count, run_seconds = self._read_window()
        seconds = min(self._seconds, run_seconds)
        # Until the window is full, it starts at a frame, and so has one interval fewer than it has frames.
        interval_count = histogram.count if run_seconds > self._seconds else max(0, histogram.count - 1)
        return {
            "seconds": round(seconds, 3),
            "fps": round(interval_count / seconds, 3) if seconds else 0.0,
            "frames_out": histogram.count,
            "frames_dropped": dropped_count,
            "latency_ms": histogram.get_percentiles(),
        }

    def _read_window(self) -> tuple[LatencyHistogram, int, float]:
        """Return the window's latencies and drop count, and the time since the run's first frame."""
        with self._lock:
            now = self._clock()
            self._discard_expired(now)
            events = list(self._events)
            run_seconds = 0.0 if self._first_event_time is None else now - self._first_event_time
        histogram = LatencyHistogram()
        for _, latency in events:
            if latency is not None:
                histogram.add(latency)
        return histogram, len(events) - histogram.count, run_seconds

    def _add_event(self, latency_seconds: float | None) -> None:
        with self._lock:
            now = self._clock()
            if self._first_event_time is None:
                self._first_event_time = now
            self._events.append((now, latency_seconds))
            self._discard_expired(now)

    def _discard_expired(self, now: float) -> None:
        while self._events and self._events[0][0] <= now - self._seconds:
            self._events.popleft()
