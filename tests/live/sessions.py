"""Test sources, an RTSP camera, and sessions that run on a background thread."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import islice
from pathlib import Path
from urllib.parse import urlsplit

import av

from unshade.benchmarks.live import run_in_background, wait_until
from unshade.runtime.live.assembly import SourceSettings, create_service
from unshade.runtime.live.credentials import SecurityOptions
from unshade.runtime.live.options import SinkOptions, SourceOptions
from unshade.runtime.live.session import LiveSession
from unshade.runtime.live.sink_addresses import expand_sink_address

from support.processes import start_process

LIVE_COMMAND = [sys.executable, "-m", "unshade", "live"]
CAMERA_PASSWORD = "s3cret@/#word"


def make_test_source(*, fps=30, frame_count=-1, size=(160, 96), pattern="smpte", pixel_format="I420", is_live=True):
    """Return the description of a videotestsrc. A `frame_count` of -1 is unlimited."""
    caps = f"video/x-raw,format={pixel_format},width={size[0]},height={size[1]},framerate={fps}/1"
    return f"videotestsrc is-live={str(is_live).lower()} pattern={pattern} num-buffers={frame_count} ! {caps}"


@contextmanager
def start_camera(port=0, *, width=160, password=CAMERA_PASSWORD, key_files=()):
    """Run rtsp_camera.py, and yield its process with the extra attributes `port` and `url`."""
    script = Path(__file__).with_name("rtsp_camera.py")
    with start_process(sys.executable, script, port, width, password, *key_files, stdout=subprocess.PIPE) as camera:
        camera.port = int(camera.stdout.readline())
        camera.url = f"rtsp://admin:{CAMERA_PASSWORD}@127.0.0.1:{camera.port}/camera"
        yield camera


def start_session(stream, source, *sinks, **security):
    """Return a context manager that runs a session, and yields it after its first frame."""
    return run_in_background(LiveSession(stream, source, sinks or ["null"], security=SecurityOptions(**security)))


def send_request(base_url, path, *, method="GET", body=None, headers=None):
    """Return the status and the body of an HTTP response."""
    with closing(HTTPConnection(urlsplit(base_url).netloc, timeout=30)) as connection:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.read()


def receive_frames(url, frame_count=5):
    with av.open(url, options={"rtsp_transport": "tcp", "probesize": "32"}, timeout=20) as container:
        return list(islice(container.decode(video=0), frame_count))


@contextmanager
def start_service(remover, sources, *sinks, wait=False):
    """Run a service with metrics on a background thread. `sources` maps each name to its address."""
    settings = [
        SourceSettings(
            name=name,
            address=address,
            sink_addresses=[expand_sink_address(sink, name, is_shared=True, is_segmented=False) for sink in sinks],
            strength=1,
            mask=None,
            region=None,
            exclude=None,
            options=SourceOptions(wait=wait),
            security=SecurityOptions(),
        )
        for name, address in sources.items()
    ]
    service = create_service(remover, settings, SinkOptions(), metrics_address=":0")
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(service.run)
        try:
            wait_until(lambda: service.metrics_url or future.done())
            yield service
        finally:
            service.stop()
            future.result()
