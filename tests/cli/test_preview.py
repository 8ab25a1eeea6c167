"""`unshade preview`, and the frames that it samples."""

import numpy as np
import pytest

from unshade.media import video_decoder
from unshade.media.frame_sampler import sample_frames
from unshade.media.image_io import read_rgb
from unshade.media.video_reader import open_video
from unshade.media.video_source import Trim
from unshade.runtime.files.preview import CAPTION_HEIGHT

from support.clips import make_flat_images, write_clip
from support.image_files import save_image
from support.media import compute_psnr_gain, make_shadow_image, make_video


def write_ramp(path, **settings):
    """Write eight seconds whose brightness is the frame's index."""
    return write_clip(path, [make_flat_images(index, 1)[0] for index in range(200)], **settings)


@pytest.mark.parametrize("gop_size", [10, 250])
@pytest.mark.parametrize("name", ["in.mp4", "in.mkv", "in.ts", "in.avi", "in.h264"])
def test_samples_are_spread_and_labelled_with_their_times(tmp_path, name, gop_size):
    with open_video(write_ramp(tmp_path / name, gop_size=gop_size, max_b_frames=0)) as reader:
        samples = [(seconds, frame.to_ndarray(format="rgb24").mean()) for seconds, frame in sample_frames(reader, 4)]
    assert len(samples) == 4
    assert samples[0][0] < 2
    assert samples[-1][0] >= 5.9
    assert [25 * seconds for seconds, _ in samples] == pytest.approx([level for _, level in samples], abs=3)


def test_only_keyframes_are_decoded_where_they_are_near(tmp_path, monkeypatch):
    packets = []
    decode_packet = video_decoder.VideoDecoder.decode_packet
    with open_video(write_ramp(tmp_path / "in.mp4", gop_size=10), Trim(2, 4), threads=1) as reader:
        monkeypatch.setattr(
            reader.decoder, "decode_packet", lambda packet: packets.append(0) or decode_packet(reader.decoder, packet)
        )
        times = [seconds for seconds, _ in sample_frames(reader, 4)]
    assert [int(seconds) for seconds in times] == [2, 3, 4, 5]
    assert len(packets) <= 12


@pytest.mark.parametrize("name", ["in.mp4", "in.png", "%d.png"])
def test_sheet_shows_before_and_after(run_cli, tmp_path, name):
    if name == "in.mp4":
        make_video(tmp_path / name, 1, rotation=90)
    else:
        save_image(tmp_path / name.replace("%d", "1"))
    assert "1 frame" in run_cli("preview", tmp_path / name, tmp_path / "sheet.png").err
    before, after = np.hsplit(read_rgb(tmp_path / "sheet.png")[CAPTION_HEIGHT:], 2)
    assert np.abs(before.astype(int) - make_shadow_image()).mean() < 6
    assert compute_psnr_gain(after) > 3


@pytest.mark.parametrize(
    ("name", "flags", "cause"),
    [
        ("sheet.mp4", [], "a preview is an image"),
        ("sheet.jpg", ["--frames", 0], "--frames must be from 1 to 48"),
        ("sheet.jpg", ["--start", "1:00"], "ends at 0.24 s"),
        ("older.jpg", [], "already exists"),
    ],
)
def test_invalid_argument_is_rejected(run_failing_cli, tmp_path, name, flags, cause):
    (tmp_path / "older.jpg").write_bytes(b"older")
    assert cause in run_failing_cli("preview", make_video(tmp_path / "in.mp4"), tmp_path / name, *flags)
