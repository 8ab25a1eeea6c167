"""Range, depth, alpha, field order, colour tags and shape are kept or converted correctly."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from av.codec.context import Flags
from PIL import Image

from unshade.media.av_frames import convert_to_rgb, get_bit_depth, get_plane_arrays
from unshade.media.frame_format import BOTTOM_FIELD_FIRST, TOP_FIELD_FIRST, describe_frame
from unshade.media.mp4_boxes import pack_box
from unshade.media.spherical import add_sample_entry_boxes
from unshade.media.video_reader import open_video, read_frames

from support.clips import join_files, make_flat_images, make_moving_images, write_clip
from support.media import decode_frames, decode_plane_bytes, make_shadow_image, make_video

HLG = {"colorspace": 9, "color_primaries": 9, "color_trc": 18}


@pytest.fixture
def convert_at_strength_zero(run_cli, tmp_path):
    """Return a function that converts a source without correction, and returns the output's path and the warnings."""

    def run(source, name, *flags):
        messages = run_cli("remove", source, tmp_path / name, "--strength", 0, *flags).err.split("Wrote ")[0]
        return tmp_path / name, messages.replace(str(source), "")

    return run


def read_rgba(path):
    return [convert_to_rgb(frame, "rgba").to_ndarray().astype(int) for frame in read_frames(path)]


def get_codec(path):
    with av.open(str(path)) as container:
        return container.streams.video[0].codec_context.codec.canonical_name


def make_transparent_images(opaque_count=0):
    images = np.full((opaque_count + 2, 64, 96, 4), (90, 120, 150, 255), np.uint8)
    images[opaque_count:, :, :48, 3] = 0
    return images


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("o.mov", "prores"),
        ("o.mkv", "prores"),
        ("o.avi", "ffv1"),
        ("o.mp4", "ffv1"),
        ("o.mp4", "av1"),
        ("o.ts", "hevc"),
    ],
)
@pytest.mark.parametrize("pix_fmt", ["yuvj420p", "gray"])
def test_full_range_keeps_its_levels(convert_at_strength_zero, tmp_path, name, codec, pix_fmt):
    levels = [8, 32, 128, 224, 248]
    frame = av.VideoFrame.from_ndarray(np.tile(np.repeat(np.uint8(levels), 32), (64, 1)), "gray")
    source = write_clip(
        tmp_path / "in.mp4", [frame] * 4 if pix_fmt != "gray" else [frame], pix_fmt=pix_fmt, color_range=2
    )
    output, _ = convert_at_strength_zero(source, name, "--codec", codec)
    assert read_rgba(output)[0][32, 16::32, 1] == pytest.approx(levels, abs=2)


@pytest.mark.parametrize(
    ("source_name", "settings"),
    [
        ("in.webm", {"codec": "libvpx-vp9", "pix_fmt": "yuva420p"}),
        ("in.webm", {"codec": "libvpx", "pix_fmt": "yuva420p", "options": {"auto-alt-ref": "0"}}),
        ("in.mov", {"codec": "prores_ks", "pix_fmt": "yuva444p10le"}),
        ("in.apng", {"codec": "apng", "pix_fmt": "rgba"}),
    ],
)
@pytest.mark.parametrize("name", ["out.webm", "out.mov", "out.mkv", "out.avi"])
def test_transparency_is_kept_even_where_it_starts_late(
    convert_at_strength_zero, tmp_path, source_name, settings, name
):
    output, _ = convert_at_strength_zero(
        write_clip(tmp_path / source_name, make_transparent_images(2), **settings), name
    )
    images = read_rgba(output)
    assert [image[32, 10, 3] for image in images] == pytest.approx([255, 255, 0, 0], abs=2)
    assert images[-1][32, 80] == pytest.approx([90, 120, 150, 255], abs=5)


@pytest.mark.parametrize("arguments", [["out.mp4"], ["out.mp4", "--codec", "vp9"], ["out.mkv", "--codec", "hevc"]])
def test_lost_transparency_is_reported_and_not_claimed(convert_at_strength_zero, tmp_path, arguments):
    source = write_clip(tmp_path / "in.webm", make_transparent_images(), "libvpx-vp9", "yuva420p")
    output, messages = convert_at_strength_zero(source, *arguments)
    assert "no transparency" in messages
    assert b"alpha_mode" not in output.read_bytes().lower()


