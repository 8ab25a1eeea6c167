"""Measure the frame rate that the process could sustain, whatever the rate of its sources."""

import threading
import time
from collections.abc import Callable


class CapacityMeter:
    """Divides the busy time among the frames in progress, so that concurrent frames are not charged twice.

    It is thread-safe, and the sources of one process share one.

    Args:
        parallelism: The number of frames that can run at once on separate cores. A frame that runs with fewer beside it
            is charged only for its own cores.
        clock: Returns the time in seconds.
    """

    def __init__(self, parallelism: int = 1, *, clock: Callable[[], float] = time.perf_counter) -> None:
        self._parallelism = parallelism
        self._clock = clock
        self._lock = threading.Lock()
        self._active_count = 0
        self._last_time = 0.0
        self._virtual_time = 0.0  # The busy time of a frame that had been in progress from the start.
        self._frame_count = 0
        self._busy_seconds = 0.0
        self._warm_up_seconds = 0.0

    def start_frame(self) -> float:
        """Record that a frame's processing starts.

        Returns:
            The value to pass to `finish_frame`.
        """
        with self._lock:
            self._advance_time()
            self._active_count += 1
            return self._virtual_time

    def finish_frame(self, start_time: float, *, is_counted: bool = True, is_warm_up: bool = False) -> None:
        """Record that a frame's processing has ended.

        Args:
            start_time: The result of `start_frame`.
            is_counted: False for a frame that skipped the network.
            is_warm_up: Whether the frame includes one-time work. It then counts only while no other frame does.
        """
        with self._lock:
            self._advance_time()
            self._active_count -= 1
            if is_counted and is_warm_up:
                self._warm_up_seconds = self._virtual_time - start_time
            elif is_counted:
                self._frame_count += 1
                self._busy_seconds += self._virtual_time - start_time

    def get_fps(self) -> float:
        """Return the number of frames per second of busy time, or 0 before the first frame."""
        with self._lock:
            seconds = self._busy_seconds / self._frame_count if self._frame_count else self._warm_up_seconds
        return round(1 / seconds, 3) if seconds else 0.0

    def _advance_time(self) -> None:
        now = self._clock()
        if self._active_count:
            self._virtual_time += (now - self._last_time) / max(self._active_count, self._parallelism)
        self._last_time = now
