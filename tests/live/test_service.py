"""Health, metrics, logs and the systemd watchdog."""

import json
import re
import socket
import threading
from copy import copy

import pytest
from prometheus_client.parser import text_string_to_metric_families
from sessions import CAMERA_PASSWORD, make_test_source, send_request, start_camera, start_service

from unshade.benchmarks.live import SlowBackend, find_free_port, wait_for_frames, wait_until


def fetch_health(service, path="/health"):
    status, body = send_request(service.metrics_url, path)
    return status, {name: source["state"] for name, source in json.loads(body)["sources"].items()}


@pytest.fixture
def systemd_socket(monkeypatch, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as server:
        server.bind(str(tmp_path / "notify"))
        server.settimeout(30)
        monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "notify"))
        yield server


def test_health_follows_camera_that_starts_late_and_restarts(remover, monkeypatch):
    monkeypatch.setattr("unshade.runtime.live.capture.MAX_RETRY_DELAY_SECONDS", 0.25)
    port = find_free_port()
    sources = {"front": make_test_source(fps=2), "rear": f"rtsp://admin:{CAMERA_PASSWORD}@127.0.0.1:{port}/camera"}
    with start_service(remover, sources, "null", wait=True) as service:
        wait_until(lambda: fetch_health(service) == (503, {"front": "running", "rear": "starting"}))
        with start_camera(port):
            wait_until(lambda: fetch_health(service) == (200, {"front": "running", "rear": "running"}))
        wait_until(lambda: fetch_health(service) == (503, {"front": "running", "rear": "reconnecting"}))
        assert fetch_health(service, "/health/front") == (200, {"front": "running"})
        assert send_request(service.metrics_url, "/health/side")[0] == 404
        assert b"s3cret" not in send_request(service.metrics_url, "/health")[1]


def test_metrics_match_report(remover):
    sources = {"short": make_test_source(fps=10, frame_count=4), "long": make_test_source(fps=2)}
    with start_service(remover, sources, "null") as service:
        wait_until(lambda: fetch_health(service) == (200, {"short": "ended", "long": "running"}))
        text = send_request(service.metrics_url, "/metrics")[1].decode()
    assert service.metrics_url.startswith("http://127.0.0.1:")
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def get_value(name, **labels):
        return next(
            sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()
        )

    report = service.build_report()["sources"][0]
    assert get_value("unshade_frames_received_total", source="short") == 4
    assert get_value("unshade_frames_total", source="short") == report["frames_out"]
    assert [get_value("unshade_source_up", source=name) for name in sources] == [0, 1]
    latency = get_value("unshade_latency_seconds", source="short", window="run", quantile="0.99")
    assert 1000 * latency == pytest.approx(report["latency_ms"]["p99"])
    assert get_value("process_open_fds") > 0


def test_stalled_model_fails_health_and_withholds_watchdog(remover, systemd_socket, monkeypatch):
    monkeypatch.setattr("unshade.runtime.live.session.STALL_TIMEOUT_SECONDS", 1)
    may_run = threading.Event()

    class BlockingBackend(SlowBackend):
        def run(self, image, mask=None):
            may_run.wait(60)
            return super().run(image, mask)

    def receive_until(text):
        while text not in (message := systemd_socket.recv(4096).decode()):
            pass
        return message

    blocking_remover = copy(remover)
    blocking_remover.backend = BlockingBackend(remover.backend, 0)
    may_run.set()
    with start_service(blocking_remover, {"front": make_test_source(fps=5, pattern="snow")}, "null") as service:
        receive_until("READY=1")
        wait_for_frames(service.sessions[0])
        assert "WATCHDOG=1" in receive_until("FPS")
        may_run.clear()
        assert "WATCHDOG=1" not in receive_until("stalled")
        assert fetch_health(service) == (503, {"front": "stalled"})
        may_run.set()
        receive_until("WATCHDOG=1")
    receive_until("STOPPING=1")


def test_status_is_logged_with_time_and_level_without_terminal(run_cli):
    stderr = run_cli("live", make_test_source(fps=5), "--to", "null", "--duration", 2.5, "--status-interval", 0.5).err
    assert re.search(r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d[+-]\d{4} INFO \d+ FPS +latency p50", stderr, re.MULTILINE)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--metrics", "localhost"], "--metrics must be HOST:PORT"),
        (["--metrics", ":70000"], "--metrics must be HOST:PORT"),
        (["--fps", "nan"], "--fps must be from"),
        (["--size", "big"], "--size big: expected"),
        (["--duration", "0"], "--duration must be more than 0"),
        (["--segment-seconds", "5"], "need a recording"),
        (["--to", "a.mkv", "--disk-budget", "10"], "expected a size of 1MB or more"),
        (["--to", "rtmp://127.0.0.1/key"], "expected rtmp://HOST"),
        (["--to", "srt://127.0.0.1"], "expected srt://HOST:PORT"),
        (["--to", "srt://:9000?passphrase=short"], "10 to 79 characters"),
        (["--to", "udp://127.0.0.1:9000"], "a sink's URL is"),
    ],
)
def test_invalid_service_option_gives_one_line_error(run_failing_cli, monkeypatch, tmp_path, options, expected_message):
    monkeypatch.chdir(tmp_path)
    assert expected_message in run_failing_cli("live", "videotestsrc", "--to", "null", *options)