def test_opaque_odd_gif_reports_its_chroma_and_no_transparency(convert_at_strength_zero, tmp_path):
    _, messages = convert_at_strength_zero(
        write_clip(tmp_path / "in.gif", make_flat_images(99, size=(33, 17)), "gif", "rgb8"), "o.mp4"
    )
    assert "4:4:4" in messages
    assert "transparen" not in messages


@pytest.mark.parametrize(
    ("pix_fmt", "name", "codec", "depth"),
    [
        ("yuv420p10le", "out.webm", "av1", 10),
        ("yuv420p10le", "out.mp4", "h264", 10),
        ("yuv420p12le", "out.mp4", "hevc", 12),
        ("yuv420p16le", "out.mkv", "ffv1", 16),
    ],
)
def test_default_codec_keeps_the_depth(convert_at_strength_zero, tmp_path, pix_fmt, name, codec, depth):
    output, _ = convert_at_strength_zero(make_video(tmp_path / "in.mkv", 2, codec="ffv1", pix_fmt=pix_fmt, **HLG), name)
    frame = decode_frames(output)[0]
    assert get_codec(output) == codec
    assert get_bit_depth(frame.format) == depth
    assert {tag: getattr(frame, tag) for tag in HLG} == HLG


def test_requested_codec_that_loses_depth_names_an_alternative(convert_at_strength_zero, tmp_path):
    source = make_video(tmp_path / "in.mkv", 2, codec="ffv1", pix_fmt="yuv420p10le", **HLG)
    assert "10 bits are reduced to 8; --codec av1" in convert_at_strength_zero(source, "out.webm", "--codec", "vp9")[1]


@pytest.mark.parametrize(("name", "codec"), [("out.ts", "vp9"), ("out.ts", "prores"), ("out.mov", "av1")])
def test_codec_that_the_container_cannot_hold_is_rejected(run_failing_cli, tmp_path, name, codec):
    line = run_failing_cli("remove", make_video(tmp_path / "in.mp4", 1), tmp_path / name, "--codec", codec)
    assert f"does not support {codec}; it holds h264" in line


@pytest.mark.parametrize(("field", "expected"), [("bff", BOTTOM_FIELD_FIRST), ("tff", TOP_FIELD_FIRST)])
@pytest.mark.parametrize("arguments", [["o.mp4"], ["o.mp4", "--compare"], ["o.mov", "--codec", "prores"]])
def test_field_order_is_kept(convert_at_strength_zero, tmp_path, field, expected, arguments):
    source = write_clip(
        tmp_path / "in.ts",
        make_moving_images(4),
        "mpeg2video",
        frame_filter=("setfield", field),
        flags=Flags.interlaced_dct,
    )
    with open_video(convert_at_strength_zero(source, *arguments)[0]) as reader:
        assert reader.stream.codec_context.field_order == expected
        assert [describe_frame(frame, reader).field_order for frame in reader] == [expected] * 4


def test_dv_stays_bottom_field_first(convert_at_strength_zero, tmp_path):
    images = make_flat_images(99, 2, (720, 576))
    source = write_clip(tmp_path / "in.avi", images, "dvvideo", frame_filter=("setfield", "bff"))
    with av.open(str(convert_at_strength_zero(source, "out.mp4")[0])) as container:
        assert container.streams.video[0].codec_context.field_order == BOTTOM_FIELD_FIRST


@pytest.mark.parametrize("location", [2, 3], ids=["center", "topleft"])
def test_chroma_location_is_kept(convert_at_strength_zero, tmp_path, location):
    output, _ = convert_at_strength_zero(make_video(tmp_path / "in.mp4", 2, chroma_sample_location=location), "out.mp4")
    assert decode_frames(output)[0].chroma_location == location


def test_untagged_video_keeps_its_colours_at_twice_the_width(convert_at_strength_zero, tmp_path):
    source = write_clip(tmp_path / "in.mp4", make_flat_images((200, 40, 40), 1, (640, 32)))
    assert read_rgba(convert_at_strength_zero(source, "out.mp4", "--compare")[0])[0][9, 9, :3] == pytest.approx(
        [200, 40, 40], abs=3
    )


def join_streams(directory, *parts):
    paths = [write_clip(directory / f"{index}.h264", **part) for index, part in enumerate(parts)]
    return join_files(directory / "in.h264", *paths)


