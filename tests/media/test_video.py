"""`unshade remove` on ordinary videos: containers, codecs, views, trimming and the report."""

import json
from contextlib import nullcontext
from fractions import Fraction

import av
import numpy as np
import pytest

from unshade.evaluation.metrics import compute_psnr
from unshade.media.video_reader import open_container, open_video

from support.media import (
    compute_psnr_gain,
    decode_frames,
    decode_plane_bytes,
    demux_packets,
    make_shadow_image,
    make_target_image,
    make_video,
    to_rgb,
)


def get_frame_times(path):
    return [frame.time for frame in decode_frames(path)]


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".webm", ".avi", ".ts"])
def test_each_container_gets_corrected_frames_and_audio(run_cli, tmp_path, suffix):
    source = make_video(tmp_path / "in.mp4", 12, audio=["aac"])
    output = tmp_path / f"out{suffix}"
    messages = run_cli("remove", source, output).err
    frames = decode_frames(output)
    assert len(frames) == 12
    assert min(compute_psnr_gain(to_rgb(frame), index) for index, frame in enumerate(frames)) > 6
    with av.open(str(output)) as container:
        assert sum(audio_frame.samples for audio_frame in container.decode(audio=0)) == pytest.approx(
            0.48 * 48000, abs=3000
        )
    assert ("converted from aac to opus" in messages) == (suffix == ".webm")


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize(
    "timing",
    [
        {"rate": Fraction(24000, 1001), "frames": 9},
        {"times": [0, 40, 50, 200, 233, 900, 940]},
        {"times": [1500, 1540, 1580, 1620]},
        {"frames": 1},
    ],
)
def test_timestamps_and_audio_packets_are_kept(run_cli, tmp_path, suffix, timing):
    source = make_video(tmp_path / f"in{suffix}", audio=["aac", "ac3"], **timing)
    output = tmp_path / f"out{suffix}"
    run_cli("remove", source, output)
    assert get_frame_times(output) == get_frame_times(source)
    for track in (0, 1):
        assert demux_packets(output, audio=track) == demux_packets(source, audio=track)
    if "times" not in timing:
        input_frame = decode_frames(source)[-1]
        output_frame = decode_frames(output)[-1]
        assert output_frame.duration * output_frame.time_base == input_frame.duration * input_frame.time_base


@pytest.mark.parametrize(("name", "codec"), [("in.avi", "libx264"), ("in.avi", "mpeg4"), ("in.h264", "libx264")])
def test_missing_timestamps_become_a_constant_rate(run_cli, tmp_path, name, codec):
    run_cli("remove", make_video(tmp_path / name, 12, codec=codec, max_b_frames=2), tmp_path / "out.mp4")
    assert get_frame_times(tmp_path / "out.mp4") == pytest.approx(np.arange(12) / 25)


FORMATS = [
    {"pix_fmt": "yuv420p", "colorspace": 1, "color_range": 1, "color_primaries": 1, "color_trc": 1},
    {"pix_fmt": "yuv420p", "colorspace": 6, "color_range": 2},
    {"pix_fmt": "yuv420p10le", "colorspace": 9, "color_range": 1, "color_primaries": 9, "color_trc": 18},
    {"pix_fmt": "yuv422p"},
    {"pix_fmt": "yuv444p", "size": (161, 97)},
    {"pix_fmt": "yuv420p", "size": (161, 97)},
    {"pix_fmt": "yuva444p"},
    {"pix_fmt": "gray"},
    {"pix_fmt": "bgr0"},
]


@pytest.mark.parametrize("video_settings", FORMATS, ids=lambda video_settings: video_settings["pix_fmt"])
def test_strength_zero_with_a_lossless_codec_changes_no_sample(run_cli, tmp_path, video_settings):
    source = make_video(tmp_path / "in.mkv", 3, codec="ffv1", **video_settings)
    output = tmp_path / "out.mkv"
    run_cli("remove", source, output, "--strength", 0, "--codec", "ffv1")
    assert decode_plane_bytes(output) == decode_plane_bytes(source)


