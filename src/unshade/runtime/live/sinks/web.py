"""A preview page for a machine with no display."""

import base64
import hmac
import socket
from http import HTTPStatus
from importlib.resources import files
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

import cv2
import numpy as np

from unshade.core.urls import Url
from unshade.errors import ConfigError
from unshade.runtime.live.buffers import BufferLayout
from unshade.runtime.live.gst import Gst, GstVideo
from unshade.runtime.live.http_server import HttpServer, Request, Response
from unshade.runtime.live.listeners import Endpoint, Login, resolve_endpoint, resolve_login
from unshade.runtime.live.logs import create_logger
from unshade.runtime.live.sinks.base import OutputFrame, Sink, SinkContext, share_server

logger = create_logger(__name__)

DEFAULT_PORT = 8080
MAX_PREVIEW_SIZE = 960
"""The maximum width and height of each half of the preview."""
JPEG_QUALITY = 85
MAX_BODY_BYTES = 32
ASSETS = {
    "/": ("index.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
CONTENT_SECURITY_POLICY = "default-src 'self'; img-src blob: data:; frame-ancestors 'none'"


class WebSink(Sink):
    """Keeps the latest frame, which is converted and encoded only when a page requests it.

    Args:
        url: The host and port to serve, and optionally the login.
        context: The session whose frames and statistics are shown.

    Raises:
        ConfigError: If the host cannot be resolved, or a required password is missing.
        LiveError: If the port cannot be bound.
    """

    def __init__(self, url: Url, context: SinkContext) -> None:
        endpoint = resolve_endpoint(url, DEFAULT_PORT)
        login = resolve_login(url, endpoint, context.security)
        self._server = share_server(context, url, endpoint, login, lambda: PreviewServer(url, endpoint, login))
        self._frame: OutputFrame | None = None
        self.context = context
        super().__init__(f"http://{self._server.endpoint}/")
        self._server.sinks[context.source_name] = self
        self._server.open_sinks.add(self)
        if len(self._server.sinks) == 1:
            logger.info("serving the preview at %s", self.name)

    def push_frame(self, frame: OutputFrame) -> None:
        self._frame = frame

    def close(self) -> None:
        self._server.release_sink(self)

    def describe_source(self) -> dict[str, Any]:
        """Return the source's name, state, strength and recent statistics."""
        context = self.context
        report = context.queue.build_report(context.stream, context.options.target_fps)
        return {
            "name": context.source_name,
            "state": context.get_state(),
            "strength": context.stream.strength,
            "frames_out": report["frames_out"],
            "recent": report["recent"],
            "capacity_fps": report["capacity_fps"],
            "target_fps": report["target_fps"],
            "meets_target": report["meets_target"],
        }

    def encode_preview(self) -> bytes | None:
        """Return a JPEG of the latest input and output side by side, or None before the first frame."""
        if (frame := self._frame) is None:
            return None
        info = frame.layout.info
        display_size = (info.width * info.par_n / info.par_d, info.height)
        scale = min(1, MAX_PREVIEW_SIZE / max(display_size))
        width, height = (max(1, round(length * scale)) for length in display_size)
        layout = BufferLayout(
            Gst.Caps.from_string(f"video/x-raw,format=BGR,width={width},height={height},pixel-aspect-ratio=1/1")
        )
        image = np.empty((height, 2 * width, 3), np.uint8)
        for half, buffer in zip(np.hsplit(image, 2), (frame.input_buffer, frame.buffer), strict=True):
            sample = Gst.Sample.new(buffer, frame.layout.caps, None, None)
            converted = GstVideo.video_convert_sample(sample, layout.caps, 5 * Gst.SECOND)
            with layout.map_planes(converted.get_buffer(), writable=False) as planes:
                half[:] = planes[0]
        return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()


class PreviewServer(HttpServer):
    """Serves the page, and the frames, statistics and strength of each source.

    Args:
        url: The address that the user gave, whose host is accepted in requests.
        endpoint: Where to listen.
        login: The login that clients need, if any.

    Attributes:
        sinks: The sink of each source, by the source's name.
        open_sinks: Those that have not been closed.
    """

    def __init__(self, url: Url, endpoint: Endpoint, login: Login | None) -> None:
        machine_name = socket.gethostname().lower()
        self._host_names = {"localhost", machine_name, f"{machine_name}.local", urlsplit(url.address).hostname}
        self._login = login
        self.sinks: dict[str, WebSink] = {}
        self.open_sinks: set[WebSink] = set()
        super().__init__(endpoint, self._respond)

    def release_sink(self, sink: WebSink) -> None:
        """Record that a sink is closed, and stop serving after the last.

        Args:
            sink: The sink. The page continues to show its state.
        """
        self.open_sinks.discard(sink)
        if not self.open_sinks:
            self.close()

    def _respond(self, request: Request) -> Response:
        path = request.path.partition("?")[0]
        if rejection := self._check_access(request, is_page=path == "/"):
            return rejection
        if path in ASSETS:
            name, content_type = ASSETS[path]
            body = (files(__package__) / "web_page" / name).read_bytes()
            headers = {"Content-Security-Policy": CONTENT_SECURITY_POLICY}
            return Response(HTTPStatus.OK, body, f"{content_type}; charset=utf-8", headers)
        if path == "/sources":
            return Response.from_json([sink.describe_source() for sink in list(self.sinks.values())])
        name, _, resource = path.removeprefix("/sources/").partition("/")
        if name in self.sinks and resource == "frame.jpg":
            jpeg = self.sinks[name].encode_preview()
            return Response(HTTPStatus.OK, jpeg, "image/jpeg") if jpeg else Response(HTTPStatus.NO_CONTENT)
        if name in self.sinks and resource == "strength":
            return _set_strength(self.sinks[name], request)
        return Response(HTTPStatus.NOT_FOUND)

    def _check_access(self, request: Request, *, is_page: bool) -> Response | None:
        """Return the response that rejects a request, or None if it is allowed."""
        host = request.headers.get("Host", "")
        # A page whose DNS name is rebound to this machine is same-origin, but has neither a known name nor the login.
        if not (self._login or self._is_own_host(host)):
            return Response(HTTPStatus.FORBIDDEN, b"Use this machine's IP address or host name, or set a password\n")
        is_cross_site = request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
        is_cross_origin = request.headers.get("Origin", f"http://{host}").partition("://")[2] != host
        if not is_page and (is_cross_site or is_cross_origin):
            return Response(HTTPStatus.FORBIDDEN, b"Requests from other sites are not allowed\n")
        if self._login:
            expected = b"Basic " + base64.b64encode(":".join(self._login).encode())
            if not hmac.compare_digest(request.headers.get("Authorization", "").encode(), expected):
                return Response(
                    HTTPStatus.UNAUTHORIZED, headers={"WWW-Authenticate": 'Basic realm="Unshade", charset="UTF-8"'}
                )
        return None

    def _is_own_host(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._host_names or bool(ip_address(name))
        except ValueError:
            return False


def _set_strength(sink: WebSink, request: Request) -> Response:
    """Only PUT is accepted, since a browser sends no cross-origin PUT without a preflight, which is never granted."""
    if request.command != "PUT":
        return Response(HTTPStatus.METHOD_NOT_ALLOWED, headers={"Allow": "PUT"})
    try:
        byte_count = int(request.headers.get("Content-Length", 0))
        sink.context.stream.strength = float(
            request.rfile.read(byte_count) if 0 < byte_count <= MAX_BODY_BYTES else b""
        )
    except (ValueError, ConfigError):
        return Response(HTTPStatus.BAD_REQUEST, b"Expected a number from 0 to 2\n")
    return Response(HTTPStatus.NO_CONTENT)