def test_size_change_keeps_the_largest_size_and_every_aspect_ratio(run_cli, tmp_path):
    parts = [{"images": make_flat_images(200, size=size)} for size in ((48, 32), (192, 128), (64, 128))]
    result = run_cli("remove", join_streams(tmp_path, *parts), tmp_path / "out.mp4", "--strength", 0)
    images = read_rgba(tmp_path / "out.mp4")
    assert {image.shape[:2] for image in images} == {(128, 192)}
    assert [np.count_nonzero(image[64, :, 0] > 100) for image in images] == [192] * 6 + [64] * 3
    assert result.err.count("change size") == 1
    assert ": 9 frames" in result.err


def test_anamorphic_part_fills_a_frame_of_the_same_shape(convert_at_strength_zero, tmp_path):
    anamorphic = {"images": make_flat_images(200, size=(64, 64)), "sample_aspect_ratio": Fraction(2)}
    square = {"images": make_flat_images(200, size=(128, 64)), "sample_aspect_ratio": Fraction(1)}
    output, _ = convert_at_strength_zero(join_streams(tmp_path, anamorphic, square), "out.mp4")
    images = read_rgba(output)
    assert [image.shape[:2] for image in images] == [(64, 128)] * 6
    assert np.min(images) > 190


def test_later_part_keeps_its_depth_and_chroma(convert_at_strength_zero, tmp_path):
    images = make_flat_images(99)
    source = join_streams(tmp_path, {"images": images}, {"images": images, "pix_fmt": "yuv444p10le"})
    assert [frame.format.name for frame in decode_frames(convert_at_strength_zero(source, "out.mp4")[0])] == [
        "yuv444p10le"
    ] * 6


@pytest.mark.parametrize("second", [{"pix_fmt": "yuvj420p", "colorspace": 6}, {"colorspace": 1}])
@pytest.mark.parametrize("order", [1, -1])
def test_range_or_matrix_change_keeps_the_colours(convert_at_strength_zero, tmp_path, second, order):
    images = make_flat_images((48, 40, 160))
    source = join_streams(tmp_path, *[{"images": images, "colorspace": 6}, {"images": images, **second}][::order])
    output, _ = convert_at_strength_zero(source, "out.mkv", "--crf", 0)  # Lossless, to measure only the conversion.
    assert np.abs(np.subtract(read_rgba(output), read_rgba(source))).max() <= 3


def test_clean_aperture_is_applied(convert_at_strength_zero, tmp_path):
    source = make_video(tmp_path / "in.mov", 2)
    expected = get_plane_arrays(decode_frames(source)[0])[0][12:84, 16:144].copy()
    add_sample_entry_boxes(source, pack_box(b"clap", struct.pack(">8I", 128, 1, 72, 1, 0, 1, 0, 1)))
    frame = decode_frames(convert_at_strength_zero(source, "out.mp4", "--crf", 0)[0])[0]
    assert np.array_equal(get_plane_arrays(frame)[0], expected)


@pytest.mark.parametrize("arguments", [["out.mp4"], ["out.mov", "--codec", "prores"], ["out.mkv"]])
def test_spherical_and_stereo_tags_are_kept_or_reported(convert_at_strength_zero, tmp_path, arguments):
    def read_tags(path):
        with open_video(path) as reader:
            return [reader.decoder.side_data.get(name, b"") for name in ("spherical", "stereo_3d")]

    source = make_video(tmp_path / "in.mp4", 2, audio=["aac"])
    pose = pack_box(b"prhd", struct.pack(">4i", 0, 90 << 16, -5 << 16, 0))
    projection = pack_box(b"proj", pose + pack_box(b"equi", struct.pack(">5I", 0, 1, 2, 3, 4)))
    sphere = pack_box(b"sv3d", pack_box(b"svhd", bytes(5)) + projection)
    add_sample_entry_boxes(source, pack_box(b"st3d", b"\0\0\0\0\1") + sphere)
    output, messages = convert_at_strength_zero(source, *arguments)
    mapping, stereo = read_tags(source)
    assert mapping
    assert read_tags(output) == [b"" if output.suffix == ".mkv" else mapping, stereo]
    assert ("spherical" in messages) == (output.suffix == ".mkv")
    assert len(decode_frames(output)) == 2


