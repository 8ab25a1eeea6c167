"""The queue between a live source and the thread that processes its frames, with the run's statistics."""

import math
import threading
import time
from collections import deque
from typing import Generic, TypeVar

from unshade.runtime.live.capacity import CapacityMeter
from unshade.runtime.live.recent import RecentWindow
from unshade.runtime.live.reports import QueueReport
from unshade.runtime.statistics import LatencyHistogram, StageTimer, build_speed_report
from unshade.runtime.stream import Stream

FrameT = TypeVar("FrameT")

ARRIVAL_HISTORY_LENGTH = 16
MAX_LOSS_FRACTION = 0.01
"""A run keeps up if it drops at most this fraction of its frames, and pauses a file for at most this of its time."""


class LatestFrameQueue(Generic[FrameT]):
    """A queue of one frame. A new frame replaces the pending one, so latency cannot accumulate under overload.

    Args:
        capacity: The meter that the queues of one process share. The default is a new one.

    Attributes:
        is_blocking: Whether `put_frame` instead waits until the pending frame is taken, so that none is dropped.
        input_count: The number of frames put.
        dropped_count: The number of frames replaced or rejected.
        idle_count: The number of output frames that skipped the network, since the scene was idle.
        last_arrival_time: When the last frame was put, by `time.perf_counter`, or 0.
        last_output_time: When the last frame was delivered, by `time.perf_counter`, or 0.
        recent: The outputs and drops of the last few seconds.
        latencies: The time from each frame's arrival to its output.
        stages: The time of each stage that is outside the `Stream`.
    """

    def __init__(self, capacity: CapacityMeter | None = None) -> None:
        self._condition = threading.Condition()
        self._pending: tuple[FrameT, float] | None = None
        self._pending_index = -1
        self._next_index = 0
        self._is_closed = False
        self._first_arrival_time = 0.0
        self._capacity = capacity or CapacityMeter()
        self._start_times: deque[float] = deque()
        self._arrival_times: deque[float] = deque(maxlen=ARRIVAL_HISTORY_LENGTH)
        self._warm_up_dropped_count = 0
        self._blocked_seconds = 0.0
        self._stall_start_time: float | None = None
        self.last_arrival_time = 0.0
        self.last_output_time = 0.0
        self.idle_count = 0
        self.recent = RecentWindow()
        self.is_blocking = False
        self.input_count = 0
        self.dropped_count = 0
        self.latencies = LatencyHistogram()
        self.stages = StageTimer()

    @property
    def output_count(self) -> int:
        """The number of frames processed and delivered."""
        return self.latencies.count

    def put_frame(self, frame: FrameT) -> None:
        """Enqueue a frame, and record its arrival time.

        Args:
            frame: The frame that has just arrived.
        """
        with self._condition:
            call_time = time.perf_counter()
            if self.is_blocking:
                self._condition.wait_for(lambda: self._pending is None or self._is_closed)
            arrival_time = time.perf_counter()
            if self.is_blocking and self.output_count > 1:
                self._blocked_seconds += arrival_time - call_time
            self.last_arrival_time = arrival_time
            self._arrival_times.append(arrival_time)
            self._stall_start_time = self._stall_start_time or arrival_time
            self._first_arrival_time = self._first_arrival_time or arrival_time
            self.input_count += 1
            self._pending_index = self._next_index
            self._next_index += 1
            if self._pending is not None:
                self._count_drop()
            self._pending = (frame, arrival_time)
            self._condition.notify()

    def skip_frame(self) -> None:
        """Record a frame that the source left out on request, so that `take_frame` skips its mask too."""
        with self._condition:
            self._next_index += 1

    def wait_for_frame(self) -> bool:
        """Wait until `take_frame` would not block.

        Returns:
            False if the queue is closed and empty.
        """
        with self._condition:
            self._condition.wait_for(lambda: self._pending or self._is_closed)
            return self._pending is not None

    def take_frame(self, stream: Stream) -> tuple[FrameT, float] | None:
        """Wait for a frame, and dequeue it. Call `record_output` or `record_drop` for each frame, in order.

        Args:
            stream: Its `frame_index` is set to the frame's index, so that it skips the masks of dropped frames.

        Returns:
            The frame and its arrival time by `time.perf_counter`, or None if the queue is closed and empty.
        """
        with self._condition:
            self._condition.wait_for(lambda: self._pending or self._is_closed)
            entry = self._pending
            self._pending = None
            stream.frame_index = self._pending_index
            self._condition.notify()
        if entry:
            self.stages.add("wait", time.perf_counter() - entry[1])
            self._start_times.append(self._capacity.start_frame())
        return entry

    def record_output(self, arrival_time: float, *, is_idle: bool = False) -> None:
        """Count a frame as delivered, and record its latency.

        Args:
            arrival_time: The time that `take_frame` returned with the frame.
            is_idle: Whether the frame skipped the network, so that it says nothing about the capacity.
        """
        self._capacity.finish_frame(
            self._start_times.popleft(), is_counted=not is_idle, is_warm_up=not self.output_count
        )
        self._stall_start_time = None
        if is_idle:
            self.idle_count += 1
        self.last_output_time = time.perf_counter()
        self.latencies.add(self.last_output_time - arrival_time)
        self.recent.add_output(self.last_output_time - arrival_time)

    def record_drop(self) -> None:
        """Count a frame that `take_frame` returned as dropped."""
        self._capacity.finish_frame(self._start_times.popleft(), is_counted=False)
        with self._condition:
            self._count_drop()

    def get_source_interval(self) -> float:
        """Return the mean time between the last few arrivals in seconds, or infinity before the second frame."""
        with self._condition:
            times = self._arrival_times
            return (times[-1] - times[0]) / (len(times) - 1) if len(times) > 1 else math.inf

    def get_stall_seconds(self) -> float:
        """Return the time since the first frame that arrived after the last output, or 0 if none has."""
        start_time = self._stall_start_time
        return time.perf_counter() - start_time if start_time else 0.0

    def close(self) -> None:
        """Mark the end of the input, and wake every waiting thread."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()

    def build_report(self, stream: Stream, target_fps: float) -> QueueReport:
        """Summarise the run so far.

        Args:
            stream: The stream that processes the frames.
            target_fps: The capacity that `meets_target` requires.

        Returns:
            The statistics from the first frame's arrival to the last frame's output.
        """
        elapsed_seconds = max(0.0, self.last_output_time - self._first_arrival_time)
        arrival_seconds = self.last_arrival_time - self._first_arrival_time
        capacity_fps = self._capacity.get_fps()
        keeps_up = (
            self.output_count > 0
            and self.dropped_count - self._warm_up_dropped_count <= MAX_LOSS_FRACTION * self.input_count
            and self._blocked_seconds <= MAX_LOSS_FRACTION * arrival_seconds
        )
        return {
            **build_speed_report(self.latencies, elapsed_seconds, target_fps=target_fps),
            "frames_in": self.input_count,
            "frames_out": self.output_count,
            "frames_dropped": self.dropped_count,
            "idle_frames": self.idle_count,
            "source_fps": round((self.input_count - 1) / arrival_seconds, 3) if arrival_seconds else 0.0,
            "keeps_up": keeps_up,
            "capacity_fps": capacity_fps,
            "meets_target": capacity_fps >= target_fps,
            "recent": self.recent.build_report(),
            "stages_ms": self.stages.get_means() | stream.stages.get_means(),
            **stream.describe_backend(),
        }

    def _count_drop(self) -> None:
        self.dropped_count += 1
        if self.output_count:
            self.recent.add_drop()
        else:  # The first frame compiles the pipeline, which takes minutes on a GPU.
            self._warm_up_dropped_count += 1