@pytest.mark.parametrize("video_settings", FORMATS, ids=lambda video_settings: video_settings["pix_fmt"])
def test_depth_size_and_colour_tags_are_kept(run_cli, tmp_path, video_settings):
    source = make_video(tmp_path / "in.mkv", 2, codec="ffv1", **video_settings)
    output = tmp_path / "out.mp4"
    run_cli("remove", source, output)
    input_frame = decode_frames(source)[0]
    output_frame = decode_frames(output)[0]
    assert output_frame.width == input_frame.width
    assert output_frame.height == input_frame.height
    assert output_frame.format.components[0].bits == input_frame.format.components[0].bits
    for tag in {"colorspace", "color_range", "color_primaries", "color_trc"} & set(video_settings):
        assert getattr(output_frame, tag) == video_settings[tag]
    if video_settings["pix_fmt"] == "gray":
        assert compute_psnr(to_rgb(output_frame)[..., 0], make_target_image() @ [0.299, 0.587, 0.114]) > 25
    else:
        assert compute_psnr_gain(to_rgb(output_frame)) > 6


@pytest.mark.parametrize(
    ("pix_fmt", "codec"),
    [("yuv420p", "h264"), ("yuv420p10le", "h264"), ("bgr0", "h264"), ("yuv420p", "hevc"), ("yuv420p", "vp9")],
)
def test_crf_zero_is_lossless(run_cli, tmp_path, pix_fmt, codec):
    source = make_video(tmp_path / "in.mkv", 2, codec="ffv1", pix_fmt=pix_fmt)
    output = tmp_path / "out.mkv"
    run_cli("remove", source, output, "--strength", 0, "--crf", 0, "--codec", codec)
    assert decode_plane_bytes(output) == decode_plane_bytes(source)


@pytest.mark.parametrize("codec", ["hevc", "av1", "prores"])
def test_requested_codec_is_used(run_cli, tmp_path, codec):
    output = tmp_path / ("out.mp4" if codec == "av1" else "out.mov")
    assert len(run_cli("remove", make_video(tmp_path / "in.mp4", 2), output, "--codec", codec).err.splitlines()) == 3
    with av.open(str(output)) as container:
        assert container.streams.video[0].codec_context.codec.canonical_name == codec
    assert compute_psnr_gain(to_rgb(decode_frames(output)[0])) > 6


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_rotated_video_keeps_its_rotation_and_compares_left_to_right(run_cli, tmp_path, rotation):
    source = make_video(tmp_path / "in.mp4", 2, rotation=rotation, sample_aspect_ratio=Fraction(4, 3))
    run_cli("remove", source, tmp_path / "out.mp4", "--compare")
    left, right = np.hsplit(to_rgb(decode_frames(tmp_path / "out.mp4")[0]), 2)
    assert compute_psnr(left, make_shadow_image()) > 28
    assert compute_psnr_gain(right) > 6
    with av.open(str(tmp_path / "out.mp4")) as container:
        assert container.streams.video[0].sample_aspect_ratio == Fraction(4, 3)


def test_matte_is_white_in_shadow_and_black_elsewhere(run_cli, tmp_path):
    run_cli("remove", make_video(tmp_path / "in.mp4", 2), tmp_path / "out.mp4", "--matte")
    matte = to_rgb(decode_frames(tmp_path / "out.mp4")[0])
    attenuation = (make_shadow_image() / make_target_image()).mean(2)
    assert np.median(matte[attenuation < 0.6]) > 230
    assert np.median(matte[attenuation > 0.99]) < 15
    assert np.ptp(matte, axis=2).max() <= 2


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
@pytest.mark.parametrize("start", [0.4, 6.2])
def test_start_and_duration_trim_video_and_audio_equally(run_cli, tmp_path, suffix, start):
    source = make_video(tmp_path / f"in{suffix}", 72, rate=10, audio=["aac"], gop_size=7)
    run_cli(
        "remove", source, tmp_path / "out.mkv", "--start", start, "--duration", 0.5, "--strength", 0, "--codec", "ffv1"
    )
    first_index = round(start * 10)
    assert decode_plane_bytes(tmp_path / "out.mkv") == decode_plane_bytes(source)[first_index : first_index + 5]
    assert get_frame_times(tmp_path / "out.mkv") == pytest.approx(np.arange(5) / 10)
    origin = get_frame_times(source)[first_index]
    packets = demux_packets(tmp_path / "out.mkv", audio=0)
    expected = [time - origin for _, time in demux_packets(source, audio=0) if 0 <= time - origin < 0.4995]
    assert [time for _, time in packets] == pytest.approx(expected, abs=0.002)


