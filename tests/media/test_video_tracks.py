"""Subtitles, cover art, chapters, tags and HDR metadata that accompany the video track."""

import struct
from fractions import Fraction
from io import BytesIO

import av
import numpy as np
import pytest
from av.codec.context import Flags
from PIL import Image

from support.media import compute_psnr_gain, decode_frames, decode_plane_bytes, make_shadow_image, make_video, to_rgb

SUBTITLES = "1\n00:00:00,100 --> 00:00:00,300\nÜber <i>影</i>\n\n2\n00:00:00,500 --> 00:00:00,700\nTwo\n"


def mux_tracks(path, *sources, prepare=lambda output: ()):
    """Join the sources' first tracks, and the packets that `prepare` returns."""
    with av.open(str(path), "w") as output:
        packets = []
        for source in sources:
            with av.open(str(source)) as container:
                stream = output.add_stream_from_template(container.streams[0])
                for packet in filter(lambda packet: packet.size, container.demux(container.streams[0])):
                    packet.stream = stream
                    packets.append(packet)
        output.mux([*prepare(output), *packets])
    return path


def read_subtitle_cues(path):
    with av.open(str(path)) as container:
        return [
            (
                round(float(packet.pts * packet.time_base), 2),
                round(float(packet.duration * packet.time_base), 2),
                line.dialogue.decode(),
            )
            for packet in container.demux(subtitles=0)
            for line in (packet.decode() if packet.size > 2 else ())
        ]


@pytest.mark.parametrize("suffixes", [[".mkv"], [".mp4", ".mov", ".mkv"], [".webm", ".mp4"]])
def test_subtitles_are_copied_or_converted(run_cli, tmp_path, suffixes):
    (tmp_path / "in.srt").write_text(SUBTITLES, encoding="utf-8")
    source = mux_tracks(tmp_path / "in.mkv", make_video(tmp_path / "bare.mp4", 20), tmp_path / "in.srt")
    for suffix in suffixes:
        run_cli("remove", source, source := tmp_path / f"out{suffix}")
        assert read_subtitle_cues(source) == [(0.1, 0.2, "Über 影"), (0.5, 0.2, "Two")]


def test_cover_art_survives_matroska_to_mp4_and_back(run_cli, tmp_path):
    Image.fromarray(make_shadow_image()).save(cover := BytesIO(), "JPEG")
    source = make_video(
        tmp_path / "in.mkv", prepare=lambda output: output.add_attachment("cover.jpg", "image/jpeg", cover.getvalue())
    )
    for suffix in (".mp4", ".mkv"):
        run_cli("remove", source, source := tmp_path / f"out{suffix}")
        with av.open(str(source)) as container:
            assert bytes(next(container.demux(video=1))) == cover.getvalue()
        assert len(decode_frames(source)) == 6


def test_data_track_is_dropped_with_a_warning(run_cli, tmp_path):
    source = make_video(
        tmp_path / "in.mov", audio=["aac"], prepare=lambda output: output.metadata.update(timecode="01:00:00:00")
    )
    source.write_bytes(source.read_bytes().replace(b"tmcd", b"mebx"))
    with av.open(str(source)) as container:
        assert container.streams.data
    assert "data track 2" in run_cli("remove", source, tmp_path / "out.mp4").err
    assert len(decode_frames(tmp_path / "out.mp4")) == 6


def test_chapters_are_trimmed_with_the_video(run_cli, tmp_path):
    chapters = [
        {
            "id": index + 1,
            "start": 400 * index,
            "end": 400 * index + 400,
            "time_base": Fraction(1, 1000),
            "metadata": {"title": str(index)},
        }
        for index in range(3)
    ]
    source = make_video(tmp_path / "in.mkv", 30, prepare=lambda output: output.set_chapters(chapters))
    run_cli("remove", source, tmp_path / "out.mkv", "--start", 0.6, "--duration", 0.4)
    with av.open(str(tmp_path / "out.mkv")) as container:
        actual = container.chapters()
    assert [chapter["metadata"]["title"] for chapter in actual] == ["1", "2"]
    assert [float(chapter["end"] * chapter["time_base"]) for chapter in actual] == [0.2, 0.4]


@pytest.mark.parametrize("codec", ["h264", "hevc", "av1"])
def test_hdr10_keeps_its_mastering_levels(run_cli, tmp_path, codec):
    levels = "log-level=none:max-cll=1000,400:master-display=G(13250,34500)B(7500,3000)R(34000,16000)"
    levels += "WP(15635,16450)L(10000000,50)"
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": 16, "options": {"x265-params": levels}}
    source = make_video(tmp_path / "in.mkv", 4, codec="libx265", pix_fmt="yuv420p10le", **tags)
    run_cli("remove", source, tmp_path / "out.mp4", "--codec", codec)
    frame = decode_frames(tmp_path / "out.mp4")[0]
    display = np.frombuffer(bytes(frame.side_data["MASTERING_DISPLAY_METADATA"]), np.int32, 20)
    assert (display[::2] / display[1::2])[[0, 3, 8, 9]] == pytest.approx([0.68, 0.69, 0.005, 1000], rel=0.01)
    assert struct.unpack("2I", bytes(frame.side_data["CONTENT_LIGHT_LEVEL"])) == (1000, 400)
    assert frame.color_trc == 16


@pytest.mark.parametrize(("name", "codec"), [("out.mp4", "h264"), ("out.mov", "prores"), ("out.mkv", "ffv1")])
def test_interlaced_video_stays_interlaced(run_cli, tmp_path, name, codec):
    source = make_video(tmp_path / "in.ts", 4, codec="mpeg2video", flags=Flags.interlaced_dct, bit_rate=10**7)
    run_cli("remove", source, tmp_path / name, "--codec", codec, "--strength", 0)
    assert [frame.interlaced_frame for frame in decode_frames(tmp_path / name)] == [True] * 4
    assert codec != "ffv1" or decode_plane_bytes(tmp_path / name) == decode_plane_bytes(source)


@pytest.mark.parametrize(
    ("name", "video_settings"),
    [
        ("in.mov", {"codec": "prores_ks", "pix_fmt": "yuv422p10le"}),
        ("in.mov", {"codec": "prores_ks", "pix_fmt": "yuva444p10le"}),
        ("in.webm", {"codec": "libvpx-vp9", "bit_rate": 10**6}),
        ("in.avi", {"codec": "mjpeg", "pix_fmt": "yuvj420p", "bit_rate": 10**7}),
        ("in.mp4", {"size": (96, 160)}),
        ("in.mp4", {"size": (3840, 2160), "options": {"preset": "ultrafast"}}),
    ],
)
def test_editing_formats_are_corrected_and_unchanged_at_strength_zero(run_cli, tmp_path, name, video_settings):
    source = make_video(tmp_path / name, 1, **video_settings)
    run_cli("remove", source, tmp_path / "out.mkv", "--codec", "ffv1", "--strength", 0)
    assert decode_plane_bytes(tmp_path / "out.mkv") == decode_plane_bytes(source)
    run_cli("remove", source, tmp_path / "out.mp4")
    assert compute_psnr_gain(to_rgb(decode_frames(tmp_path / "out.mp4")[0])) > 5


def test_title_that_is_not_utf8_is_kept_byte_for_byte(run_cli, tmp_path):
    source = make_video(tmp_path / "in.avi", 4, prepare=lambda output: output.metadata.update(title="caf?s"))
    source.write_bytes(source.read_bytes().replace(b"caf?s", b"caf\xe9s"))
    run_cli("remove", source, tmp_path / "out.avi")
    assert b"caf\xe9s" in (tmp_path / "out.avi").read_bytes()
