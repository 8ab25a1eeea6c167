"""--size, --fps, --region and --exclude."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sessions import make_test_source

from unshade.runtime.live.rate_limit import FrameRateLimiter

from support.media import decode_frames, make_video


@given(st.integers(1, 120), st.integers(1, 120), st.integers(0, 2**16))
def test_limiter_gives_lower_of_two_rates_despite_jitter(source_fps, max_fps, seed):
    jitter = np.random.default_rng(seed).uniform(-0.15, 0.15, 10 * source_fps)
    times = (np.arange(10 * source_fps) + jitter) / source_fps
    frame_count = sum(map(FrameRateLimiter(max_fps).accept_frame, times.tolist()))
    if source_fps <= max_fps:
        assert frame_count == len(times)
    else:
        assert abs(frame_count - 10 * max_fps) <= 1


@pytest.mark.parametrize("is_file", [True, False])
def test_source_is_scaled_and_decimated(run_cli, tmp_path, is_file):
    source = make_video(tmp_path / "in.mp4", 12, rate=15) if is_file else make_test_source(fps=15, frame_count=12)
    run_cli(
        "live", source, "--size", "80x48", "--fps", 5, "--to", tmp_path / "out.mkv", "--report", tmp_path / "r.json"
    )
    report = json.loads((tmp_path / "r.json").read_text())
    frames = decode_frames(tmp_path / "out.mkv")
    assert report["size"] == "80x48"
    assert report["frames_in"] in (4, 5)
    assert [(frame.width, frame.height) for frame in frames] == [(80, 48)] * report["frames_out"]


@pytest.mark.parametrize("options", [["--region", "80,0,80,96"], ["--exclude", "0,0,80,96"]])
def test_pixels_outside_corrected_area_are_unchanged(run_cli, tmp_path, options):
    source = make_video(tmp_path / "in.mp4", 1)
    run_cli("live", source, *options, "--to", f"filesink location={tmp_path}/out.yuv")
    input_luma = decode_frames(source)[0].to_ndarray(format="yuv420p")[:96]
    output_luma = np.fromfile(tmp_path / "out.yuv", np.uint8).reshape(-1, 160)[:96]
    np.testing.assert_array_equal(output_luma[:, :80], input_luma[:, :80])
    assert not np.array_equal(output_luma[:, 80:], input_luma[:, 80:])


def test_region_outside_frame_gives_its_cause(run_cli):
    stderr = run_cli("live", make_test_source(), "--to", "null", "--region", "500,0,10,10", code=1).err
    assert stderr.splitlines() == ["error: --region starts at 500,0, which is outside the 160x96 image"]
