"""Process-wide behaviour: ONNX Runtime's telemetry, and SIGHUP."""

import os
import pty
import signal
import subprocess
import sys
import time

import pytest
from PIL import Image

from support.media import make_shadow_image, make_video
from support.processes import NO_NETWORK, start_process

REMOVE_CALL = "import numpy, unshade; unshade.remove(numpy.zeros((64, 64, 3), 'uint8'))"


def run_offline(directory, *arguments):
    """Run Python with no network, and return the contents of the telemetry files that it writes."""
    environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    environment |= {"HOME": str(directory), "XDG_CACHE_HOME": str(directory), "ORT_DISABLE_TELEMETRY": ""}
    subprocess.run([*NO_NETWORK, sys.executable, *arguments], env=environment, cwd=directory, check=True, timeout=200)
    return [path.read_bytes() for path in directory.glob("Microsoft/**/*") if path.is_file()]


@pytest.mark.parametrize("arguments", [("-c", REMOVE_CALL), ("-m", "unshade", "remove", "in.png", "out.png")])
def test_no_telemetry_is_queued(tmp_path, arguments):
    Image.fromarray(make_shadow_image()).save(tmp_path / "in.png")
    assert run_offline(tmp_path, *arguments) == []


def test_no_event_is_added_when_the_host_program_imported_onnxruntime_first(tmp_path):
    event_counts = []
    for name, script in (("host", "import onnxruntime"), ("both", f"import onnxruntime; {REMOVE_CALL}")):
        (tmp_path / name).mkdir()
        event_counts.append(b"".join(run_offline(tmp_path / name, "-c", script)).count(b"LibraryVersion"))
    assert event_counts[0] == event_counts[1]


@pytest.mark.parametrize(("launcher", "expected_names"), [([], []), (["nohup"], ["out.mp4"])])
def test_closed_terminal_leaves_no_partial_file(tmp_path, launcher, expected_names):
    source = make_video(tmp_path / "in.mp4", frames=100)
    output_directory = tmp_path / "output"
    output_directory.mkdir()
    controller, terminal = pty.openpty()
    command = [*launcher, sys.executable, "-m", "unshade", "remove", source, output_directory / "out.mp4"]
    settings = {"stdin": subprocess.DEVNULL, "stdout": terminal, "stderr": terminal, "cwd": tmp_path}
    with start_process("env", "--default-signal=HUP", *command, **settings) as child:
        while child.poll() is None and not any(output_directory.glob(".*partial*")):
            time.sleep(0.005)
        os.close(controller)
        os.close(terminal)
        child.send_signal(signal.SIGHUP)
        child.send_signal(signal.SIGHUP)
        assert child.wait(120) == (0 if expected_names else 130)
    assert [path.name for path in output_directory.iterdir()] == expected_names
