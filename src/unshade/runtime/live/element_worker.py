"""Correct the GStreamer element's buffers, in place or with several frames in flight."""

import math
from collections import deque
from contextlib import ExitStack
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple

from unshade.runtime.frame_task import FrameTask
from unshade.runtime.live.buffers import BufferLayout
from unshade.runtime.live.gst import Gst
from unshade.runtime.live.in_flight import AdaptiveRunner
from unshade.runtime.stream import Stream

TIMESTAMP_HISTORY_LENGTH = 15
FLOW_DROPPED = Gst.FlowReturn.CUSTOM_SUCCESS
"""GST_BASE_TRANSFORM_FLOW_DROPPED, which tells the base class to push nothing."""


class MappedBuffer(NamedTuple):
    """A buffer that is being corrected.

    Attributes:
        copy: The buffer to push when it is done, or None if the base class pushes the original.
        mapping: Unmaps the buffer when it is closed.
    """

    copy: Any
    mapping: ExitStack


class ElementWorker:
    """The state of an element from its start to its stop. Call it from the streaming thread.

    A frame in flight is a copy, which a worker thread pushes as soon as it is done. It never waits for later input.

    Args:
        element: A `GstBase.BaseTransform`.
        stream: Corrects the frames.
        allow_in_flight: Whether frames may run concurrently.

    Attributes:
        stream: The argument.
        latency_ns: What the element adds to a latency query: 0 until frames first go in flight.
    """

    def __init__(self, element: Any, stream: Stream, *, allow_in_flight: bool) -> None:
        self._element = element
        self._runner = AdaptiveRunner(stream, self._finish_task, allow_in_flight=allow_in_flight)
        self._flow = Gst.FlowReturn.OK
        self._timestamps: deque[int] = deque(maxlen=TIMESTAMP_HISTORY_LENGTH)
        self._is_live = False
        self._was_in_flight = False
        self.stream = stream
        self.latency_ns = 0

    def set_caps(self, caps: Any) -> None:
        """Prepare for buffers of new caps.

        Args:
            caps: Fixed caps that match `SUPPORTED_CAPS`.

        Raises:
            MediaError: If the frame size exceeds the limit.
        """
        self._layout = BufferLayout(caps)
        query = Gst.Query.new_latency()
        self._is_live = self._element.sinkpad.peer_query(query) and query.parse_latency()[0]

    def process_buffer(self, buffer: Any, *, show_matte: bool) -> Any:
        """Correct a buffer in place, or start correcting a copy.

        Args:
            buffer: A writable `Gst.Buffer`.
            show_matte: Whether to draw the matte instead.

        Returns:
            The `Gst.FlowReturn` of the transform, or that of an earlier push that failed.

        Raises:
            UnshadeError: If this frame or an earlier one failed.
        """
        if self._flow != Gst.FlowReturn.OK:
            return self.drain()
        if buffer.has_flags(Gst.BufferFlags.DISCONT):
            self._runner.drain()
            self._timestamps.clear()
            self.stream.reset()
        interval = self._measure_interval(buffer.pts) if self._is_live else 0.0
        copy = buffer.copy_deep() if self._was_in_flight else None
        mapping = ExitStack()
        try:
            planes = mapping.enter_context(self._layout.map_planes(copy or buffer, writable=True))
            task = FrameTask(self._layout.wrap_planes(planes), MappedBuffer(copy, mapping), show_matte=show_matte)
            self._runner.run_task(task, interval)
            self._was_in_flight = task.frame is not None
            if copy is None:  # The base class pushes the original when this returns.
                self._runner.drain()
        except Exception:
            mapping.close()
            raise
        if self._was_in_flight and self._is_live and not self.latency_ns and 0 < interval < math.inf:
            self.latency_ns = round(self.stream.threads * interval * Gst.SECOND)
            self._element.post_message(Gst.Message.new_latency(self._element))
        return FLOW_DROPPED if copy else Gst.FlowReturn.OK

    def drain(self) -> Any:
        """Wait until every frame in flight has been pushed.

        Returns:
            The first failure of those pushes, or else `Gst.FlowReturn.OK`.

        Raises:
            UnshadeError: If a frame failed.
        """
        self._runner.drain()
        flow = self._flow
        self._flow = Gst.FlowReturn.OK
        return flow

    def build_report(self) -> dict[str, object]:
        """Summarise the run so far. Any thread may call it.

        Returns:
            `Stream.report`, with the key `in_flight`.
        """
        return {**self.stream.report(), "in_flight": self._runner.build_report()}

    def _measure_interval(self, timestamp: int) -> float:
        """Return the seconds between frames, by the caps or, for a variable rate, by the recent timestamps."""
        info = self._layout.info
        if info.fps_n:
            return float(info.fps_d / info.fps_n)
        if timestamp != Gst.CLOCK_TIME_NONE:
            self._timestamps.append(timestamp)
        steps = [later - earlier for earlier, later in pairwise(self._timestamps)]
        return max(0.0, median(steps) / Gst.SECOND) if steps else math.inf

    def _finish_task(self, task: FrameTask[MappedBuffer]) -> None:
        copy, mapping = task.payload
        task.frame = None
        mapping.close()
        if copy and self._flow == Gst.FlowReturn.OK:
            self._flow = self._element.srcpad.push(copy)
