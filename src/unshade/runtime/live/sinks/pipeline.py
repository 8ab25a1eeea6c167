"""A sink that has its own GStreamer pipeline, so that a slow sink drops only its own frames."""

import threading

from unshade.errors import LiveError
from unshade.runtime.live.gst import Gst, format_bus_error, parse_pipeline
from unshade.runtime.live.sinks.appsrc import APPSRC, DEFAULT_QUEUE_SIZE, AppSrcWriter
from unshade.runtime.live.sinks.base import OutputFrame, Sink

CLOSE_TIMEOUT_SECONDS = 5
"""How long a sink may take to flush its queue."""


class PipelineSink(Sink):
    """Sends frames into a pipeline, which is built at once to detect errors, and started by the first frame.

    Args:
        name: Its label in messages and reports.
        description: The pipeline description that follows the appsrc.
        queue_size: As for `AppSrcWriter`.
        output_format: As for `AppSrcWriter`.

    Raises:
        MissingDependencyError: If an element is not installed.
        ConfigError: If `description` is invalid.
    """

    def __init__(
        self, name: str, description: str, *, queue_size: int = DEFAULT_QUEUE_SIZE, output_format: str | None = None
    ) -> None:
        super().__init__(name)
        self.pipeline = parse_pipeline(f"{APPSRC} ! {description}")
        self._writer = AppSrcWriter(self.pipeline, queue_size=queue_size, output_format=output_format)
        self._is_started = False
        self._is_finished = False

    def push_frame(self, frame: OutputFrame) -> None:
        if not self._is_started:
            self._is_started = True
            self.pipeline.set_state(Gst.State.PLAYING)
        if self._writer.push_buffer(frame.buffer, frame.layout):
            self.dropped_count += 1

    def get_backlog(self) -> int:
        return self._writer.get_backlog()

    def poll_finished(self) -> bool:
        return self._wait_for_eos(timeout_seconds=0)

    def close(self) -> None:
        try:
            if self._is_started and not self._is_finished:
                self._writer.send_eos()
                if not self._wait_for_eos(CLOSE_TIMEOUT_SECONDS):
                    raise LiveError(
                        f"{self.name}: did not finish in {CLOSE_TIMEOUT_SECONDS} s; its last frames may be lost"
                    )
        finally:
            self._is_finished = True
            # The state change waits for the streaming thread, which may be blocked in a write indefinitely.
            teardown_thread = threading.Thread(target=self.pipeline.set_state, args=(Gst.State.NULL,), daemon=True)
            teardown_thread.start()
            teardown_thread.join(CLOSE_TIMEOUT_SECONDS)

    def _wait_for_eos(self, timeout_seconds: int) -> bool:
        """Return whether the pipeline has finished. A bus error is raised, unless it reports a closed window."""
        if self._is_finished:
            return True
        message_types = Gst.MessageType.ERROR | Gst.MessageType.EOS
        if message := self.pipeline.get_bus().timed_pop_filtered(timeout_seconds * Gst.SECOND, message_types):
            self._is_finished = True
            if message.type == Gst.MessageType.ERROR and "window was closed" not in format_bus_error(message).lower():
                raise LiveError(f"{self.name}: {format_bus_error(message)}")
        return self._is_finished
