"""A simulated RTSP camera, `python -m unshade.benchmarks.rtsp_peers PORT PATTERN WIDTH HEIGHT FPS`, and a viewer."""

import re
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from unshade.core.types import Size

TIMEOUT_SECONDS = 30


@contextmanager
def run_camera(port: int, pattern: str, size: Size, fps: int) -> Iterator["subprocess.Popen[bytes]"]:
    """Serve H.264 at rtsp://127.0.0.1:PORT/camera from another process, which is killed when the block ends.

    Args:
        port: The port.
        pattern: A pattern of `videotestsrc`, which scrolls.
        size: The frame size.
        fps: The frame rate.

    Yields:
        The process, once it is listening.
    """
    command = [sys.executable, "-m", __name__, *map(str, (port, pattern, *size, fps))]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout is not None
            process.stdout.readline()
            yield process
        finally:
            process.kill()


def connect_viewer(port: int, path: str) -> socket.socket:
    """Start playing a stream on loopback over TCP. The viewer stalls unless the caller reads the socket.

    Args:
        port: The server's port.
        path: The stream's path.

    Returns:
        The connection.

    Raises:
        OSError: If the server rejects a request, or does not answer in `TIMEOUT_SECONDS`.
    """
    url = f"rtsp://127.0.0.1:{port}{path}"
    connection = socket.create_connection(("127.0.0.1", port), TIMEOUT_SECONDS)
    transport = "Transport: RTP/AVP/TCP;unicast;interleaved=0-1"
    connection.sendall(f"SETUP {url}/stream=0 RTSP/1.0\r\nCSeq: 1\r\n{transport}\r\n\r\n".encode())
    reply = connection.recv(4096).decode()
    if not (session := re.search(r"Session: ([^;\r]+)", reply)):
        connection.close()
        raise ConnectionError(f"{url}: SETUP failed: {reply.splitlines()[:1]}")
    connection.sendall(f"PLAY {url} RTSP/1.0\r\nCSeq: 2\r\nSession: {session[1]}\r\n\r\n".encode())
    return connection


def _serve_camera(port: str, pattern: str, width: str, height: str, fps: str) -> None:
    from unshade.runtime.live.gst import GLib, gi  # type: ignore[attr-defined]

    gi.require_version("GstRtspServer", "1.0")
    from gi.repository import GstRtspServer

    factory = GstRtspServer.RTSPMediaFactory()
    factory.set_launch(
        f"( videotestsrc is-live=true pattern={pattern} horizontal-speed=8 "
        f"! video/x-raw,format=I420,width={width},height={height},framerate={fps}/1 "
        f"! x264enc tune=zerolatency speed-preset=ultrafast threads=1 key-int-max={fps} ! rtph264pay name=pay0 )"
    )
    server = GstRtspServer.RTSPServer(address="127.0.0.1", service=port)
    server.get_mount_points().add_factory("/camera", factory)
    server.attach(None)
    print("listening", flush=True)
    GLib.MainLoop().run()


if __name__ == "__main__":
    _serve_camera(*sys.argv[1:])
