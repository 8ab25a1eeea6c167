"""DNxHR, ProRes profiles, MXF, EXR, DPX and encoder options."""

import struct

import av
import numpy as np
import pytest

from unshade.media.encoders import INTERLACED_DNXHD_SETTINGS
from unshade.media.image_formats.ffmpeg_images import encode_image
from unshade.media.image_io import DecodedImage, read_image, read_rgb, write_image

from support.clips import find_beep_times, find_flash_times, make_flat_images, write_clip, write_sync_clip
from support.media import compute_psnr_gain, decode_frames, make_shadow_image, make_video, to_rgb

SIZE = (256, 144)


def read_codec(path):
    with av.open(f"file:{path}") as container:
        context = container.streams.video[0].codec_context
        return context.name, context.profile


@pytest.mark.parametrize(
    ("codec", "preset", "expected"),
    [
        ("dnxhr", None, ("dnxhd", "DNXHR HQ")),
        ("dnxhr", "lb", ("dnxhd", "DNXHR LB")),
        ("dnxhr", "hqx", ("dnxhd", "DNXHR HQX")),
        ("dnxhr", "444", ("dnxhd", "DNXHR 444")),
        ("prores", "proxy", ("prores", "Proxy")),
        ("prores", "422", ("prores", "Standard")),
        ("prores", "4444xq", ("prores", "XQ")),
    ],
)
def test_profile_is_written_and_then_kept(remover, tmp_path, codec, preset, expected):
    source = make_video(tmp_path / "in.mp4", 2, size=SIZE)
    remover.remove_file(source, tmp_path / "first.mxf", codec=codec, preset=preset, strength=0)
    remover.remove_file(tmp_path / "first.mxf", tmp_path / "second.mov")
    assert read_codec(tmp_path / "first.mxf") == read_codec(tmp_path / "second.mov") == expected
    assert compute_psnr_gain(to_rgb(decode_frames(tmp_path / "second.mov")[0])) > 3


def test_intermediate_codec_gives_way_to_the_container_or_an_option(run_cli, tmp_path):
    source = make_video(tmp_path / "in.mov", 2, codec="prores_ks", pix_fmt="yuv422p10le")
    assert "mp4 cannot hold its codec, prores" in run_cli("remove", source, tmp_path / "out.mp4").err
    run_cli("remove", source, tmp_path / "out.mov", "--crf", 20)
    assert read_codec(tmp_path / "out.mp4")[0] == read_codec(tmp_path / "out.mov")[0] == "h264"