@pytest.mark.parametrize(("profile", "exit_code", "expected"), [(8, 0, "is dropped"), (5, 1, "profile 5")])
def test_dolby_vision_is_reported_and_profile_5_rejected(run_cli, tmp_path, profile, exit_code, expected):
    source = make_video(tmp_path / "in.mp4", 2)
    add_sample_entry_boxes(source, pack_box(b"dvvC", bytes([1, 0, profile << 1, 0x0D, 0x10]) + bytes(19)))
    assert expected in run_cli("remove", source, tmp_path / "out.mp4", code=exit_code).err


@pytest.mark.parametrize("suffix", [".webp", ".png", ".gif", ".avif"])
def test_animated_image_becomes_a_video_with_its_timing(convert_at_strength_zero, tmp_path, suffix):
    first, *rest = (Image.new("RGB", (32, 32), (level, 90, 30)) for level in (40, 120, 200))
    first.save(tmp_path / f"in{suffix}", save_all=True, append_images=rest, duration=[100, 300, 100])
    output, messages = convert_at_strength_zero(tmp_path / f"in{suffix}", "out.mp4")
    assert [frame.time for frame in decode_frames(output)] == pytest.approx([0, 0.1, 0.4])
    assert [image[9, 9, 0] for image in read_rgba(output)] == pytest.approx([40, 120, 200], abs=4)
    assert "not copied" not in messages


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_matte_has_no_metadata_or_other_track(run_cli, tmp_path, suffix):
    def add_tags(output):
        output.metadata.update(location="+48.8584+002.2945/", title="Secret")
        output.streams.video[0].metadata["title"] = "Secret"
        chapter = {"id": 1, "start": 0, "end": 50, "time_base": Fraction(1, 1000), "metadata": {"title": "Secret"}}
        output.set_chapters([chapter])
        output.add_attachment("notes.txt", "text/plain", b"Secret")

    source = make_video(tmp_path / "in.mkv", 2, audio=["aac"], prepare=add_tags, pix_fmt="yuv420p10le", **HLG)
    run_cli("remove", source, output := tmp_path / f"out{suffix}", "--matte")
    assert b"Secret" not in output.read_bytes()
    with av.open(str(output)) as container:
        assert len(container.streams) == 1
        assert not any("location" in key.lower() for key in container.metadata)
    assert decode_frames(output)[0].color_trc == 1


def encode_pq(image):
    luminance = ((image / 255) ** 2.4 * 203 / 10000) ** 0.1593017578125
    signal = ((0.8359375 + 18.8515625 * luminance) / (1 + 18.6875 * luminance)) ** 78.84375
    return (signal * 65535).round().astype(np.uint16)


@pytest.mark.parametrize("pix_fmt", ["yuv420p10le", "gbrp12le"])
def test_pq_is_corrected_as_the_same_scene_in_sdr_is(run_cli, remover, tmp_path, pix_fmt):
    frame = av.VideoFrame.from_ndarray(encode_pq(make_shadow_image()), "rgb48le")
    source = write_clip(tmp_path / "in.mkv", [frame], "ffv1", pix_fmt, color_trc=16)
    run_cli("remove", source, tmp_path / "out.mkv", "--codec", "ffv1")
    actual = convert_to_rgb(decode_frames(tmp_path / "out.mkv")[0], "rgb48le").to_ndarray()
    expected = encode_pq(remover.stream(is_single_image=True).process(make_shadow_image()))
    assert np.abs(actual / 257 - expected / 257).mean() < 1
    run_cli("remove", source, tmp_path / "matte.mp4", "--matte")
    matte = read_rgba(tmp_path / "matte.mp4")[0][..., :3]
    assert np.percentile(matte, [10, 99]) == pytest.approx([0, 255], abs=10)
    assert np.ptp(matte, axis=2).max() <= 2


@pytest.mark.parametrize("size", [(32, 32), (33, 17)])
def test_pq_at_strength_zero_keeps_every_sample(convert_at_strength_zero, tmp_path, size):
    frame = av.VideoFrame(*size, "yuv420p10le")
    for plane in get_plane_arrays(frame):
        plane[:] = np.random.default_rng(0).integers(0, 1024, plane.shape)
    source = write_clip(tmp_path / "in.mkv", [frame], "ffv1", "yuv420p10le", color_trc=16)
    assert decode_plane_bytes(convert_at_strength_zero(source, "out.mkv", "--codec", "ffv1")[0]) == decode_plane_bytes(
        source
    )
