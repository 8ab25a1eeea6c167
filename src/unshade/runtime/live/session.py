"""A live session: one source, through one `Stream`, to any number of sinks."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unshade.core.atomic import check_output
from unshade.core.redaction import redact_secrets
from unshade.errors import LiveError, UnshadeError
from unshade.runtime.constants import TARGET_FPS
from unshade.runtime.live.capacity import CapacityMeter
from unshade.runtime.live.capture import CapturedFrame, PipelineCapture
from unshade.runtime.live.credentials import SecurityOptions
from unshade.runtime.live.frame_loop import FrameLoop
from unshade.runtime.live.frame_queue import LatestFrameQueue
from unshade.runtime.live.logs import open_log_context
from unshade.runtime.live.options import SinkOptions, SourceOptions
from unshade.runtime.live.reports import HealthReport, SessionReport, SourceState
from unshade.runtime.live.scheduler import FairScheduler
from unshade.runtime.live.sinks.base import SinkContext
from unshade.runtime.live.sinks.factory import open_sink, parse_file_path
from unshade.runtime.live.sinks.group import SinkGroup
from unshade.runtime.live.sources import Source, parse_source
from unshade.runtime.live.urls import redact_address
from unshade.runtime.stream import Stream

STATUS_FORMAT = "{fps:.0f} FPS   latency p50 {p50:.1f} ms, p99 {p99:.1f} ms   {dropped_count} dropped"
POLL_INTERVAL_SECONDS = 0.1
STALL_TIMEOUT_SECONDS = 10.0
"""A session is stalled if a frame has waited this long with no output."""


@dataclass(frozen=True, kw_only=True)
class SharedResources:
    """What the sessions of one service have in common.

    Attributes:
        scheduler: Orders the sessions' frames. It is None for a single session, which may have frames in flight.
        capacity: Measures the process's capacity.
        servers: The RTSP and web servers, by scheme and endpoint.
    """

    scheduler: FairScheduler | None = None
    capacity: CapacityMeter = field(default_factory=CapacityMeter)
    servers: dict[object, Any] = field(default_factory=dict)


class LiveSession:
    """A single-use run from a source to its sinks. Passwords are redacted in its logs, errors and reports.

    Args:
        stream: The stream that processes the frames.
        source_address: A camera, URL, file or pipeline description; see `parse_source`.
        sink_addresses: The outputs; see `open_sink`.
        name: The source's name in logs, metrics and reports.
        source_options: The source's size, rate and first connection.
        sink_options: The settings of the sinks.
        security: The credentials of the camera and of the servers.
        shared: The resources that it shares with other sessions.

    Attributes:
        queue: The frame queue, which has the current statistics.
        sinks: The sinks that `open` has opened, in the order of `sink_addresses`.
    """

    def __init__(
        self,
        stream: Stream,
        source_address: str,
        sink_addresses: Sequence[str],
        *,
        name: str = "cam0",
        source_options: SourceOptions | None = None,
        sink_options: SinkOptions | None = None,
        security: SecurityOptions | None = None,
        shared: SharedResources | None = None,
    ) -> None:
        shared = shared or SharedResources()
        self._source_address = source_address
        self._sink_addresses = sink_addresses
        self._source_options = source_options or SourceOptions()
        self._log_prefix = f"{name}: " if shared.scheduler else ""
        self._stop_event = threading.Event()
        self._source: Source | Path | None = None
        self._capture: Any = None
        self._sink_group = SinkGroup()
        self._is_finished = False
        self._source_error: str | None = None
        self.name = name
        self.queue: LatestFrameQueue[CapturedFrame] = LatestFrameQueue(shared.capacity)
        self.sinks = self._sink_group.sinks
        self._stream = stream
        self._frame_loop = FrameLoop(
            stream, self.queue, self._sink_group, self._stop_event, shared.scheduler, self._source_options.fps
        )
        self._sink_context = SinkContext(
            source_name=name,
            options=sink_options or SinkOptions(),
            security=security or SecurityOptions(),
            servers=shared.servers,
            stream=stream,
            queue=self.queue,
            get_state=self.get_state,
        )

    def open(self) -> None:
        """Check the source's address and open the sinks. `run` calls it if necessary.

        Raises:
            UnshadeError: If an address is invalid, or a sink cannot be opened.
        """
        try:
            with self._open_log_context():
                source = parse_source(self._source_address, self._sink_context.security, self._source_options)
                self._open_sinks()
                self._source = source
                return
        except UnshadeError as error:
            redacted_error = type(error)(self._redact_message(str(error)))
        raise redacted_error  # Raised outside `except`, so that the unredacted error is not its context.

    def close(self) -> None:
        """Close the sinks. `run` does so when it ends."""
        self._sink_group.close()

    def stop(self) -> None:
        """Make `run` return. Any thread or signal handler may call it, any number of times."""
        self._stop_event.set()

    def run(self) -> None:
        """Run until the source ends, `stop` is called, or every sink has failed.

        Raises:
            UnshadeError: After the sinks are closed, if the source or any sink failed. The message lists every failure.
        """
        error_type: type[UnshadeError] = LiveError
        try:
            with self._open_log_context(), closing(self):
                if self._source is None:
                    self.open()
                self._run_threads()
        except UnshadeError as error:
            error_type = type(error)
            self._source_error = self._redact_message(str(error))
        except Exception as error:
            self._source_error = type(error).__name__
            raise
        finally:
            self._is_finished = True
        if messages := [message for message in (self._source_error, *self._list_sink_errors()) if message]:
            raise error_type("; ".join(messages))

    def get_state(self) -> SourceState:
        """Return the current state of the source and its processing."""
        if self._is_finished:
            return "failed" if self._source_error or self._list_sink_errors() else "ended"
        if not self.queue.output_count:
            return "starting"
        if self.queue.get_stall_seconds() > STALL_TIMEOUT_SECONDS or self._capture.is_stalled:
            return "stalled"
        return "reconnecting" if self._capture.outage else "running"

    def check_health(self) -> HealthReport:
        """Return the session's state, and the current error of the source and of each sink that has one."""
        state = self.get_state()
        outage = self._capture and self._capture.outage
        source_error = self._source_error or (outage and self._redact_message(outage))
        errors = [message for message in (source_error, *self._list_sink_errors()) if message]
        return {"healthy": state in ("running", "ended") and not errors, "state": state, "errors": errors}

    def update_status(self) -> str:
        """Format the status line, and show it in the sinks that have a display.

        Returns:
            The recent FPS and latency and the total drop count, or the state if it is not "running".
        """
        if (state := self.get_state()) != "running":
            return state
        recent = self.queue.recent.build_report()
        status = STATUS_FORMAT.format(fps=recent["fps"], dropped_count=self.queue.dropped_count, **recent["latency_ms"])
        self._sink_group.show_status(status)
        return status

    def build_report(self, *, target_fps: float = TARGET_FPS) -> SessionReport:
        """Summarise the run so far.

        Args:
            target_fps: The capacity that `meets_target` requires.

        Returns:
            The queue's statistics, with the state of the source and of each sink.
        """
        return {
            **self.queue.build_report(self._stream, target_fps),
            "in_flight": self._frame_loop.runner.build_report(),
            "name": self.name,
            "size": "{}x{}".format(*self._frame_loop.frame_size),
            "pixel_format": self._frame_loop.pixel_format,
            "source": self._redact_message(redact_address(self._source_address)),
            "decoder": self._capture.decoder if self._capture else None,
            "reconnects": self._capture.reconnect_count if self._capture else 0,
            "error": self._source_error,
            "sinks": [
                {
                    "name": self._redact_message(sink.name),
                    "encoder": sink.encoder,
                    "frames_dropped": sink.dropped_count,
                    "error": (error := sink.get_error()) and self._redact_message(error),
                }
                for sink in self.sinks
            ],
        }

    def _open_log_context(self) -> Any:
        return open_log_context(self._log_prefix, self._source_address, *self._sink_addresses)

    def _redact_message(self, message: str) -> str:
        return redact_secrets(message, self._source_address, *self._sink_addresses)

    def _list_sink_errors(self) -> list[str]:
        return [self._redact_message(error) for sink in self.sinks if (error := sink.get_error())]

    def _open_sinks(self) -> None:
        source_path = parse_file_path(self._source_address)
        protected_paths = [source_path] if source_path else []
        for address in self._sink_addresses:
            if path := parse_file_path(address):
                check_output(path, overwrite=self._sink_context.options.overwrite, protected=protected_paths)
                protected_paths.append(path)
            self.sinks.append(open_sink(address, self._sink_context))

    def _run_threads(self) -> None:
        if isinstance(self._source, Source):
            self._capture = PipelineCapture(self._source, self.queue, self._stop_event, self._source_options)
        else:
            from unshade.runtime.live.file_capture import FileCapture  # Only a file needs PyAV's readers.

            self._capture = FileCapture(Path(self._source_address), self.queue, self._stop_event, self._source_options)
        self.queue.is_blocking = self._capture.is_file and any(sink.is_recording for sink in self.sinks)
        with ThreadPoolExecutor(2, thread_name_prefix="unshade") as executor:
            futures = [executor.submit(copy_context().run, task) for task in (self._frame_loop.run, self._capture.run)]
            futures[0].add_done_callback(lambda _: self.stop())
            for future in futures:
                future.add_done_callback(lambda _: self.queue.close())
            try:
                while not (self._sink_group.poll_sinks() or self._stop_event.wait(POLL_INTERVAL_SECONDS)):
                    pass
            finally:
                self.stop()
            for future in futures:
                future.result()
