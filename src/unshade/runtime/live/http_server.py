"""A small threaded HTTP server, for the metrics and the web preview."""

import json
import socket
import socketserver
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler

from unshade.errors import LiveError
from unshade.runtime.live.listeners import Endpoint

CLIENT_TIMEOUT_SECONDS = 10
"""A client that sends or reads nothing for this long is disconnected, which frees its thread."""


@dataclass(frozen=True)
class Response:
    """An HTTP response."""

    status: HTTPStatus
    body: bytes = b""
    content_type: str = "text/plain; charset=utf-8"
    headers: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def from_json(cls, value: object, status: HTTPStatus = HTTPStatus.OK) -> "Response":
        """Create a JSON response.

        Args:
            value: The body, which must be JSON-serialisable.
            status: The status code.

        Returns:
            The response.
        """
        return cls(status, (json.dumps(value) + "\n").encode(), "application/json")


class Request(BaseHTTPRequestHandler):
    """Passes each request to its server's `respond` function."""

    server: "HttpServer"
    timeout = CLIENT_TIMEOUT_SECONDS

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        response = self.server.respond(self)
        headers = {
            "Content-Type": response.content_type,
            "Content-Length": str(len(response.body)),
            "Cache-Control": "no-store",
            "Cross-Origin-Resource-Policy": "same-origin",
            "X-Content-Type-Options": "nosniff",
            **response.headers,
        }
        self.send_response(response.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)

    do_HEAD = do_GET
    do_PUT = do_GET

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing, since a scraper or a page sends requests continuously."""


class HttpServer(socketserver.ThreadingTCPServer):
    """Serves on a background thread from its construction. `http.server`'s own class would do a reverse DNS lookup.

    Args:
        endpoint: Where to listen. Port 0 selects a free port.
        respond: Computes the response to a GET, HEAD or PUT request.

    Attributes:
        endpoint: Where it listens.

    Raises:
        LiveError: If the port cannot be bound.
    """

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, endpoint: Endpoint, respond: Callable[[Request], Response]) -> None:
        self.address_family = socket.AF_INET6 if ":" in endpoint.host else socket.AF_INET
        self.respond = respond
        try:
            super().__init__(endpoint, Request)
        except OSError as error:
            raise LiveError(f"http://{endpoint}: cannot listen there: {error.strerror}") from error
        self.endpoint = Endpoint(endpoint.host, self.server_address[1])
        threading.Thread(target=self.serve_forever, args=(0.2,), daemon=True).start()

    def close(self) -> None:
        """Stop serving, and release the port."""
        self.shutdown()
        self.server_close()
