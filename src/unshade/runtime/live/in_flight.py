"""Process frames one at a time for the lowest latency, or several at once when the source is too fast for that."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from statistics import median
from typing import Generic

from unshade.runtime.frame_task import FrameTask, Payload
from unshade.runtime.live.reports import InFlightReport
from unshade.runtime.statistics import LatencyHistogram
from unshade.runtime.stream import Stream

MIN_SAMPLE_COUNT = 3
MAX_SAMPLE_COUNT = 15
"""The policy uses the median duration of this many recent frames, so that one slow frame changes nothing."""
MAX_SERIAL_LOAD = 0.85
"""Frames go in flight when one at a time takes this fraction of the source's interval, since jitter then drops some."""
MAX_RETRY_LOAD = 1.4
"""Later retries of one at a time need a frame on one core to take less than this multiple of the interval."""
MIN_RETRY_FRAMES = 15
MAX_RETRY_FRAMES = 960
"""The number of concurrent frames before a retry. It doubles each time that serial processing proves too slow."""
MIN_MEASURED_FRAMES = 5


class InFlightPolicy:
    """Chooses between serial and concurrent processing, with exponential back-off.

    Args:
        is_reversible: Whether it may return to serial processing.

    Attributes:
        is_concurrent: The current choice.
    """

    def __init__(self, *, is_reversible: bool = True) -> None:
        self._is_reversible = is_reversible
        self._durations: deque[float] = deque(maxlen=MAX_SAMPLE_COUNT)
        self._frame_count = 0
        self._retry_frame_count = MIN_RETRY_FRAMES
        self.is_concurrent = False

    def add_duration(self, seconds: float, *, is_concurrent: bool) -> None:
        """Record how long a frame took.

        Args:
            seconds: The time from its start to its end.
            is_concurrent: How it ran. A frame from before the last switch is ignored.
        """
        if is_concurrent == self.is_concurrent:
            self._durations.append(seconds)
            self._frame_count += 1

    def update_choice(self, source_interval: float) -> bool:
        """Choose how the next frame runs.

        Args:
            source_interval: The time between the source's frames, in seconds.

        Returns:
            `is_concurrent`.
        """
        if self._frame_count < MIN_SAMPLE_COUNT:
            return self.is_concurrent
        seconds = median(self._durations)
        if not self.is_concurrent:
            if seconds > MAX_SERIAL_LOAD * source_interval:
                self._switch_choice()
            elif self._frame_count > MAX_RETRY_FRAMES:
                self._retry_frame_count = MIN_RETRY_FRAMES
        elif self._is_reversible and self._frame_count >= self._retry_frame_count:
            is_first_retry = self._retry_frame_count == MIN_RETRY_FRAMES  # The serial frames before it were cold.
            if is_first_retry or seconds < MAX_RETRY_LOAD * source_interval:
                self._retry_frame_count = min(2 * self._retry_frame_count, MAX_RETRY_FRAMES)
                self._switch_choice()
        return self.is_concurrent

    def _switch_choice(self) -> None:
        self.is_concurrent = not self.is_concurrent
        self._durations.clear()
        self._frame_count = 0


class AdaptiveRunner(Generic[Payload]):
    """Runs a stream's tasks as `InFlightPolicy` chooses, and delivers them in order. Call it from one thread.

    An exception from a concurrent task or its `on_done` is raised by each later call, and no later task is delivered.

    Args:
        stream: The stream.
        on_done: Receives each finished task, one call at a time, on the caller's thread or on a worker's.
        allow_in_flight: Whether frames may run concurrently.
        measures_capacity: Whether to run the network on `MIN_MEASURED_FRAMES` frames even if the scene is idle, so that
            the capacity does not rest on the cold first frame.
    """

    def __init__(
        self,
        stream: Stream,
        on_done: Callable[[FrameTask[Payload]], None],
        *,
        allow_in_flight: bool = True,
        measures_capacity: bool = False,
    ) -> None:
        self._stream = stream
        self._on_done = on_done
        self._max_task_count = stream.threads if allow_in_flight and stream.mode == "scaled" else 1
        self._policy = InFlightPolicy(is_reversible=not stream.backend.on_gpu)  # On a GPU a switch resets the filter.
        self._condition = threading.Condition()
        self._pending: deque[tuple[Future[FrameTask[Payload]], float]] = deque()
        self._error: BaseException | None = None
        self._is_warm = False
        self._is_last_frame_idle = False
        self._unmeasured_count = MIN_MEASURED_FRAMES if measures_capacity else 0
        self._min_serial_seconds = math.inf
        self._concurrent_durations = LatencyHistogram()
        self._concurrent_count = 0

    def wait_for_slot(self) -> None:
        """Block until `run_task` can start at once. A caller that drops frames takes its newest one afterwards."""
        self._wait_for_pending(self._max_task_count - 1)

    def drain(self) -> None:
        """Block until every task has been delivered, as is necessary before `Stream.reset` and at the end."""
        self._wait_for_pending(0)

    def run_task(self, task: FrameTask[Payload], source_interval: float) -> None:
        """Process a task, or start it. Its frame's memory must stay valid until it is delivered.

        Args:
            task: The task.
            source_interval: The time between the source's frames in seconds, or 0 if the source has no rate limit.

        Raises:
            UnshadeError: If this task or an earlier one failed.
        """
        if self._is_last_frame_idle and self._unmeasured_count > 0:
            self.drain()
            self._stream.reset()  # In an idle scene, the temporal filter's state equals the new prediction.
        with self._condition:
            is_concurrent = self._max_task_count > 1 and self._policy.update_choice(source_interval)
        self._wait_for_pending(self._max_task_count - 1 if is_concurrent else 0)
        start_time = time.perf_counter()
        if is_concurrent:
            future = self._stream.submit_task(task)
            with self._condition:
                self._pending.append((future, start_time))
            future.add_done_callback(self._deliver_finished)
        else:
            self._stream.process_task(task)
            self._deliver_task(task, start_time, is_concurrent=False)

    def build_report(self) -> InFlightReport:
        """Return the number of concurrent frames, and their median duration less that of the fastest serial one."""
        added_ms = self._concurrent_durations.get_percentiles()["p50"] - 1000 * self._min_serial_seconds
        return {"frames": self._concurrent_count, "added_latency_ms": round(max(0.0, added_ms), 3)}

    def _wait_for_pending(self, max_count: int) -> None:
        with self._condition:
            self._condition.wait_for(lambda: len(self._pending) <= (0 if self._error else max_count))
            if self._error:
                raise self._error

    def _deliver_finished(self, _: object) -> None:
        with self._condition:
            while self._pending and self._pending[0][0].done():
                future, start_time = self._pending.popleft()
                try:
                    if self._error is None:
                        self._concurrent_count += 1
                        self._deliver_task(future.result(), start_time, is_concurrent=True)
                except Exception as error:
                    self._error = error
            self._condition.notify_all()

    def _deliver_task(self, task: FrameTask[Payload], start_time: float, *, is_concurrent: bool) -> None:
        if self._is_warm and not task.is_idle:
            self._unmeasured_count -= 1
            seconds = time.perf_counter() - start_time
            self._policy.add_duration(seconds, is_concurrent=is_concurrent)
            if is_concurrent:
                self._concurrent_durations.add(seconds)
            else:
                self._min_serial_seconds = min(self._min_serial_seconds, seconds)
        self._is_warm = True
        self._is_last_frame_idle = task.is_idle
        self._on_done(task)
