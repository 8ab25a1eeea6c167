"""Run `unshade live` through repeated faults: `python -m unshade.benchmarks.live_soak [SECONDS]`.

It runs in its own network and mount namespaces, so it needs `unshare` and `ip`, and fills no real disk.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

from unshade.benchmarks.live import read_resident_mib, wait_until
from unshade.benchmarks.rtsp_peers import connect_viewer, run_camera

CAMERA_PORTS = (8600, 8601)
CAMERA_SETTINGS = ("snow", (160, 96), 3)
RTSP_PORT = 8554
WEB_PORT = 8080
METRICS_PORT = 9090
DISK_BUDGET_BYTES = 4_000_000
SETTLING_SECONDS = 10
"""How long /health may take to reflect a change."""
POLL_INTERVAL_SECONDS = 0.5
HOST_STALL_SECONDS = 1.0
"""If this process's sleep overruns by this much, the host is starving the cameras too, and settling starts again."""


def _fetch_url(port: int, path: str) -> tuple[int, bytes]:
    with closing(HTTPConnection("127.0.0.1", port, timeout=180)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read()


class Soak:
    """Injects faults into a running service with two cameras, and compares /health with them.

    Args:
        directory: The service's recording directory, on a small file system.

    Attributes:
        poll_count: The number of /health replies that were checked.
        mismatch_count: The number of those that were wrong.
        host_stall_count: The number of times that the host stalled; see `HOST_STALL_SECONDS`.
        max_reply_seconds: The longest time that /health took to reply.
        max_delay_seconds: The longest time that /health took to reflect a change.
        max_recorded_bytes: The largest total size of the segments.
        max_viewer_gap_seconds: The longest time without data for the viewer that reads.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._last_stall_time = 0.0
        self._last_tick_time = time.monotonic()
        threading.Thread(target=self._detect_host_stalls, daemon=True).start()
        self.host_stall_count = 0
        self.max_reply_seconds = 0.0
        self.poll_count = 0
        self.mismatch_count = 0
        self.max_delay_seconds = 0.0
        self.max_recorded_bytes = 0
        self.max_viewer_gap_seconds = 0.0

    def run_cycle(
        self, camera: ExitStack, process: "subprocess.Popen[bytes]", *, is_silent: bool
    ) -> "subprocess.Popen[bytes]":
        """Restart the second camera, stall a viewer, and fill the disk, in about two minutes.

        Args:
            camera: Holds the second camera.
            process: That camera's process.
            is_silent: Whether the camera freezes with its connection open, instead of closing it.

        Returns:
            The camera's new process.
        """
        process.send_signal(signal.SIGSTOP if is_silent else signal.SIGKILL)
        self._watch_health(15, unhealthy_names={"cam1"})
        camera.close()
        process = camera.enter_context(run_camera(CAMERA_PORTS[1], *CAMERA_SETTINGS))
        self._watch_health(20)
        with connect_viewer(RTSP_PORT, "/unshade/cam0") as viewer:
            reader = threading.Thread(target=self._read_viewer, args=(viewer,))
            reader.start()
            with connect_viewer(RTSP_PORT, "/unshade/cam0"), socket.create_connection(("127.0.0.1", WEB_PORT)):
                self._watch_health(35, action=lambda: _fetch_url(WEB_PORT, "/sources/cam0/frame.jpg"))
            viewer.shutdown(socket.SHUT_RDWR)
            reader.join()
        self._watch_health(20, unhealthy_names={"cam0", "cam1"}, action=self._fill_disk)
        (self._directory / "filler").unlink()
        self._watch_health(30)
        return process

    def _detect_host_stalls(self) -> None:
        while True:
            time.sleep(0.1)
            now = time.monotonic()
            if now - self._last_tick_time > HOST_STALL_SECONDS:
                self.host_stall_count += 1
                self._last_stall_time = now
                print(f"the host stalled for {now - self._last_tick_time:.1f} s", flush=True)
            self._last_tick_time = now

    def _has_stalled_since(self, start_time: float) -> bool:
        return self._last_stall_time > start_time or time.monotonic() - self._last_tick_time > HOST_STALL_SECONDS

    def _read_viewer(self, viewer: socket.socket) -> None:
        data = b"start"
        while data:
            start_time = time.monotonic()
            try:
                data = viewer.recv(65536)
            except OSError:
                data = b""
            if not self._has_stalled_since(start_time - SETTLING_SECONDS):
                self.max_viewer_gap_seconds = max(self.max_viewer_gap_seconds, time.monotonic() - start_time)

    def _fill_disk(self) -> None:
        with suppress(OSError), (self._directory / "filler").open("ab", buffering=0) as file:
            while file.write(bytes(4096)):
                pass

    def _watch_health(
        self, seconds: float, *, unhealthy_names: set[str] | None = None, action: Callable[[], object] = lambda: None
    ) -> None:
        expected = (503 if unhealthy_names else 200, unhealthy_names or set())
        start_time = time.monotonic()
        while (elapsed_seconds := time.monotonic() - start_time) < seconds:
            action()
            request_time = time.monotonic()
            status, body = _fetch_url(METRICS_PORT, "/health")
            if self._has_stalled_since(request_time - SETTLING_SECONDS):
                start_time = time.monotonic()
                time.sleep(POLL_INTERVAL_SECONDS)
                continue
            self.max_reply_seconds = max(self.max_reply_seconds, time.monotonic() - request_time)
            actual = (status, {name for name, source in json.loads(body)["sources"].items() if not source["healthy"]})
            self.poll_count += 1
            if actual != expected and elapsed_seconds < SETTLING_SECONDS:
                self.max_delay_seconds = max(self.max_delay_seconds, elapsed_seconds + POLL_INTERVAL_SECONDS)
            elif actual != expected:
                self.mismatch_count += 1
                print(f"/health: expected {expected}, got {body.decode()}", end="", flush=True)
            with suppress(FileNotFoundError):
                recorded_bytes = sum(path.stat().st_size for path in self._directory.glob("*.mkv"))
                self.max_recorded_bytes = max(self.max_recorded_bytes, recorded_bytes)
            time.sleep(POLL_INTERVAL_SECONDS)
        _fetch_url(METRICS_PORT, "/metrics")


def _read_anonymous_mib(process_id: int) -> float:
    """Return the resident memory without mapped files, which the kernel may evict at any time."""
    status = Path(f"/proc/{process_id}/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) / 1024


def _is_healthy() -> bool:
    with suppress(OSError):
        return _fetch_url(METRICS_PORT, "/health")[0] == 200
    return False


def run_soak(seconds: float, directory: Path) -> None:
    """Print the service's memory, open files and threads after each cycle of faults, and then a summary.

    Args:
        seconds: The minimum duration.
        directory: An empty directory to mount a small file system on.
    """
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", directory], check=True)
    for name in ("tcp_rmem", "tcp_wmem"):  # Small buffers make a viewer that reads nothing block within seconds.
        Path("/proc/sys/net/ipv4", name).write_text("4096 16384 16384")
    sources = [f"rtsp://127.0.0.1:{port}/camera" for port in CAMERA_PORTS]
    sinks = ["--to", "rtsp", "--to", "web", "--to", f"{directory}/soak.mkv"]
    options = f"--wait --segment-seconds 10 --disk-budget {DISK_BUDGET_BYTES} --metrics :{METRICS_PORT}".split()
    soak = Soak(directory)
    with ExitStack() as resources:
        service = resources.enter_context(
            subprocess.Popen([sys.executable, "-m", "unshade", "live", *sources, *sinks, *options])
        )
        resources.callback(service.terminate)
        resources.enter_context(run_camera(CAMERA_PORTS[0], *CAMERA_SETTINGS))
        camera = resources.enter_context(ExitStack())
        process = camera.enter_context(run_camera(CAMERA_PORTS[1], *CAMERA_SETTINGS))
        wait_until(_is_healthy)
        start_time = time.monotonic()
        cycle_count = 0
        while time.monotonic() - start_time < seconds:
            process = soak.run_cycle(camera, process, is_silent=cycle_count % 2 == 1)
            cycle_count += 1
            file_count, thread_count = (
                len(list(Path(f"/proc/{service.pid}", name).iterdir())) for name in ("fd", "task")
            )
            print(
                f"{time.monotonic() - start_time:.0f} s: {read_resident_mib(service.pid):.1f} MiB, "
                f"of which {_read_anonymous_mib(service.pid):.1f} anonymous; "
                f"{file_count} open files, {thread_count} threads",
                flush=True,
            )
        service.terminate()
        print(f"{cycle_count} cycles; exit status {service.wait()}")
    print(f"/health: {soak.mismatch_count} of {soak.poll_count} wrong; slowest change {soak.max_delay_seconds:.1f} s")
    print(f"slowest reply {soak.max_reply_seconds:.1f} s; {soak.host_stall_count} stalls of the host were excluded")
    print(f"segments: at most {soak.max_recorded_bytes} of {DISK_BUDGET_BYTES} bytes")
    print(f"the viewer beside a stalled one: at most {soak.max_viewer_gap_seconds:.1f} s without data")


if __name__ == "__main__":
    if mount_directory := os.environ.get("UNSHADE_SOAK_DIRECTORY"):
        run_soak(float(sys.argv[1]) if sys.argv[1:] else 3600, Path(mount_directory))
    else:
        with TemporaryDirectory(prefix="unshade-") as temporary_directory:
            namespaces = ["unshare", "--map-root-user", "--mount", "--net"]
            environment = {**os.environ, "UNSHADE_SOAK_DIRECTORY": temporary_directory}
            sys.exit(subprocess.call([*namespaces, sys.executable, *sys.orig_argv[1:]], env=environment))
