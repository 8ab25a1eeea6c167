"""Lost data is an error that keeps what was read, and an intact file is never reported as damaged."""

import struct
from functools import cache

import av
import pytest
from PIL import Image

from unshade.media.video_reader import open_video
from unshade.media.video_source import Trim

from support.clips import join_files, make_moving_images, write_clip
from support.media import decode_frames, make_video

FASTSTART = {"movflags": "faststart"}
HEVC = {"codec": "libx265", "options": {"x265-params": "log-level=none"}}
FORMATS = {
    "h264.mkv": {},
    "audio.mkv": {"audio": "aac"},
    "vp8.webm": {"codec": "libvpx"},
    "wmv2.wmv": {"codec": "wmv2"},
    "h264.ts": {"audio": "aac", "start": 1},
    "hevc.ts": HEVC,
    "h264.m2ts": {},
    "vp8.ogv": {"codec": "libvpx"},
    "palette.gif": {"codec": "gif", "pix_fmt": "rgb8"},
    "mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
    "mpeg4.avi": {"codec": "mpeg4"},
    "plain.mp4": {"muxer_options": FASTSTART},
    "fragmented.mp4": {"muxer_options": {"movflags": "frag_keyframe+empty_moov"}},
    "hevc.mp4": {**HEVC, "muxer_options": FASTSTART},
    "flv1.flv": {"codec": "flv"},
    "mpeg2.mpg": {"codec": "mpeg2video"},
    "mpeg2.mxf": {"codec": "mpeg2video"},
    "rgb.apng": {"codec": "apng", "pix_fmt": "rgb24"},
}


def zero_range(content, start_fraction, end_fraction):
    start = round(len(content) * start_fraction)
    end = round(len(content) * end_fraction)
    return content[:start] + bytes(end - start) + content[end:]


