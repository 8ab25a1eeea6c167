"""Recordings that roll into segments."""

import json
import subprocess

import pytest
from sessions import LIVE_COMMAND, make_test_source, start_session

from unshade.benchmarks.live import wait_until
from unshade.cli.live_run import parse_disk_budget
from unshade.errors import OutputError
from unshade.runtime.live.session import LiveSession

from support.media import decode_frames, make_video
from support.processes import start_process


def test_segments_keep_every_frame_and_restart_continues_numbering(run_cli, tmp_path):
    source = make_video(tmp_path / "in.mp4", 10, rate=10)
    arguments = ["live", source, "--to", tmp_path / "out" / "seg%03d.mp4", "--segment-seconds", 0.4, "--overwrite"]
    run_cli(*arguments)
    first_run = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    run_cli(*arguments)
    paths = sorted((tmp_path / "out").iterdir())
    assert [path.name for path in paths] == [f"seg{index:03d}.mp4" for index in range(6)]
    assert [len(decode_frames(path)) for path in paths] == [4, 4, 2] * 2
    assert all(path.read_bytes() == content for path, content in first_run.items())


def test_budget_deletes_only_oldest_segments(run_cli, tmp_path):
    other_names = ["out.mkv", "out-7.mkv", "out-000001.mp4", "out-000002.mkv.bak"]
    for name in [*other_names, *(f"out-{index:06d}.mkv" for index in range(4))]:
        (tmp_path / name).write_bytes(bytes(300_000))
    run_cli("live", make_test_source(fps=5, frame_count=3), "--to", tmp_path / "out.mkv", "--disk-budget", "1MB")
    expected_names = [*other_names, "out-000002.mkv", "out-000003.mkv", "out-000004.mkv"]
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(expected_names)


def test_second_run_on_same_segments_fails(remover, tmp_path):
    pattern = str(tmp_path / "%d.mkv")
    with (
        start_session(remover.stream(), make_test_source(fps=2), pattern),
        pytest.raises(OutputError, match="another run"),
    ):
        LiveSession(remover.stream(), make_test_source(), [pattern]).run()


def test_recording_resumes_after_full_disk(tmp_path):
    disk = tmp_path / "disk"
    log_path = tmp_path / "log"
    disk.mkdir()
    script = 'mount -t tmpfs -o size=1m tmpfs "$0" && { head -c 2m /dev/zero >"$0/filler" 2>&-; exec "$@"; }'
    command = [*LIVE_COMMAND, make_test_source(fps=4), "--to", disk / "%d.mkv", "--report", tmp_path / "r.json"]
    with (
        log_path.open("w") as log,
        start_process("unshare", "--map-root-user", "--mount", "sh", "-c", script, disk, *command, stderr=log) as child,
    ):
        wait_until(lambda: "No space left" in log_path.read_text())
        subprocess.run(["rm", f"/proc/{child.pid}/root{disk}/filler"], check=True)
        wait_until(lambda: "is working again" in log_path.read_text())
        child.terminate()
        assert child.wait(30) == 0
    (sink,) = json.loads((tmp_path / "r.json").read_text())["sinks"]
    assert sink["error"] is None
    assert sink["frames_dropped"] > 0


@pytest.mark.parametrize(("text", "expected"), [("2000000", 2_000_000), ("1.5 GB", 1_500_000_000), ("2MiB", 2 << 20)])
def test_disk_budget_has_units(text, expected):
    assert parse_disk_budget(text) == expected
