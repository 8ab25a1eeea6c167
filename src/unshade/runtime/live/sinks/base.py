"""The interface of a sink."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from unshade.core.urls import Url
from unshade.errors import ConfigError
from unshade.runtime.live.buffers import BufferLayout
from unshade.runtime.live.credentials import SecurityOptions
from unshade.runtime.live.frame_queue import LatestFrameQueue
from unshade.runtime.live.gst import Gst
from unshade.runtime.live.listeners import Endpoint, Login
from unshade.runtime.live.options import SinkOptions
from unshade.runtime.stream import Stream

ServerT = TypeVar("ServerT")


@dataclass(frozen=True)
class OutputFrame:
    """A processed `Gst.Buffer`, the unprocessed buffer that it was copied from, and the layout of both."""

    buffer: Any
    input_buffer: Any
    layout: BufferLayout

    def shift_timestamp(self, nanoseconds: int) -> "OutputFrame":
        """Copy the frame without copying its pixels.

        Args:
            nanoseconds: The offset to add to the timestamp.

        Returns:
            The copy.
        """
        # In Python, `copy` only adds a reference to the buffer that the other sinks use.
        copy_flags = Gst.BufferCopyFlags.MEMORY | Gst.BufferCopyFlags.META | Gst.BufferCopyFlags.TIMESTAMPS
        buffer = self.buffer.copy_region(copy_flags, 0, self.buffer.get_size())
        buffer.pts += nanoseconds
        return replace(self, buffer=buffer)


@dataclass(frozen=True, kw_only=True)
class SinkContext:
    """What a sink may use of its session.

    Attributes:
        source_name: The source's name.
        options: The settings of the sinks.
        security: The access control of the servers.
        servers: The servers that the sessions share; see `share_server`.
        stream: The stream, whose strength a sink may set.
        queue: The queue, which has the statistics.
        get_state: Returns the session's state.
    """

    source_name: str
    options: SinkOptions
    security: SecurityOptions
    servers: dict[object, Any]
    stream: Stream
    queue: LatestFrameQueue[Any]
    get_state: Callable[[], str]


def share_server(
    context: SinkContext, url: Url, endpoint: Endpoint, login: Login | None, create_server: Callable[[], ServerT]
) -> ServerT:
    """Return the server that another sink has started at an endpoint, or start it.

    Args:
        context: Has the servers that are running.
        url: The sink's address, whose scheme is the server's type.
        endpoint: Where the server listens.
        login: The login that the sink requires.
        create_server: Starts the server.

    Returns:
        The server.

    Raises:
        ConfigError: If the server is running with a different login.
    """
    key = (url.address.partition(":")[0], endpoint)
    if key not in context.servers:
        context.servers[key] = (create_server(), login)
    server: ServerT
    server, server_login = context.servers[key]
    if server_login != login:
        raise ConfigError(f"{url.address}: another sink on this port has a different login; use one login or two ports")
    return server


class Sink:
    """The base class of sinks. It discards every frame, so it is also the `null` sink.

    Args:
        name: Its label in messages and reports.

    Attributes:
        dropped_count: The number of frames dropped because its queue was full.
        encoder: The label of its encoder, if it has one.
        is_recording: Whether it writes files, in which case a file source waits for it.
        error: The error message, if it has failed permanently.
    """

    encoder: str | None = None
    is_recording = False
    error: str | None = None

    def __init__(self, name: str) -> None:
        self.name = name
        self.dropped_count = 0

    def get_error(self) -> str | None:
        """Return the message of a permanent failure or of a current outage, or None."""
        return self.error

    def push_frame(self, frame: OutputFrame) -> None:
        """Enqueue a frame without blocking.

        Args:
            frame: The frame. Other sinks use the same buffers, so they must not be modified.
        """

    def get_backlog(self) -> int:
        """Read the length of its queue.

        Returns:
            The number of queued frames.
        """
        return 0

    def show_status(self, status: str) -> None:
        """Display the status line, if the sink has a display.

        Args:
            status: The current FPS, latency and drop count.
        """

    def poll_finished(self) -> bool:
        """Check the sink's state without blocking.

        Returns:
            True if it accepts no more frames.

        Raises:
            LiveError: If it has failed.
        """
        return False

    def close(self) -> None:
        """Flush the queue and release resources, in bounded time. It may be called twice, and before any frame."""
