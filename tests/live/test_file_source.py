import subprocess

import av
import numpy as np
import pytest
from PIL import Image

from unshade.benchmarks.live import SlowBackend
from unshade.runtime.live.session import LiveSession
from unshade.runtime.stream import Stream

from support.media import decode_frames, make_shadow_image, make_video, to_rgb


def play_at_strength_zero(run_cli, source, shape=(96, 160, 3)):
    """Return the frames that reach a sink at strength 0, as RGB."""
    raw_path = source.with_name("raw.rgba")
    run_cli("live", source, "--strength", 0, "--to", f"video/x-raw,format=RGBA ! filesink location={raw_path}")
    return np.fromfile(raw_path, np.uint8).reshape(-1, *shape[:2], 4)[..., :3].astype(int)


def test_playlist_with_video_suffix_is_rejected(run_failing_cli, tmp_path):
    segment = make_video(tmp_path / "private.ts")
    playlist = tmp_path / "holiday.mp4"
    playlist.write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{segment.as_uri()}\n#EXT-X-ENDLIST\n")
    assert "holiday.mp4: is not a video" in run_failing_cli("live", playlist, "--to", tmp_path / "out.mkv")


def test_single_image_is_rejected(run_failing_cli, tmp_path):
    Image.fromarray(make_shadow_image()).save(tmp_path / "in.png")
    assert "is a single image" in run_failing_cli("live", tmp_path / "in.png")


def test_truncated_file_raises_after_recording_readable_frames(run_cli, tmp_path):
    source = make_video(tmp_path / "in.mkv", 20, codec="ffv1")
    source.write_bytes(source.read_bytes()[: source.stat().st_size * 6 // 10])
    last_line = run_cli("live", source, "--to", tmp_path / "out.mkv", code=1).err.splitlines()[-1]
    assert last_line.startswith(f"error: {source}: is ")
    assert len(decode_frames(tmp_path / "out.mkv")) >= 10


def test_odd_sized_gif_plays_to_end(run_cli, tmp_path):
    images = [Image.fromarray(make_shadow_image(161, 97, 10 * index)).quantize() for index in range(3)]
    images[0].save(tmp_path / "odd.gif", save_all=True, append_images=images[1:], duration=50)
    frames = play_at_strength_zero(run_cli, tmp_path / "odd.gif", (97, 161))
    assert np.array_equal(frames, [np.asarray(image.convert("RGB")) for image in images])


@pytest.mark.parametrize(
    "settings",
    [
        {"colorspace": 1},
        {"colorspace": 1, "pix_fmt": "yuv422p10le", "color_range": 2},
        {"pix_fmt": "yuvj422p", "codec": "mjpeg"},
        {"pix_fmt": "gray", "codec": "ffv1"},
    ],
)
def test_colour_matrix_and_range_are_preserved(run_cli, tmp_path, settings):
    source = make_video(tmp_path / "in.mkv", 1, **settings)
    assert np.abs(play_at_strength_zero(run_cli, source)[0] - to_rgb(decode_frames(source)[0])).mean() < 2.5


@pytest.mark.parametrize("expected_order", ["top", "bottom"])
def test_field_order_is_preserved(run_cli, tmp_path, expected_order):
    source = tmp_path / "in.mkv"
    caps = f"video/x-raw,format=I420,interlace-mode=interleaved,field-order={expected_order}-field-first"
    pipeline = f"videotestsrc num-buffers=2 ! {caps} ! x264enc ! matroskamux ! filesink location={source}"
    subprocess.run(["gst-launch-1.0", "-q", *pipeline.split()], check=True)
    run_cli("live", source, "--to", f"{caps} ! fakesink", "--to", tmp_path / "out.mkv")
    assert decode_frames(tmp_path / "out.mkv")[0].interlaced_frame


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_display_matrix_is_applied(run_cli, tmp_path, degrees, is_mirrored):
    def set_rotation(output):
        output.streams.video[0].set_display_rotation(degrees, hflip=is_mirrored)

    source = make_video(tmp_path / "in.mp4", 1, prepare=set_rotation)
    expected = np.rot90(make_shadow_image(), degrees // 90)[:, :: -1 if is_mirrored else 1]
    assert np.abs(play_at_strength_zero(run_cli, source, expected.shape)[0] - expected).mean() < 6


@pytest.mark.parametrize("source_format", ["{}", "filesrc location={} ! decodebin"])
def test_recording_file_under_overload_keeps_every_frame_and_timestamp(remover, tmp_path, source_format):
    source = source_format.format(make_video(tmp_path / "in.mp4", 20, rate=100))
    LiveSession(Stream(SlowBackend(remover.backend, min_seconds=0.08)), source, [str(tmp_path / "out.mkv")]).run()
    with av.open(tmp_path / "out.mkv") as container:
        assert [round(100 * frame.time) for frame in container.decode()] == list(range(20))


def test_file_source_waits_for_slow_recording(remover, tmp_path):
    source = make_video(tmp_path / "in.mp4", 30, rate=200)
    sink = f"identity sleep-time=50000 ! jpegenc ! multifilesink location={tmp_path}/%d.jpg"
    LiveSession(remover.stream(), str(source), [sink]).run()
    assert len(list(tmp_path.glob("*.jpg"))) == 30
