"""A session's sinks, isolated so that the failure of one does not end the others."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from unshade.errors import UnshadeError
from unshade.runtime.live.logs import create_logger
from unshade.runtime.live.sinks.base import OutputFrame, Sink

logger = create_logger(__name__)

MAX_BACKLOG = 4
"""A file's playback pauses while a recording has this many queued frames. It is well below `RECORDING_QUEUE_SIZE`."""
POLL_INTERVAL_SECONDS = 0.002


class SinkGroup:
    """Calls each sink that has not failed, and stores a failure in that sink's `error`."""

    def __init__(self) -> None:
        self._closed_sinks: set[Sink] = set()
        self.sinks: list[Sink] = []

    def push_frame(self, frame: OutputFrame) -> None:
        """Push a frame to each sink without blocking.

        Args:
            frame: The processed frame.
        """
        for sink in self._iterate_working_sinks():
            with _record_failure(sink):
                sink.push_frame(frame)

    def wait_for_recordings(self, stop_event: threading.Event) -> None:
        """Block until no recording is at risk of dropping the next frame.

        Args:
            stop_event: Ends the wait early when it is set.
        """
        while any(sink.is_recording and sink.get_backlog() >= MAX_BACKLOG for sink in self._iterate_working_sinks()):
            if stop_event.wait(POLL_INTERVAL_SECONDS):
                return

    def log_encoders(self) -> None:
        """Log the encoder of each sink that has one."""
        for sink in self.sinks:
            if sink.encoder:
                logger.info("%s: encoding with %s", sink.name, sink.encoder)

    def show_status(self, status: str) -> None:
        """Send the status line to each sink.

        Args:
            status: The current FPS, latency and drop count.
        """
        for sink in self._iterate_working_sinks():
            sink.show_status(status)

    def poll_sinks(self) -> bool:
        """Close the sinks that have failed since the last call.

        Returns:
            Whether the run should end: every sink has failed, or one has finished, as a closed window does.
        """
        for sink in self._iterate_working_sinks():
            with _record_failure(sink):
                if sink.poll_finished():
                    return True
        if self.sinks and all(sink.error for sink in self.sinks):
            return True
        for sink in self.sinks:
            if sink.error and sink not in self._closed_sinks:
                logger.warning("%s; the other sinks continue", sink.error)
                self._close_sink(sink)
        return False

    def close(self) -> None:
        """Close every sink."""
        for sink in self.sinks:
            if sink not in self._closed_sinks:
                self._close_sink(sink)

    def _close_sink(self, sink: Sink) -> None:
        self._closed_sinks.add(sink)
        with _record_failure(sink):
            sink.close()

    def _iterate_working_sinks(self) -> Iterator[Sink]:
        return (sink for sink in self.sinks if sink.error is None)


@contextmanager
def _record_failure(sink: Sink) -> Iterator[None]:
    try:
        yield
    except UnshadeError as error:
        sink.error = sink.error or str(error)
    except Exception as error:
        sink.error = sink.error or f"{sink.name}: {type(error).__name__}: {error}"
