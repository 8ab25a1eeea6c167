"""`unshade remove` with `-` for its input or output."""

import os
import pty
import subprocess
import sys

import pytest

from support.media import decode_frames, demux_packets, make_video
from support.processes import start_process
from support.stored_files import FIXTURES

COMMAND = [sys.executable, "-m", "unshade", "remove", "--model", FIXTURES / "onnx/version-2.onnx"]
TIMEOUT_SECONDS = 200


def run_pipe(data, *arguments):
    return subprocess.run([*COMMAND, *arguments], input=data, capture_output=True, timeout=TIMEOUT_SECONDS)


@pytest.mark.parametrize(
    ("name", "suffix"), [("nut", ".nut"), ("matroska", ".mkv"), ("mpegts", ".ts"), ("y4m", ".y4m")]
)
def test_pipe_keeps_every_frame_and_the_audio(tmp_path, name, suffix):
    settings = {"codec": "rawvideo"} if name == "y4m" else {"audio": ["mp2"], "max_b_frames": 0}
    source = make_video(tmp_path / f"in{suffix}", 20, **settings)
    result = run_pipe(source.read_bytes(), "-", "-", "--format", name)
    assert result.returncode == 0, result.stderr
    output = source.with_stem("out")
    output.write_bytes(result.stdout)
    times = [frame.time for frame in decode_frames(output)]
    assert [time - times[0] for time in times] == pytest.approx([index / 25 for index in range(20)], abs=0.001)
    if name != "y4m":
        audio, expected_audio = (demux_packets(path, audio=0) for path in (output, source))
        assert [data for data, _ in audio] == [data for data, _ in expected_audio]
        assert times[0] - audio[0][1] == pytest.approx(decode_frames(source)[0].time - expected_audio[0][1], abs=0.002)


def test_closed_reader_ends_the_run_quietly(tmp_path):
    source = make_video(tmp_path / "in.mp4", 100)
    with start_process(
        *COMMAND, source, "-", "--format", "y4m", stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        assert os.read(child.stdout.fileno(), 9) == b"YUV4MPEG2"
        child.stdout.close()
        assert child.wait(TIMEOUT_SECONDS) == 0
        assert [line for line in child.stderr if not line.startswith("Progress")] == []


@pytest.mark.parametrize(("content", "cause"), [("words", b"is not a NUT"), ("mp4", b"without seeking")])
def test_unreadable_pipe_gets_one_line(tmp_path, content, cause):
    data = b"words\n" * 999
    if content == "mp4":
        data = make_video(tmp_path / "in.mp4", 30, codec="libx264", options={"qp": "0"}).read_bytes()
    result = run_pipe(data, "-", tmp_path / "out.mp4")
    (line,) = result.stderr.splitlines()
    assert cause in line
    assert (result.returncode, (tmp_path / "out.mp4").exists()) == (1, False)


def test_video_is_not_written_to_a_terminal(tmp_path):
    controller, terminal = pty.openpty()
    command = [*COMMAND, make_video(tmp_path / "in.mp4"), "-"]
    result = subprocess.run(command, stdout=terminal, stderr=subprocess.PIPE, timeout=TIMEOUT_SECONDS)
    os.close(controller)
    os.close(terminal)
    assert b"standard output is a terminal" in result.stderr


def test_format_that_needs_seeking_is_rejected(run_failing_cli, tmp_path):
    assert "needs a file" in run_failing_cli("remove", make_video(tmp_path / "in.mp4"), "-", "--format", "mp4")
