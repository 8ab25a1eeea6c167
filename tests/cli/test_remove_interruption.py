"""A signal or a full disk leaves no partial file under the name of an output of `unshade remove`."""

import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from support.media import decode_frames, make_video
from support.processes import start_process

TIMEOUT_SECONDS = 120


@pytest.fixture
def source(tmp_path):
    return make_video(tmp_path / "in.mp4", 400, size=(64, 48))


@pytest.fixture
def output(tmp_path):
    (tmp_path / "out.mp4").write_bytes(b"older")
    return tmp_path / "out.mp4"


@contextmanager
def start_conversion(source, output, **options):
    """Yield an `unshade remove` process, once it has created its partial file."""
    command = [sys.executable, "-m", "unshade", "remove", source, output, "--overwrite"]
    with start_process(*command, stderr=subprocess.PIPE, **options) as process:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not any(output.parent.glob(".unshade-*.partial.*")):
            assert process.poll() is None, process.stderr.read()
            assert time.monotonic() < deadline
            time.sleep(0.01)
        yield process


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_interrupted_run_keeps_the_older_output(tmp_path, source, output, signal_number):
    with start_conversion(source, output, preexec_fn=lambda: signal.signal(signal_number, signal.SIG_DFL)) as process:
        process.send_signal(signal_number)
        assert process.communicate(timeout=TIMEOUT_SECONDS)[1].startswith("Stopped")
    assert process.returncode == 130
    assert sorted(tmp_path.iterdir()) == [source, output]
    assert output.read_bytes() == b"older"


def test_killed_run_keeps_the_older_output_and_releases_its_lock(run_cli, tmp_path, source, output):
    with start_conversion(source, output) as process:
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert len(list(tmp_path.glob(".unshade-*.partial.*"))) == 1
    assert output.read_bytes() == b"older"
    run_cli("remove", source, output, "--overwrite", "--duration", 0.1)
    assert len(decode_frames(output)) == 3


def test_full_disk_leaves_nothing(tmp_path):
    source = make_video(tmp_path / "in.mp4", 20)
    script = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000)); import unshade.__main__"
    result = subprocess.run(
        [sys.executable, "-B", "-c", script, "remove", source, tmp_path / "out.mkv"], capture_output=True, text=True
    )
    assert result.returncode == 1
    assert result.stderr == f"error: {tmp_path / 'out.mkv'}: cannot be written: File too large\n"
    assert list(tmp_path.iterdir()) == [source]
