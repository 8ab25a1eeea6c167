"""Take a session's frames from its queue, correct them, and deliver them to its sinks."""

import re
import threading
from contextlib import ExitStack, nullcontext
from fractions import Fraction
from typing import Any, NamedTuple

from unshade.runtime.frame_task import FrameTask
from unshade.runtime.live.buffers import BufferLayout
from unshade.runtime.live.capture import CapturedFrame
from unshade.runtime.live.frame_queue import LatestFrameQueue
from unshade.runtime.live.gst import Gst
from unshade.runtime.live.in_flight import AdaptiveRunner
from unshade.runtime.live.logs import create_logger
from unshade.runtime.live.scheduler import FairScheduler
from unshade.runtime.live.sinks.base import OutputFrame
from unshade.runtime.live.sinks.group import SinkGroup
from unshade.runtime.live.timestamps import TimestampMapper
from unshade.runtime.stream import Stream

logger = create_logger(__name__)


class PendingFrame(NamedTuple):
    """A frame that is being corrected. Closing `mapping` unmaps its output buffer."""

    output: OutputFrame
    mapping: ExitStack
    arrival_time: float


class FrameLoop:
    """The processing loop of one session.

    Args:
        stream: Corrects the frames.
        queue: Supplies the frames, and records their statistics.
        sinks: Receives the corrected frames.
        stop_event: Ends a wait for a recording when it is set.
        scheduler: Orders the frames of several sessions, or None if there is one.
        max_fps: The limit on the source's frame rate, if it has one, which the sinks' caps must state.

    Attributes:
        runner: Runs the frames, and has the statistics of those in flight.
        frame_size: The last frame's size.
        pixel_format: The last frame's pixel format, or None before the first.
    """

    def __init__(
        self,
        stream: Stream,
        queue: LatestFrameQueue[CapturedFrame],
        sinks: SinkGroup,
        stop_event: threading.Event,
        scheduler: FairScheduler | None,
        max_fps: float | None,
    ) -> None:
        self._stream = stream
        self._queue = queue
        self._sinks = sinks
        self._stop_event = stop_event
        self._scheduler = scheduler
        self._max_fps = max_fps
        self._input_caps: Any = None
        self._connection_number = 0
        self._layout: BufferLayout | None = None
        self.runner = AdaptiveRunner(
            stream, self._deliver_frame, allow_in_flight=scheduler is None, measures_capacity=True
        )
        self.frame_size = (0, 0)
        self.pixel_format: str | None = None

    def run(self) -> None:
        """Process frames until the queue is closed and empty."""
        timestamps = TimestampMapper(allow_drift=self._queue.is_blocking)
        try:
            while self._queue.wait_for_frame():
                self.runner.wait_for_slot()
                with self._scheduler or nullcontext():
                    self.runner.run_task(self._create_task(timestamps), self._queue.get_source_interval())
                if self._queue.is_blocking:
                    self._sinks.wait_for_recordings(self._stop_event)
        finally:
            self.runner.drain()

    def _create_task(self, timestamps: TimestampMapper) -> FrameTask[PendingFrame]:
        entry = self._queue.take_frame(self._stream)
        assert entry is not None
        frame, arrival_time = entry
        caps = frame.sample.get_caps()
        input_buffer = frame.sample.get_buffer()
        if not (
            self._layout and frame.connection_number == self._connection_number and caps.is_equal(self._input_caps)
        ):
            self._layout = self._reset_stream(caps)
            self._input_caps = caps
            self._connection_number = frame.connection_number
        with self._queue.stages.time_stage("copy"):
            buffer = input_buffer.copy_deep()
            buffer.pts = timestamps.map_timestamp(input_buffer.pts, arrival_time)
            buffer.dts = Gst.CLOCK_TIME_NONE
            if self._max_fps:
                buffer.duration = Gst.CLOCK_TIME_NONE
            mapping = ExitStack()
            planes = mapping.enter_context(self._layout.map_planes(buffer, writable=True))
        output = OutputFrame(buffer, input_buffer, self._layout)
        return FrameTask(self._layout.wrap_planes(planes), PendingFrame(output, mapping, arrival_time))

    def _deliver_frame(self, task: FrameTask[PendingFrame]) -> None:
        with self._queue.stages.time_stage("hand_over"):
            task.frame = None
            task.payload.mapping.close()
            self._sinks.push_frame(task.payload.output)
        self._queue.record_output(task.payload.arrival_time, is_idle=task.is_idle)

    def _reset_stream(self, caps: Any) -> BufferLayout:
        """Clear the temporal filter after a reconnection or a change of caps, and return the output's layout."""
        layout = BufferLayout(caps)
        if self._max_fps and layout.info.fps_n > self._max_fps * layout.info.fps_d:
            rate = Fraction(self._max_fps).limit_denominator(1001)
            field = f"framerate=(fraction){rate.numerator}/{rate.denominator}"
            layout = BufferLayout(Gst.Caps.from_string(re.sub(r"framerate=[^,]+", field, caps.to_string())))
        self.runner.drain()
        self._stream.reset()
        if self._layout is None:
            self._sinks.log_encoders()
        if self.frame_size not in ((0, 0), layout.size):
            logger.warning(
                "the frame size changed from %dx%d to %dx%d; "
                "recordings and served video are scaled to their first size",
                *self.frame_size,
                *layout.size,
            )
        self.frame_size = layout.size
        self.pixel_format = layout.pixel_format
        return layout
