"""HTTP MJPEG and SRT sources, and RTMP and SRT sinks."""

import base64
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice

import av
import cv2
import numpy as np
import pytest
from sessions import make_test_source, start_session

from unshade.benchmarks.live import find_free_port, wait_for_frames, wait_until
from unshade.core.urls import Url
from unshade.errors import ConfigError
from unshade.runtime.live.credentials import SecurityOptions
from unshade.runtime.live.srt import build_srt_uri

from support.media import compute_psnr_gain, make_video, to_rgb


class MjpegCamera(BaseHTTPRequestHandler):
    """Sends five frames for each connection, to a client that logs in."""

    def do_GET(self):
        if self.headers["Authorization"] != "Basic " + base64.b64encode(b"admin:s3cret").decode():
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="camera"')
            self.end_headers()
            return
        jpeg = cv2.imencode(".jpg", np.full((48, 64, 3), 128, np.uint8))[1].tobytes()
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        with suppress(OSError):
            for _ in range(5):
                header = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                self.wfile.write(jpeg if self.path == "/still.jpg" else header.encode() + jpeg + b"\r\n")
                time.sleep(0.1)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def mjpeg_address():
    with ThreadingHTTPServer(("127.0.0.1", 0), MjpegCamera) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_mjpeg_source_logs_in_and_reconnects(remover, mjpeg_address, monkeypatch):
    monkeypatch.setenv("UNSHADE_CAMERA_PASSWORD", "s3cret")
    with start_session(remover.stream(), f"http://admin@{mjpeg_address}/video") as session:
        wait_for_frames(session, 6)
    report = session.build_report()
    assert report["size"] == "64x48"
    assert report["reconnects"] >= 1


@pytest.mark.parametrize(
    ("url", "expected_message"),
    [("http://admin:wrong@{}/video", "check the user name"), ("http://admin:s3cret@{}/still.jpg", "must be an MJPEG")],
)
def test_mjpeg_source_errors_name_their_cause(run_failing_cli, mjpeg_address, monkeypatch, url, expected_message):
    monkeypatch.setattr("unshade.runtime.live.capture.CONNECT_TIMEOUT_SECONDS", 2)
    assert expected_message in run_failing_cli("live", url.format(mjpeg_address), "--to", "null")


@pytest.mark.parametrize("is_sink_listening", [True, False])
def test_srt_sink_feeds_srt_source(remover, is_sink_listening):
    port = find_free_port(socket.SOCK_DGRAM)
    listener_url = f"srt://:{port}?passphrase=a%26b+0123456789"
    caller_url = listener_url.replace("//:", "//127.0.0.1:")
    sink_url, source_url = (listener_url, caller_url) if is_sink_listening else (caller_url, listener_url)
    with (
        start_session(remover.stream(), make_test_source(fps=15, pattern="smpte100"), sink_url) as sender,
        start_session(remover.stream(), source_url) as receiver,
    ):
        wait_for_frames(receiver, 3)
        wait_until(lambda: sender.check_health()["healthy"])
        sender.stop()
        wait_until(lambda: sender.get_state() == "ended")
    assert receiver.build_report()["size"] == "160x96"
    assert "0123456789" not in json.dumps([sender.build_report(), receiver.build_report()])


def test_srt_listener_beyond_loopback_needs_passphrase():
    assert build_srt_uri(Url.parse("srt://:9000"), SecurityOptions()).startswith("srt://127.0.0.1:9000?mode=listener")
    with pytest.raises(ConfigError, match="anyone on the network"):
        build_srt_uri(Url.parse("srt://0.0.0.0:9000?mode=listener"), SecurityOptions())


def test_rtmp_sink_waits_for_server_and_hides_stream_key(remover, log_messages, tmp_path):
    url = f"rtmp://127.0.0.1:{find_free_port()}/live/s3cretKey"
    source = f"filesrc location={make_video(tmp_path / 'in.mp4', 1, rate=10)} ! decodebin ! imagefreeze"
    with ThreadPoolExecutor(1) as executor, start_session(remover.stream(), source, url) as session:
        wait_until(lambda: not session.check_health()["healthy"])
        future = executor.submit(av.open, url, options={"listen": "1", "timeout": "30", "probesize": "32"})
        with future.result() as container:
            frame = next(islice(container.decode(video=0), 3, None))
            wait_until(lambda: session.check_health()["healthy"])
            session.stop()
            wait_until(lambda: session.get_state() == "ended")
    assert compute_psnr_gain(to_rgb(frame)) > 6
    assert "s3cretKey" not in json.dumps([session.build_report(), log_messages])
