"""Stress tests of a live session: `python -m unshade.benchmarks.live cameras|overload|reconnect|soak [SECONDS]`."""

import json
import os
import socket
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from unshade.benchmarks.rtsp_peers import run_camera
from unshade.core.types import FloatArray
from unshade.runtime.backends import Backend
from unshade.runtime.live.session import LiveSession
from unshade.runtime.remover import Remover
from unshade.runtime.stream import Stream

TEST_SOURCE = "videotestsrc is-live=true ! video/x-raw,format=I420,width={},height={},framerate={}/1"
WAIT_TIMEOUT_SECONDS = 40


class SlowBackend(Backend):
    """Wraps a backend, to simulate a model that cannot keep up with its source.

    Args:
        backend: The backend that computes the outputs.
        min_seconds: The minimum duration of each `run`.
    """

    def __init__(self, backend: Backend, min_seconds: float) -> None:
        super().__init__()
        self._backend = backend
        self._min_seconds = min_seconds
        self.name = backend.name
        self.info = backend.info

    def run(self, image: FloatArray, mask: FloatArray | None = None) -> tuple[FloatArray, FloatArray]:
        end_time = time.perf_counter() + self._min_seconds
        outputs = self._backend.run(image, mask)
        time.sleep(max(0.0, end_time - time.perf_counter()))
        return outputs


def wait_until(condition: Callable[[], object]) -> None:
    """Poll a condition until it is true.

    Args:
        condition: Called every 10 ms.

    Raises:
        TimeoutError: If it is still false after `WAIT_TIMEOUT_SECONDS`.
    """
    deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Condition was not met within timeout={WAIT_TIMEOUT_SECONDS} s")
        time.sleep(0.01)


def read_resident_mib(process_id: int) -> float:
    """Read a process's resident memory.

    Args:
        process_id: The process.

    Returns:
        Its resident set size in MiB.
    """
    page_count = int(Path(f"/proc/{process_id}/statm").read_text().split()[1])
    return page_count * os.sysconf("SC_PAGE_SIZE") / 2**20


def wait_for_frames(session: LiveSession, frame_count: int = 1) -> None:
    """Wait until a running session has output more frames.

    Args:
        session: The session.
        frame_count: The number of frames to wait for, counted from this call.

    Raises:
        TimeoutError: If that takes longer than `WAIT_TIMEOUT_SECONDS`.
    """
    expected_count = session.queue.output_count + frame_count
    wait_until(lambda: session.queue.output_count >= expected_count)


@contextmanager
def run_in_background(session: LiveSession) -> Iterator[LiveSession]:
    """Run a session on another thread until the `with` block ends.

    Args:
        session: A session that has not run.

    Yields:
        `session`, after its first output frame.

    Raises:
        UnshadeError: At the end of the block, if the session failed.
    """
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(session.run)
        try:
            wait_until(lambda: session.queue.output_count or future.done())
            yield session
        finally:
            session.stop()
            future.result()


@contextmanager
def _run_and_print_summary(stream: Stream, source_address: str, sink_address: str) -> Iterator[LiveSession]:
    with run_in_background(LiveSession(stream, source_address, [sink_address])) as session:
        yield session
    report = session.build_report()
    print(f"{report['frames_in']} in = {report['frames_out']} out + {report['frames_dropped']} dropped")
    print(f"{report['fps']} FPS, latency in ms {report['latency_ms']}")


def measure_overload(seconds: float = 20) -> None:
    """Print the mean latency in each quarter of a 1080p60 run whose model takes two frame intervals.

    Args:
        seconds: The duration of the run.
    """
    stream = Stream(SlowBackend(Remover().backend, min_seconds=2 / 60))
    with _run_and_print_summary(stream, TEST_SOURCE.format(1920, 1080, 60), "null") as session:
        latencies = session.queue.latencies
        for _ in range(4):
            previous_seconds = latencies.seconds
            previous_count = latencies.count
            time.sleep(seconds / 4)
            mean_latency = (latencies.seconds - previous_seconds) / (latencies.count - previous_count)
            print(f"mean latency {1000 * mean_latency:.1f} ms")


def find_free_port(socket_type: int = socket.SOCK_STREAM) -> int:
    """Find a port on loopback that is not in use.

    Args:
        socket_type: `SOCK_STREAM` for TCP, or `SOCK_DGRAM` for UDP.

    Returns:
        The port.
    """
    with socket.socket(type=socket_type) as temporary_socket:
        temporary_socket.bind(("127.0.0.1", 0))
        return int(temporary_socket.getsockname()[1])


def measure_cameras(seconds: float = 30) -> None:
    """Print the drops and the peak memory of `unshade live` on one, and then four, 640x480 RTSP cameras at 15 FPS.

    The cameras are other processes on the same cores, and their pattern scrolls, so that no frame is idle.

    Args:
        seconds: The duration of the run with four. That with one takes a quarter of it.
    """
    with ExitStack() as resources:
        report_path = Path(resources.enter_context(TemporaryDirectory(prefix="unshade-")), "report.json")
        urls = []
        for _ in range(4):
            port = find_free_port()
            resources.enter_context(run_camera(port, "smpte", (640, 480), 15))
            urls.append(f"rtsp://127.0.0.1:{port}/camera")
        for count in (1, 4):
            options = ["--to", "null", "--duration", str(seconds * count / 4), "--report", str(report_path)]
            command = [sys.executable, "-m", "unshade", "live", *urls[:count], *options, "--log-level", "warning"]
            _, _, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ), 0)
            report = json.loads(report_path.read_text())
            print(
                f"{count}: {report['frames_dropped']} of {report['frames_in']} frames dropped, "
                f"{report['idle_frames']} idle; peak {usage.ru_maxrss / 1024:.0f} MiB"
            )


def measure_reconnection(seconds: float = 8) -> None:
    """Restart an RTSP server on loopback three times, and print how long frames take to resume.

    Args:
        seconds: The duration of the first outage.
    """
    port = find_free_port()
    with ExitStack() as server:
        server.enter_context(run_camera(port, "smpte", (640, 360), 30))
        with _run_and_print_summary(Remover().stream(), f"rtsp://127.0.0.1:{port}/camera", "null") as session:
            for outage_index in range(3):
                server.close()
                time.sleep(seconds + 0.7 * outage_index)  # Restart at a different phase of the back-off each time.
                server.enter_context(run_camera(port, "smpte", (640, 360), 30))
                restart_time = time.monotonic()
                wait_for_frames(session)
                print(f"frames again after {time.monotonic() - restart_time:.2f} s")


def measure_memory(seconds: float = 600) -> None:
    """Print the resident memory after each tenth of a 1080p30 run that is being recorded.

    Args:
        seconds: The duration of the run.
    """
    with (
        TemporaryDirectory(prefix="unshade-") as directory,
        _run_and_print_summary(Remover().stream(), TEST_SOURCE.format(1920, 1080, 30), f"{directory}/soak.mkv"),
    ):
        for step in range(1, 11):
            time.sleep(seconds / 10)
            print(f"{step * seconds / 10:.0f} s: {read_resident_mib(os.getpid()):.1f} MiB", flush=True)


if __name__ == "__main__":
    scenarios = {
        "cameras": measure_cameras,
        "overload": measure_overload,
        "reconnect": measure_reconnection,
        "soak": measure_memory,
    }
    scenarios[sys.argv[1]](*map(float, sys.argv[2:]))
