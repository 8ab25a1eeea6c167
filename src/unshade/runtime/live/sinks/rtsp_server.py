"""Serve frames over RTSP."""

import threading
from typing import Any
from urllib.parse import urlsplit

import gi

from unshade.core.urls import Url
from unshade.errors import ConfigError, LiveError, MissingDependencyError
from unshade.runtime.live.gst import GLib, Gst, GstBase, parse_pipeline
from unshade.runtime.live.listeners import Endpoint, Login, resolve_endpoint, resolve_login
from unshade.runtime.live.sinks.appsrc import APPSRC, FIXED_SIZE_FILTER, AppSrcWriter
from unshade.runtime.live.sinks.base import OutputFrame, Sink, SinkContext, share_server
from unshade.runtime.live.sinks.h264 import find_encoder

try:
    gi.require_versions({"GstRtsp": "1.0", "GstRtspServer": "1.0"})
    from gi.repository import GstRtsp, GstRtspServer
except ValueError as import_error:
    raise MissingDependencyError(
        "GStreamer's RTSP server is not installed; install gir1.2-gst-rtsp-server-1.0"
    ) from import_error

DEFAULT_PORT = 8554
DEFAULT_PATH = "/unshade"
PAYLOADER = "h264parse config-interval=-1 ! rtph264pay name=pay0 pt=96 config-interval=0"
"""The parser repeats SPS and PPS once per key frame. The payloader would do so before each slice, of which x264 makes
one per thread, and FFmpeg would then split the frame there."""


class RtspServer:
    """An RTSP server that runs on a background thread until its last path is removed.

    Args:
        endpoint: Where to listen. Port 0 selects a free port.
        login: The login that clients need, if any.

    Attributes:
        endpoint: Where it listens.

    Raises:
        LiveError: If the port cannot be bound.
    """

    def __init__(self, endpoint: Endpoint, login: Login | None) -> None:
        self._paths: set[str] = set()
        self._server = GstRtspServer.RTSPServer(address=endpoint.host, service=str(endpoint.port))
        # By default all clients share one thread, which a request for a camera that is down blocks for 20 s.
        self._server.get_thread_pool().set_max_threads(-1)
        if login:
            token = GstRtspServer.RTSPToken()
            token.set_string("media.factory.role", "viewer")
            auth = GstRtspServer.RTSPAuth()
            auth.set_supported_methods(GstRtsp.RTSPAuthMethod.DIGEST)
            auth.add_digest(login.user, login.password, token)
            self._server.set_auth(auth)
        context = GLib.MainContext()
        try:
            self._listener = self._server.create_source(None)
        except GLib.Error as error:
            raise LiveError(f"rtsp://{endpoint}: cannot listen there: {error.message}") from error
        self._listener.attach(context)
        self._main_loop = GLib.MainLoop(context)
        threading.Thread(target=self._main_loop.run, daemon=True).start()
        self.endpoint = Endpoint(endpoint.host, self._server.get_bound_port())

    def add_path(self, path: str, factory: Any) -> None:
        """Serve a media factory.

        Args:
            path: The URL's path.
            factory: A `GstRtspServer.RTSPMediaFactory`.

        Raises:
            ConfigError: If `path` is already served.
        """
        if path in self._paths:
            raise ConfigError(f"rtsp://{self.endpoint}{path}: is the address of two sinks; give each its own path")
        permissions = "viewer,media.factory.access=true,media.factory.construct=true"
        factory.add_role_from_structure(Gst.Structure.new_from_string(permissions))
        self._paths.add(path)
        self._server.get_mount_points().add_factory(path, factory)

    def remove_path(self, path: str) -> None:
        """Stop serving a path, and disconnect its clients.

        Args:
            path: The path. One that is not served is ignored.
        """

        def filter_client(server: Any, client: Any, *user_data: object) -> Any:
            media = (entry for session in client.session_filter(None) for entry in session.filter(None))
            is_affected = not self._paths or any(entry.matches(path)[0] for entry in media)
            return GstRtspServer.RTSPFilterResult.REMOVE if is_affected else GstRtspServer.RTSPFilterResult.KEEP

        if path in self._paths:
            self._paths.remove(path)
            self._server.get_mount_points().remove_factory(path)
            self._server.client_filter(filter_client)
            if not self._paths:
                self._listener.destroy()
                self._main_loop.quit()


class RtspServerSink(Sink):
    """One path of an RTSP server. It encodes only while a client is connected.

    Args:
        url: The host, port and path to serve, and optionally the login. Each missing part has a default.
        context: The server's access control, and the servers that are already running.

    Raises:
        ConfigError: If the host cannot be resolved, a required password is missing, or the path is already served.
        LiveError: If the port cannot be bound.
        MissingDependencyError: If no H.264 encoder works, or an element is not installed.
    """

    def __init__(self, url: Url, context: SinkContext) -> None:
        endpoint = resolve_endpoint(url, DEFAULT_PORT)
        login = resolve_login(url, endpoint, context.security)
        encoder = find_encoder()
        self._path = urlsplit(url.address).path.rstrip("/") or DEFAULT_PATH
        self._input_format = encoder.input_format
        self._writer: AppSrcWriter | None = None
        self._timed_writer: AppSrcWriter | None = None
        self._first_pts = 0
        factory = _create_media_factory(f"{APPSRC} ! {FIXED_SIZE_FILTER} ! {encoder.description} ! {PAYLOADER}")
        factory.connect("media-configure", self._on_media_configure)
        self._server = share_server(context, url, endpoint, login, lambda: RtspServer(endpoint, login))
        super().__init__(f"rtsp://{self._server.endpoint}{self._path}")
        self._server.add_path(self._path, factory)
        self.encoder = encoder.label

    def push_frame(self, frame: OutputFrame) -> None:
        writer = self._writer
        if writer is None:
            return
        # Each media pipeline's time starts at its first frame. appsrc's do-timestamp would add the model's jitter,
        # and stalls the stream if a frame arrives after the clock is set but before the base time is.
        if writer is not self._timed_writer:
            self._timed_writer = writer
            self._first_pts = frame.buffer.pts
        if writer.push_buffer(frame.shift_timestamp(-self._first_pts).buffer, frame.layout):
            self.dropped_count += 1

    def close(self) -> None:
        self._writer = None
        self._server.remove_path(self._path)

    def _on_media_configure(self, factory: Any, media: Any) -> None:
        try:
            media.get_element().get_parent().connect("element-added", _disable_clock_wait)
            writer = AppSrcWriter(media.get_element(), output_format=self._input_format)
        except Exception as error:  # PyGObject would print it and continue, and clients would receive no frames.
            self.error = f"{self.name}: {type(error).__name__}: {error}"
            return

        def release_writer(_: Any) -> None:
            if self._writer is writer:
                self._writer = None

        self._writer = writer
        media.connect("unprepared", release_writer)


def _create_media_factory(description: str) -> Any:
    parse_pipeline(description)  # The server itself would detect a missing plugin only when a client connects.
    factory = GstRtspServer.RTSPMediaFactory()
    factory.set_launch(f"( {description} )")
    factory.set_shared(True)
    factory.set_protocols(GstRtsp.RTSPLowerTrans.TCP)  # Over UDP the server would open more ports, on every interface.
    return factory


def _disable_clock_wait(pipeline: Any, element: Any) -> None:
    """Make the server's sinks send each frame at once. The server resets their `sync` property at every PLAY."""
    if isinstance(element, GstBase.BaseSink):
        element.set_property("ts-offset", -3600 * Gst.SECOND)
