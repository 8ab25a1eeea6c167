"""A session's frame flow, timestamps and shutdown."""

import json
import signal

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sessions import LIVE_COMMAND, make_test_source, start_session

from unshade.benchmarks.live import SlowBackend, wait_for_frames, wait_until
from unshade.runtime.live.gst import Gst
from unshade.runtime.live.session import LiveSession
from unshade.runtime.live.timestamps import TimestampMapper
from unshade.runtime.stream import Stream

from support.media import compute_psnr_gain, decode_frames, make_video, to_rgb
from support.processes import start_process


@pytest.mark.parametrize(("name", "rotation"), [("out.mkv", 0), ("a ! b.mp4", 90), ("-100%.ts", 0), ("影.mov", 0)])
def test_file_plays_at_its_frame_rate_to_several_sinks(run_cli, tmp_path, name, rotation):
    source = make_video(tmp_path / 'in " ! fakesink.mp4', 8, rate=10, rotation=rotation)
    raw_path = tmp_path / "raw.rgb"
    recording_path = tmp_path / "new" / name
    sinks = ["--to", recording_path, "--to", "null", "--to", f"video/x-raw,format=RGB ! filesink location={raw_path}"]
    stderr = run_cli("live", source, *sinks, "--report", tmp_path / "r.json", "--target-fps", 1000).err
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["frames_in"] == report["frames_out"] + report["frames_dropped"] == 8
    assert report["seconds"] > 0.6
    assert report["target_fps"] == 1000
    assert report["meets_target"] is False
    assert {"wait", "shrink", "network", "apply", "hand_over"} <= set(report["stages_ms"])
    assert f"encoding with {report['sinks'][0]['encoder']}" in stderr
    frames = decode_frames(recording_path)
    assert len(frames) == report["frames_out"]
    assert compute_psnr_gain(to_rgb(frames[-1]), 7) > 6
    assert compute_psnr_gain(np.fromfile(raw_path, np.uint8).reshape(-1, 96, 160, 3)[-1], 7) > 6


def test_overload_drops_stale_frames_and_counts_them(remover):
    backlogs = []

    class BacklogRecorder(SlowBackend):
        def run(self, image, mask=None):
            queue = session.queue
            backlogs.append(queue.input_count - queue.dropped_count - queue.output_count)
            return super().run(image, mask)

    stream = Stream(BacklogRecorder(remover.backend, min_seconds=2 / 30))
    session = LiveSession(stream, make_test_source(fps=30, frame_count=45), ["null"])
    session.run()
    report = session.build_report()
    assert report["frames_in"] == report["frames_out"] + report["frames_dropped"] == 45
    assert report["frames_dropped"] >= 20
    assert max(backlogs) <= 2


@pytest.mark.parametrize("suffix", [".mkv", ".mp4"])
def test_session_handles_change_of_size_rate_and_format(remover, log_messages, tmp_path, suffix):
    small_source = make_test_source(fps=10, frame_count=5, is_live=False)
    large_source = make_test_source(fps=15, frame_count=6, size=(1280, 720), pixel_format="NV12", is_live=False)
    source = f"{small_source} ! joined. {large_source} ! joined. concat name=joined"
    session = LiveSession(remover.stream(), source, [str(tmp_path / f"out{suffix}")])
    session.run()
    frames = decode_frames(tmp_path / f"out{suffix}")
    report = session.build_report()
    assert report["size"] == "1280x720"
    assert report["frames_in"] == 11
    assert any("changed from 160x96 to 1280x720" in message for message in log_messages)
    assert len(frames) == report["frames_out"]
    assert {(frame.width, frame.height) for frame in frames} == {(160, 96)}


def test_sessions_on_one_model_are_independent(remover):
    with (
        start_session(remover.stream(), make_test_source(fps=10)) as landscape_session,
        start_session(remover.stream(), make_test_source(fps=10, size=(96, 160))) as portrait_session,
    ):
        portrait_session.stop()
        wait_for_frames(landscape_session, 4)
    assert landscape_session.build_report()["size"] == "160x96"
    assert portrait_session.build_report()["size"] == "96x160"
    assert landscape_session.queue.input_count > portrait_session.queue.input_count


@pytest.mark.parametrize(
    ("signal_number", "suffix"),
    [
        (signal.SIGINT, ".mp4"),
        (signal.SIGTERM, ".mkv"),
        (signal.SIGHUP, ".mp4"),
        *((signal.SIGKILL, suffix) for suffix in (".mp4", ".mkv", ".mov", ".ts")),
    ],
)
def test_recording_is_playable_after_signal(tmp_path, signal_number, suffix):
    recording_path = tmp_path / f"out{suffix}"
    report_path = tmp_path / "r.json"
    command = [*LIVE_COMMAND, make_test_source(pattern="snow"), "--to", recording_path, "--report", report_path]
    with start_process("env", "--default-signal=HUP", *command) as child:
        wait_until(lambda: recording_path.exists() and recording_path.stat().st_size > 400_000)
        child.send_signal(signal_number)
        exit_code = child.wait(30)
    if signal_number == signal.SIGKILL:
        with av.open(str(recording_path)) as container:
            packets = [packet for packet in container.demux() if packet.size][:-1]  # The last may be truncated.
            assert sum(len(packet.decode()) for packet in packets) >= 10
    else:
        assert exit_code == 0
        assert len(decode_frames(recording_path)) == json.loads(report_path.read_text())["frames_out"]


@given(st.lists(st.tuples(st.integers(0, 10**11) | st.just(Gst.CLOCK_TIME_NONE), st.floats(0, 3)), min_size=2))
def test_timestamps_increase_and_track_arrival_times(frames):
    source_timestamps, intervals = zip(*frames, strict=True)
    arrival_times = np.cumsum(intervals)
    timestamps = list(map(TimestampMapper().map_timestamp, source_timestamps, arrival_times.tolist()))
    assert timestamps[0] == 0
    assert np.all(np.diff(timestamps) > 0)
    assert np.abs(np.array(timestamps) / 1e9 - (arrival_times - arrival_times[0])).max() < 1.1
