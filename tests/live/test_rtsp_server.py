"""The RTSP server sink, with FFmpeg as its client."""

import json
import subprocess

import av
import numpy as np
import pytest
from encoders import NV12_ENCODER, SLICED_ENCODER
from sessions import LIVE_COMMAND, make_test_source, receive_frames, start_camera, start_session

from unshade.evaluation.metrics import compute_psnr

from support.media import compute_psnr_gain, decode_frames, make_video, to_rgb
from support.processes import LOOPBACK_ONLY


def test_server_sends_processed_frames_to_successive_clients_on_loopback(remover, tmp_path):
    static_source = f"filesrc location={make_video(tmp_path / 'in.mp4', 1)} ! decodebin ! imagefreeze"
    with start_session(remover.stream(), static_source, "rtsp://:0/live") as session:
        url = session.sinks[0].name
        assert url.startswith("rtsp://127.0.0.1:")
        for _ in range(2):
            assert compute_psnr_gain(to_rgb(receive_frames(url)[-1])) > 6


def test_client_does_not_change_recording_timestamps(remover, tmp_path):
    with start_session(
        remover.stream(), make_test_source(fps=10), "rtsp://:0/live", str(tmp_path / "out.mkv")
    ) as session:
        receive_frames(session.sinks[0].name)
    frames = decode_frames(tmp_path / "out.mkv")
    assert len(frames) == session.build_report()["frames_out"]
    assert np.diff([frame.time for frame in frames]).min() > 0.05


def test_server_with_password_rejects_anonymous_client(remover, log_messages):
    with start_session(remover.stream(), make_test_source(), "rtsp://viewer:letmein@127.0.0.1:0/live") as session:
        url = session.sinks[0].name
        with pytest.raises(av.HTTPUnauthorizedError):
            receive_frames(url)
        assert len(receive_frames(url.replace("//", "//viewer:letmein@"))) == 5
        assert "letmein" not in json.dumps([session.build_report(), log_messages])


def test_port_in_use_is_reported(run_failing_cli):
    with start_camera() as camera:
        assert "cannot listen" in run_failing_cli(
            "live", make_test_source(), "--to", f"rtsp://127.0.0.1:{camera.port}/live"
        )


@pytest.mark.parametrize("encoder", [SLICED_ENCODER, NV12_ENCODER])
def test_ffmpeg_client_decodes_served_pixels(remover, monkeypatch, encoder):
    monkeypatch.setattr("unshade.runtime.live.sinks.rtsp_server.find_encoder", lambda: encoder)
    source = make_test_source(size=(320, 256), pattern="smpte100")  # x264 needs 64 rows for each slice.
    raw_frame = subprocess.check_output(["gst-launch-1.0", "-q", *source.replace("=-1", "=1").split(), "!", "fdsink"])
    expected = np.frombuffer(raw_frame, np.uint8).reshape(-1, 320)
    with start_session(remover.stream(strength=0), source, "rtsp://:0/live") as session:
        frames = receive_frames(session.sinks[0].name, frame_count=35)  # It spans two key frames.
    assert len(frames) == 35
    frame_intervals = np.diff([30 * frame.time for frame in frames[1:]])  # FFmpeg gives the first frame no time.
    assert np.allclose(frame_intervals, frame_intervals.round(), atol=0.01)
    assert not any(frame.is_corrupt for frame in frames)
    assert min(compute_psnr(frame.to_ndarray(format="yuv420p"), expected) for frame in frames) > 35


def test_server_password_is_read_from_environment(remover, monkeypatch):
    monkeypatch.setenv("UNSHADE_SERVER_PASSWORD", "letmein")
    with start_session(remover.stream(), make_test_source(), "rtsp://:0/live") as session:
        url = session.sinks[0].name
        with pytest.raises(av.HTTPUnauthorizedError):
            receive_frames(url)
        assert len(receive_frames(url.replace("//", "//viewer:letmein@"))) == 5


@pytest.mark.parametrize(
    ("options", "expected_code"), [([], 1), (["--allow-anonymous"], 0), (["--server-password-file", "/dev/stdin"], 0)]
)
def test_non_loopback_server_requires_password_or_flag(options, expected_code):
    command = [*LIVE_COMMAND, make_test_source(frame_count=2), "--to", "rtsp://0.0.0.0:0", *options]
    result = subprocess.run([*LOOPBACK_ONLY, *command], input="letmein", capture_output=True, text=True, timeout=100)
    assert result.returncode == expected_code, result.stderr
    assert ("--allow-anonymous" in result.stderr) == bool(expected_code)