def test_batch_keeps_mxf_only_for_an_intermediate_codec(run_cli, tmp_path):
    make_video(tmp_path / "a.mxf", 2, codec="prores_ks", pix_fmt="yuv422p10le")
    make_video(tmp_path / "b.mxf", 2, codec="mpeg2video")
    run_cli("remove", tmp_path / "a.mxf", tmp_path / "b.mxf", tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a.mxf", "b.mp4"]


@pytest.mark.parametrize("settings", [{"audio_delay": 0.5}, {"start": 3, "sample_rate": 44100}])
def test_mxf_keeps_sync_and_the_timecode(remover, tmp_path, settings):
    source = write_sync_clip(tmp_path / "in.mov", metadata={"timecode": "01:00:00:00"}, **settings)
    output = tmp_path / "out.mxf"
    remover.remove_file(source, output, codec="prores", strength=0, start=0.2)
    assert len(decode_frames(output)) == 45
    assert find_flash_times(output) == pytest.approx([0.8])
    assert find_beep_times(output) == pytest.approx([0.8], abs=0.025)
    with av.open(str(output)) as container:
        assert container.metadata["timecode"] == "01:00:00:05"


def test_mxf_repeats_frames_over_a_gap(run_cli, tmp_path):
    source = make_video(tmp_path / "in.mkv", times=[0, 40, 80, 120, 160, 400, 440])
    assert "frames are repeated" in run_cli("remove", source, tmp_path / "out.mxf", "--codec", "prores").err
    assert len(decode_frames(tmp_path / "out.mxf")) == 12


def test_encoder_options_reach_the_encoder(run_cli, tmp_path):
    flags = [f"--encoder-option={text}" for text in ("g=2", "x264-params=ref=5", "b=300k")]
    run_cli("remove", make_video(tmp_path / "in.mp4"), tmp_path / "out.mp4", *flags)
    data = (tmp_path / "out.mp4").read_bytes()
    assert all(text in data for text in (b"keyint=2 ", b"ref=5 ", b"bitrate=300 "))


def write_linear_exr(path, samples):
    pixel_format = "gbrapf32le" if samples.shape[2] == 4 else "gbrpf32le"
    path.write_bytes(encode_image(samples, "exr", pixel_format, {"format": "float"}))
    return path


@pytest.mark.parametrize("alpha", [None, 0.5])
def test_exr_keeps_highlights_and_unchanged_samples_exactly(remover, tmp_path, alpha):
    samples = (make_shadow_image() / np.float32(255)) ** 2.2
    samples[:4, :4] = 40
    samples[-1, -1] = -0.01
    if alpha:
        samples = np.dstack([samples, np.ones(samples.shape[:2], np.float32)]) * np.float32(alpha)
    source = write_linear_exr(tmp_path / "in.exr", samples)
    remover.remove_file(source, tmp_path / "out.exr", exclude=(150, 90, 10, 6))
    result = read_image(tmp_path / "out.exr").info["float_pixels"]
    assert result[:4, :4] == pytest.approx(samples[:4, :4], rel=0.02)
    assert np.array_equal(result[90:, 150:], samples[90:, 150:])
    assert np.array_equal(result[..., 3:], samples[..., 3:])
    assert compute_psnr_gain(read_rgb(tmp_path / "out.exr")) > 0


def test_exr_keeps_its_attributes(remover, tmp_path):
    attributes = {b"owner": (b"string", b"studio"), b"chromaticities": (b"chromaticities", bytes(range(32)))}
    write_image(DecodedImage(make_shadow_image(), {"exr_attributes": attributes}, {}), tmp_path / "in.exr")
    assert np.array_equal(read_rgb(tmp_path / "in.exr"), make_shadow_image())
    remover.remove_file(tmp_path / "in.exr", tmp_path / "out.exr")
    assert read_image(tmp_path / "out.exr").info["exr_attributes"].items() >= attributes.items()


@pytest.mark.parametrize("pixel_format", ["rgb24", "gbrp10be", "gbrp10le", "gbrp12be", "rgb48le"])
def test_dpx_sequence_keeps_its_depth_and_header(remover, tmp_path, pixel_format):
    bits = av.VideoFormat(pixel_format).components[0].bits
    samples = np.random.default_rng(0).integers(0, 2**bits, (24, 32, 3))
    data = bytearray(encode_image(samples, "dpx", pixel_format, {}))
    struct.pack_into("2B", data, 801, 1, 1)  # Printing density.
    (tmp_path / "in7.dpx").write_bytes(data)
    remover.remove_file(tmp_path / "in%d.dpx", tmp_path / "out%d.dpx", strength=0)
    assert (tmp_path / "out7.dpx").read_bytes() == data


@pytest.mark.parametrize("suffix", [".exr", ".dpx"])
def test_video_survives_a_round_trip_through_frames(run_cli, run_failing_cli, tmp_path, suffix):
    run_cli("remove", make_video(tmp_path / "in.mp4", 2), tmp_path / f"%d{suffix}", "--strength", 0)
    run_cli("remove", tmp_path / f"%d{suffix}", tmp_path / "out.mp4")
    assert compute_psnr_gain(to_rgb(decode_frames(tmp_path / "out.mp4")[0])) > 3
    frame_path = tmp_path / f"1{suffix}"
    frame_path.write_bytes(frame_path.read_bytes()[:5000])
    assert "truncated" in run_failing_cli("remove", frame_path, tmp_path / "out.png")


def test_interlaced_dnxhd_stays_interlaced(remover, tmp_path):
    settings = {"options": dict(INTERLACED_DNXHD_SETTINGS), "frame_filter": ("setfield", "tff")}
    source = write_clip(tmp_path / "in.mxf", make_flat_images(90, 1, (1920, 1080)), "dnxhd", "yuv422p", **settings)
    remover.remove_file(source, tmp_path / "out.mxf")
    assert read_codec(tmp_path / "out.mxf") == ("dnxhd", "DNXHD")
    assert decode_frames(tmp_path / "out.mxf")[0].interlaced_frame


def test_mxf_rejects_an_unusual_rate(run_failing_cli, tmp_path):
    source = make_video(tmp_path / "in.mp4", 2, size=SIZE, rate=13)
    assert "standard frame rates" in run_failing_cli("remove", source, tmp_path / "out.mxf")
