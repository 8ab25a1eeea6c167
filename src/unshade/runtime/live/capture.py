"""Read frames from a GStreamer source, with a frame timeout and reconnection with exponential back-off."""

import math
import re
import threading
import time
from dataclasses import dataclass
from typing import Any

from unshade.errors import AuthenticationError, LiveError, UnshadeError
from unshade.runtime.live.buffers import BufferLayout
from unshade.runtime.live.frame_queue import LatestFrameQueue
from unshade.runtime.live.gst import Gst, convert_bus_error, format_codec_label
from unshade.runtime.live.logs import create_logger
from unshade.runtime.live.options import SourceOptions
from unshade.runtime.live.rate_limit import FrameRateLimiter
from unshade.runtime.live.sources import Source

logger = create_logger(__name__)

FRAME_TIMEOUT_SECONDS = 3.0
"""A camera with no frame for this long is disconnected. A slow camera is allowed three frame intervals."""
CONNECT_TIMEOUT_SECONDS = 10.0
"""The timeout for the first frame, which is longer because the decoder may have to wait for a key frame."""
TEARDOWN_TIMEOUT_SECONDS = 60.0
MIN_RETRY_DELAY_SECONDS = 0.25
MAX_RETRY_DELAY_SECONDS = 2.0


@dataclass(frozen=True)
class CapturedFrame:
    """A `Gst.Sample`, and the number of the connection that delivered it, starting at 1."""

    sample: Any
    connection_number: int