DAMAGE = {
    "truncated": lambda content: content[: len(content) * 6 // 10 | 1],
    "zeroed-middle": lambda content: zero_range(content, 0.5, 0.6),
    "zeroed-start": lambda content: zero_range(content, 0.24, 0.28),
    "zeroed-end": lambda content: zero_range(content, 0.7, 1),
}


@pytest.fixture(scope="module")
def get_content(tmp_path_factory):
    directory = tmp_path_factory.mktemp("intact")
    return cache(
        lambda name: write_clip(directory / name, make_moving_images(), gop_size=10, **FORMATS[name]).read_bytes()
    )


def read_damage(path, trim=None, threads=1):
    with open_video(path, trim, threads=threads) as reader:
        list(reader)
        return reader.frames_read, reader.describe_corruption()


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("name", FORMATS)
def test_each_damage_type_is_detected_and_the_intact_file_passes(tmp_path, get_content, name, threads):
    (path := tmp_path / name).write_bytes(get_content(name))
    assert read_damage(path, threads=threads) == (50, None)
    assert read_damage(path, Trim(0.5, 1), threads=threads) == (25, None)
    undetected = []
    for damage_type, apply_damage in DAMAGE.items():
        path.write_bytes(apply_damage(get_content(name)))
        frame_count, damage = read_damage(path, threads=threads)
        if frame_count < 50 and damage is None:
            undetected.append(damage_type)
    assert undetected == []


@pytest.mark.parametrize("name", ["h264.mkv", "plain.mp4", "h264.ts", "mjpeg.avi"])
def test_damage_counts_only_inside_the_trimmed_part(tmp_path, get_content, name):
    (path := tmp_path / name).write_bytes(zero_range(get_content(name), 0.45, 0.55))
    assert read_damage(path, Trim(0, 0.3)) == (8, None)
    frame_count, damage = read_damage(path, Trim(1.64, 0.2))
    # An AVI counts its chunks, so all frames after a lost one are at the wrong time.
    assert damage if name.endswith(".avi") else (frame_count, damage) == (5, None)
    assert read_damage(path, Trim(0.4, 1.4))[1]


def test_lost_transport_packets_are_detected(tmp_path, get_content):
    content = get_content("h264.ts")
    middle = len(content) // 188 // 2 * 188
    (path := tmp_path / "in.ts").write_bytes(content[:middle] + content[middle + 12 * 188 :])
    assert read_damage(path)[1]


def test_matroska_truncated_between_clusters_is_detected(tmp_path, get_content):
    content = get_content("h264.mkv")
    (path := tmp_path / "in.mkv").write_bytes(content[: content.rindex(b"\x1f\x43\xb6\x75")])
    assert "truncated" in read_damage(path)[1]


@pytest.mark.parametrize("name", ["h264.ts", "hevc.ts"])
def test_capture_that_starts_inside_a_packet_and_a_gop_is_intact(tmp_path, get_content, name):
    (path := tmp_path / name).write_bytes(get_content(name)[len(get_content(name)) // 3 :])
    assert read_damage(path)[1] is None


@pytest.mark.parametrize("name", ["h264.ts", "hevc.ts", "h264.m2ts", "mpeg2.mpg"])
def test_joined_files_are_intact(tmp_path, get_content, name):
    (part := tmp_path / name).write_bytes(get_content(name))
    assert read_damage(join_files(tmp_path / f"joined-{name}", part, part, part)) == (150, None)


@pytest.mark.parametrize("name", ["h264.mkv", "plain.mp4", "mpeg4.avi", "palette.gif", "wmv2.wmv", "rgb.apng"])
def test_padding_after_the_end_is_not_damage(tmp_path, get_content, name):
    (path := tmp_path / name).write_bytes(get_content(name) + bytes(5000))
    assert read_damage(path) == (50, None)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts", ".flv"])
def test_variable_frame_rate_is_not_damage(tmp_path, suffix):
    source = make_video(tmp_path / f"in{suffix}", times=[100, 140, 150, 2000, 2033, 7000, 7040])
    assert read_damage(source) == (7, None)


def test_mp4_without_a_keyframe_before_its_edit_is_intact(tmp_path, get_content):
    (intact_path := tmp_path / "intact.mp4").write_bytes(get_content("plain.mp4"))
    with av.open(str(intact_path)) as source, av.open(str(tmp_path / "in.mp4"), "w") as output:
        stream = output.add_stream_from_template(source.streams[0])
        for packet in list(source.demux())[1:-1]:
            packet.stream = stream
            packet.pts -= 3 * packet.duration
            packet.dts -= 3 * packet.duration
            output.mux(packet)
    assert read_damage(tmp_path / "in.mp4") == (len(decode_frames(tmp_path / "in.mp4")), None)


def test_mp4_whose_edit_is_longer_than_its_media_is_intact(tmp_path, get_content):
    content = bytearray(get_content("plain.mp4"))
    for box_type, offset in ((b"elst", 12), (b"mdhd", 20)):
        position = content.index(box_type) + offset
        struct.pack_into(">I", content, position, 2 * struct.unpack_from(">I", content, position)[0])
    (path := tmp_path / "in.mp4").write_bytes(content)
    assert read_damage(path) == (50, None)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_reruns_keep_one_salvage_and_replace_no_other_file(run_cli, tmp_path, get_content, suffix):
    (source := tmp_path / "in.webm").write_bytes(DAMAGE["zeroed-middle"](get_content("vp8.webm")))
    (tmp_path / f"out.damaged{suffix}").write_bytes(b"unrelated")
    for _ in range(2):
        (line,) = run_cli("remove", source, tmp_path / f"out{suffix}", code=1).err.splitlines()
    assert sorted(path.name for path in tmp_path.glob("out*")) == [f"out.damaged{suffix}", f"out.damaged1{suffix}"]
    assert f"{len(decode_frames(tmp_path / f'out.damaged1{suffix}'))} frames were read" in line


def test_damaged_audio_that_must_be_converted_is_salvaged(run_cli, tmp_path, get_content):
    (source := tmp_path / "in.mkv").write_bytes(get_content("audio.mkv"))
    with av.open(str(source)) as container:
        packet = max(map(bytes, container.demux(audio=0)), key=len)
    source.write_bytes(source.read_bytes().replace(packet, b"\x55" * len(packet)))
    assert "audio packets were lost" in run_cli("remove", source, tmp_path / "out.webm", code=1).err
    assert len(decode_frames(tmp_path / "out.damaged.webm")) == 50


def test_truncated_jpeg_in_a_sequence_is_named_and_the_others_keep_their_numbers(run_cli, tmp_path):
    (tmp_path / "in").mkdir()
    for number, image in enumerate(make_moving_images(4), 1):
        Image.fromarray(image).save(tmp_path / f"in/{number}.jpg")
    content = (tmp_path / "in/3.jpg").read_bytes()
    (tmp_path / "in/3.jpg").write_bytes(content[: len(content) * 2 // 3])
    assert "3.jpg" in run_cli("remove", tmp_path / "in", tmp_path / "out.mp4", code=1).err
    for _ in range(2):
        run_cli("remove", tmp_path / "in", tmp_path / "out/%d.png", code=1)
    names = sorted(str(path.relative_to(tmp_path / "out")) for path in (tmp_path / "out").rglob("*.png"))
    assert names == [f"frames.damaged/{number}.png" for number in (1, 2, 4)]


def test_m2ts_timestamp_that_repeats_the_sync_byte_is_not_damage(tmp_path, get_content):
    content = bytearray(get_content("h264.m2ts"))
    content[1 : 192 * 8 : 192] = b"G" * 8
    (path := tmp_path / "in.m2ts").write_bytes(content)
    assert read_damage(path) == (50, None)


@pytest.mark.parametrize(("suffix", "muxer_options"), [(".mp4", {"movflags": "faststart"}), (".mkv", {}), (".avi", {})])
def test_truncated_video_fails_and_is_salvaged(run_cli, tmp_path, suffix, muxer_options):
    source = make_video(tmp_path / f"in{suffix}", 30, codec="mpeg4", gop_size=1, muxer_options=muxer_options)
    source.write_bytes(source.read_bytes()[: source.stat().st_size * 6 // 10])
    (line,) = run_cli("remove", source, tmp_path / "out.mp4", code=1).err.splitlines()
    assert f"truncated: {len(decode_frames(tmp_path / 'out.damaged.mp4'))} frames" in line
    assert not (tmp_path / "out.mp4").exists()


def test_damage_in_the_middle_fails_the_run(run_cli, tmp_path):
    content = bytearray((source := make_video(tmp_path / "in.mp4", 40)).read_bytes())
    content[len(content) // 2 : len(content) // 2 + 600] = bytes(range(200)) * 3
    source.write_bytes(content)
    assert "frames were read" in run_cli("remove", source, tmp_path / "out.mp4", code=1).err
    assert not (tmp_path / "out.mp4").exists()