def test_pcm_is_copied_to_mov_and_converted_for_mp4(run_cli, tmp_path):
    source = make_video(tmp_path / "in.mov", audio=["pcm_s24le"])
    assert "converted from pcm_s24le to aac" in run_cli("remove", source, tmp_path / "out.mp4").err
    run_cli("remove", source, tmp_path / "out.mov")
    assert demux_packets(tmp_path / "out.mov", audio=0) == demux_packets(source, audio=0)


@pytest.mark.parametrize("codec", ["h264", "vp9", "ffv1"])
def test_full_range_jpeg_video_keeps_its_levels(run_cli, tmp_path, codec):
    source = make_video(tmp_path / "in.avi", 2, codec="mjpeg", pix_fmt="yuvj422p")
    run_cli("remove", source, tmp_path / "out.mkv", "--strength", 0, "--codec", codec)
    input_frame = to_rgb(decode_frames(source)[0])
    output_frame = to_rgb(decode_frames(tmp_path / "out.mkv")[0])
    assert np.percentile(output_frame, [5, 95]) == pytest.approx(np.percentile(input_frame, [5, 95]), abs=2)


def test_metadata_chapters_and_languages_are_kept(run_cli, tmp_path):
    def prepare(output):
        output.metadata["title"] = "Schatten über 影"
        output.streams.audio[0].metadata["language"] = "deu"
        output.set_chapters(
            [{"id": 1, "start": 0, "end": 200, "time_base": Fraction(1, 1000), "metadata": {"title": "One"}}]
        )

    run_cli("remove", make_video(tmp_path / "in.mkv", audio=["flac"], prepare=prepare), tmp_path / "out.mp4")
    with av.open(str(tmp_path / "out.mp4")) as container:
        assert container.metadata["title"] == "Schatten über 影"
        assert container.streams.audio[0].language == "deu"
        assert container.chapters()[0]["metadata"]["title"] == "One"


def test_empty_packet_does_not_end_the_video(tmp_path, monkeypatch):
    class RepeatingContainer:
        """Adds an empty packet after each packet, as Ogg stores a repeated frame."""

        def __getattr__(self, name):
            return getattr(container, name)

        def demux(self):
            for packet in container.demux():
                yield packet
                empty = av.Packet()
                empty.stream = packet.stream
                yield empty

    source = make_video(tmp_path / "in.mp4")
    monkeypatch.setattr("unshade.media.video_reader.open_container", lambda path: nullcontext(RepeatingContainer()))
    with open_container(source) as container, open_video(source) as reader:
        assert len(list(reader)) == 6
        assert reader.describe_corruption() is None


def test_report_and_summary_state_the_speed(run_cli, tmp_path):
    result = run_cli("remove", make_video(tmp_path / "in.mp4"), tmp_path / "out.mp4", "--report", tmp_path / "r.json")
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["frames"] == 6
    assert report["fps"] == pytest.approx(6 / report["seconds"], rel=0.05)
    assert 0 < report["latency_ms"]["p50"] <= report["latency_ms"]["p95"] <= report["latency_ms"]["p99"]
    assert report["target_fps"] == 47
    assert report["meets_target"] == (report["fps"] >= 47)
    assert "FPS with reading and writing" in result.err
    assert "p99" in result.err
    assert result.out == ""