class PipelineCapture:
    """Puts a GStreamer source's frames into a queue.

    Args:
        source: The source to read.
        queue: Receives each frame.
        stop_event: Makes `run` return when it is set.
        options: The maximum frame rate, and whether to wait for the first connection.

    Attributes:
        outage: Why the source is disconnected, or None.
        decoder: The label of the element that decodes the source, if there is one.
        is_file: Whether the source can be paused without losing frames.
    """

    def __init__(
        self,
        source: Source,
        queue: LatestFrameQueue[CapturedFrame],
        stop_event: threading.Event,
        options: SourceOptions,
    ) -> None:
        self._wait = options.wait
        self._limiter = FrameRateLimiter(options.fps)
        self.outage: str | None = None
        self._source = source
        self._queue = queue
        self._stop_event = stop_event
        self._last_frame_time: float | None = None
        self._timeout_seconds = CONNECT_TIMEOUT_SECONDS
        self._connection_count = 0
        self._teardown_deadline = math.inf
        self._callback_error: Exception | None = None
        self.is_file = source.is_file
        self.decoder: str | None = None

    @property
    def reconnect_count(self) -> int:
        """The number of times that frames have resumed after a disconnection."""
        return max(0, self._connection_count - 1)

    @property
    def is_stalled(self) -> bool:
        """Whether a driver or an element has blocked the pipeline's teardown, so that it cannot reconnect."""
        return time.monotonic() > self._teardown_deadline

    def run(self) -> None:
        """Capture until the source ends or `stop_event` is set.

        Raises:
            UnshadeError: If the source delivers no frame, or fails and cannot reconnect. The message names the source.
        """
        try:
            self._run_with_retries()
        except UnshadeError as error:
            raise type(error)(f"{self._source.name}: {error}") from None
        if cause := self._callback_error:
            detail = str(cause) if isinstance(cause, UnshadeError) else f"{type(cause).__name__}: {cause}"
            raise LiveError(f"{self._source.name}: {detail}") from cause

    def _run_with_retries(self) -> None:
        retry_delay = MIN_RETRY_DELAY_SECONDS
        connect_deadline = time.monotonic() + CONNECT_TIMEOUT_SECONDS
        logged_causes: set[str] = set()
        while not self._stop_event.is_set():
            self._last_frame_time = None
            self._timeout_seconds = CONNECT_TIMEOUT_SECONDS
            try:
                self._run_pipeline()
                if self._connection_count or self._callback_error or (self._wait and self._stop_event.is_set()):
                    return
                raise LiveError("delivered no frames")
            except UnshadeError as error:
                self.outage = str(error)
                is_waiting = self._wait and self._source.can_reconnect and isinstance(error, LiveError)
                if not (self._connection_count or is_waiting):
                    may_be_booting = self._source.is_remote and not isinstance(error, AuthenticationError)
                    if not may_be_booting or time.monotonic() > connect_deadline or self._stop_event.wait(1):
                        raise
                    continue
                if not self._source.can_reconnect:
                    raise
                cause = re.sub(r"\d+", "", str(error))  # Element names have a new number in each pipeline.
                if self._last_frame_time is not None:
                    logger.warning("lost the source, and reconnecting: %s", error)
                    retry_delay = MIN_RETRY_DELAY_SECONDS
                    logged_causes.clear()
                elif cause not in logged_causes:
                    logger.warning(
                        "cannot %s, and retrying: %s", "reconnect" if self._connection_count else "connect", error
                    )
                logged_causes.add(cause)
            self._stop_event.wait(retry_delay)
            retry_delay = min(2 * retry_delay, MAX_RETRY_DELAY_SECONDS)

    def _run_pipeline(self) -> None:
        pipeline = self._source.build_pipeline()
        appsink = pipeline.get_by_name("frames")
        appsink.connect("new-sample", self._on_sample)
        try:
            # A live source controls its own rate. Any other is synchronised to the clock.
            is_live = pipeline.set_state(Gst.State.PAUSED) == Gst.StateChangeReturn.NO_PREROLL
            appsink.set_property("sync", not is_live)
            pipeline.set_state(Gst.State.PLAYING)
            self._monitor_pipeline(pipeline)
        except LiveError as error:
            self.outage = str(error)  # The state change below may block for seconds.
            raise
        finally:
            self._teardown_deadline = time.monotonic() + TEARDOWN_TIMEOUT_SECONDS
            pipeline.set_state(Gst.State.NULL)
            self._teardown_deadline = math.inf

    def _monitor_pipeline(self, pipeline: Any) -> None:
        """Return on `stop_event` or at a finite source's end; raise on a bus error or a frame timeout."""
        bus = pipeline.get_bus()
        start_time = time.monotonic()
        is_connection_logged = False
        while not self._stop_event.is_set():
            message = bus.timed_pop_filtered(50 * Gst.MSECOND, Gst.MessageType.ERROR | Gst.MessageType.EOS)
            if self._callback_error:
                return
            if self._last_frame_time is not None and not is_connection_logged:
                is_connection_logged = True
                self._log_connection(pipeline)
            if message and message.type == Gst.MessageType.ERROR:
                raise convert_bus_error(message)
            if message and not self._source.is_endless:
                return
            if message:
                raise LiveError("the stream ended")
            has_timeout = self._source.can_reconnect or self._last_frame_time is None
            if has_timeout and time.monotonic() - (self._last_frame_time or start_time) > self._timeout_seconds:
                raise LiveError(f"no video for {self._timeout_seconds:g} s")

    def _log_connection(self, pipeline: Any) -> None:
        if self._connection_count > 1:
            logger.info("reconnected to the source")
        if self.decoder is None:
            self.decoder = _find_decoder_label(pipeline)
            if self.decoder:
                logger.info("decoding with %s", self.decoder)

    def _on_sample(self, appsink: Any) -> Any:
        try:
            if (sample := appsink.emit("pull-sample")) is not None:
                self._receive_sample(sample)
        except Exception as error:  # PyGObject would print it and continue, so it would appear as a frame timeout.
            self._callback_error = error
            return Gst.FlowReturn.ERROR
        return Gst.FlowReturn.OK

    def _receive_sample(self, sample: Any) -> None:
        if self._last_frame_time is None:
            info = BufferLayout(sample.get_caps()).info
            frame_interval = info.fps_d / info.fps_n if info.fps_n else 0
            self._timeout_seconds = max(FRAME_TIMEOUT_SECONDS, 3 * frame_interval)
            self._connection_count += 1
            self.outage = None
        self._last_frame_time = time.monotonic()
        pts = sample.get_buffer().pts
        if self._limiter.accept_frame(self._last_frame_time if pts == Gst.CLOCK_TIME_NONE else pts / Gst.SECOND):
            self._queue.put_frame(CapturedFrame(sample, self._connection_count))
        else:
            self._queue.skip_frame()


def _find_decoder_label(pipeline: Any) -> str | None:
    for element in pipeline.iterate_recurse():
        factory = element.get_factory()
        categories = set(factory.get_metadata("klass").split("/")) if factory else set()
        if "Decoder" in categories and categories & {"Video", "Image"}:
            is_hardware = "Hardware" in categories or factory.get_name().startswith("nv")
            return format_codec_label(factory.get_name(), is_hardware=is_hardware)
    return None
