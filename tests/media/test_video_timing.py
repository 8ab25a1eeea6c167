"""Clocks that start late, jump, wrap or restart; AVI's constant rate; edit lists; timecode."""

from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unshade.media.timecode import shift_timecode

from support.clips import (
    find_beep_times,
    find_flash_times,
    get_duration,
    join_files,
    make_flat_images,
    make_moving_images,
    write_clip,
    write_sync_clip,
)
from support.media import decode_frames, demux_packets, make_video

WRAP_SECONDS = 2**33 // 90000
DVD = {"codec": "mpeg2video", "audio": "ac3", "muxer": "vob"}


def assert_complete_and_in_sync(path, part_count):
    frames = decode_frames(path)
    flash_times = find_flash_times(path)
    assert len(frames) == 50 * part_count
    assert frames[0].time < 0.15
    assert frames[-1].time - frames[0].time == pytest.approx(2 * part_count - 0.04, abs=0.05 * part_count)
    assert len(flash_times) == part_count
    assert find_beep_times(path) == pytest.approx(flash_times, abs=0.03)


@pytest.mark.parametrize(
    ("starts", "suffix"),
    [
        *(([3600], suffix) for suffix in (".mp4", ".mkv", ".avi")),
        *(([1, 1], suffix) for suffix in (".mp4", ".ts", ".avi", ".webm")),
        *((starts, ".mp4") for starts in ([WRAP_SECONDS], [1, 600], [5000, 1, 5000], [1, 3])),
    ],
    ids=str,
)
def test_transport_stream_output_is_complete_in_sync_and_starts_at_zero(run_cli, tmp_path, suffix, starts):
    parts = [write_sync_clip(tmp_path / f"{index}.ts", start=start) for index, start in enumerate(starts)]
    run_cli("remove", join_files(tmp_path / "in.ts", *parts), tmp_path / f"out{suffix}", "--strength", 0)
    assert_complete_and_in_sync(tmp_path / f"out{suffix}", len(starts))


@pytest.mark.parametrize(("part_count", "suffix"), [(1, ".avi"), (2, ".mp4"), (2, ".avi")])
def test_program_stream_output_is_complete_and_in_sync(run_cli, tmp_path, part_count, suffix):
    part = write_sync_clip(tmp_path / "part.vob", start=1, **DVD)
    run_cli("remove", join_files(tmp_path / "in.vob", *[part] * part_count), tmp_path / f"out{suffix}", "--strength", 0)
    assert_complete_and_in_sync(tmp_path / f"out{suffix}", part_count)


@pytest.mark.parametrize("second", [{"sample_rate": 32000}, {"muxer_options": {"mpegts_start_pid": "900"}}])
def test_joined_parts_may_differ_in_sample_rate_and_pid(run_cli, tmp_path, second):
    parts = [write_sync_clip(tmp_path / "a.ts", start=1), write_sync_clip(tmp_path / "b.ts", start=1, **second)]
    assert "2 segments" in run_cli("remove", join_files(tmp_path / "in.ts", *parts), tmp_path / "out.mp4").err
    assert_complete_and_in_sync(tmp_path / "out.mp4", 2)


def test_start_counts_across_a_join(run_cli, tmp_path):
    part = write_sync_clip(tmp_path / "part.ts", start=50)
    run_cli("remove", join_files(tmp_path / "in.ts", part, part), tmp_path / "out.mp4", "--start", 2.5)
    assert find_flash_times(tmp_path / "out.mp4") == pytest.approx([0.52], abs=0.05)
    assert find_beep_times(tmp_path / "out.mp4") == pytest.approx(find_flash_times(tmp_path / "out.mp4"), abs=0.03)


def test_recorded_flv_stream_starts_at_zero(run_cli, tmp_path):
    run_cli("remove", write_sync_clip(tmp_path / "in.flv", start=3600), tmp_path / "out.mp4")
    assert_complete_and_in_sync(tmp_path / "out.mp4", 1)


@pytest.mark.parametrize(
    ("settings", "codec"),
    [({"start": 3}, "aac"), ({"audio_delay": 0.4}, "pcm_s16le"), ({"audio_delay": -0.4, "start": 1}, "aac")],
)
def test_avi_keeps_sync_whichever_track_starts_first(run_cli, tmp_path, settings, codec):
    run_cli("remove", write_sync_clip(tmp_path / "in.mkv", **settings), output := tmp_path / "out.avi")
    assert len(decode_frames(output)) == 50
    assert find_beep_times(output) == pytest.approx(find_flash_times(output), abs=0.04)
    with av.open(str(output)) as container:
        assert container.streams.audio[0].codec_context.name == codec


@pytest.mark.parametrize(
    "times",
    [[40 * index + 30 * (index == 9) for index in range(20)], [0, 40, 80, 90, 100, 110, 120, 160, 400, 440]],
    ids=["late-frame", "burst-and-gap"],
)
def test_avi_keeps_every_frame_of_a_variable_rate_near_its_time(run_cli, tmp_path, times):
    run_cli("remove", make_video(tmp_path / "in.mkv", times=times), tmp_path / "out.avi")
    with av.open(str(tmp_path / "out.avi")) as container:
        actual = [float(packet.dts * packet.time_base) for packet in container.demux() if packet.size]
    assert actual == pytest.approx(np.array(times) / 1000, abs=0.036)


@pytest.mark.parametrize("suffix", [".mkv", ".ts", ".mp4"])
def test_audio_hidden_by_an_edit_list_stays_hidden(run_cli, tmp_path, suffix):
    source = write_sync_clip(tmp_path / "in.mp4", start=-0.8)
    run_cli("remove", source, output := tmp_path / f"out{suffix}")
    assert len(decode_frames(output)) == 30
    assert decode_frames(output)[0].time - demux_packets(output, audio=0)[0][1] < 0.06
    assert find_beep_times(output) == pytest.approx(find_flash_times(output), abs=0.03)


@pytest.mark.parametrize(
    ("name", "settings"), [("in.h264", {}), ("in.mjpeg", {"codec": "mjpeg", "pix_fmt": "yuvj420p"})]
)
def test_rate_sets_the_timing_of_a_bare_stream(run_cli, tmp_path, name, settings):
    source = write_clip(tmp_path / name, make_moving_images(30), **settings)
    run_cli("remove", source, tmp_path / "out.mp4", "--rate", 30)
    assert [frame.time for frame in decode_frames(tmp_path / "out.mp4")] == pytest.approx(np.arange(30) / 30)
    assert get_duration(tmp_path / "out.mp4") == pytest.approx(1)
    run_cli("remove", source, tmp_path / "part.mp4", "--rate", 10, "--start", 2.5)
    assert len(decode_frames(tmp_path / "part.mp4")) == 5


def test_rate_is_rejected_for_a_video_with_timestamps(run_failing_cli, tmp_path):
    source = make_video(tmp_path / "in.mp4").rename(tmp_path / "in.h264")
    assert "keeps its own timing" in run_failing_cli("remove", source, tmp_path / "out.mp4", "--rate", 30)


@pytest.mark.parametrize("suffix", [".mov", ".mp4", ".mkv"])
def test_trim_moves_the_timecode(run_cli, tmp_path, suffix):
    source = write_clip(tmp_path / "in.mov", make_flat_images(99, 60), metadata={"timecode": "01:00:00:00"})
    run_cli("remove", source, tmp_path / f"out{suffix}", "--start", 2.04)
    with av.open(str(tmp_path / f"out{suffix}")) as container:
        tags = {key.lower(): value for key, value in container.streams.video[0].metadata.items()}
    assert tags["timecode"] == "01:00:02:01"


@pytest.mark.parametrize(
    ("timecode", "frame_count", "rate", "expected"),
    [
        ("00:00:59;29", 1, Fraction(30000, 1001), "00:01:00;02"),
        ("00:09:59;29", 1, Fraction(30000, 1001), "00:10:00;00"),
        ("00:00:00;00", 107892, Fraction(30000, 1001), "01:00:00;00"),
        ("00:00:59;59", 1, Fraction(60000, 1001), "00:01:00;04"),
        ("23:59:59:23", 2, Fraction(24000, 1001), "00:00:00:01"),
        ("unknown", 5, Fraction(25), "unknown"),
    ],
)
def test_shift_timecode(timecode, frame_count, rate, expected):
    assert shift_timecode(timecode, frame_count, rate) == expected


@given(st.integers(0, 10**6), st.integers(0, 10**6), st.sampled_from(["00:00:00;00", "00:00:00:00"]))
def test_timecode_shifts_add(first, second, start):
    rate = Fraction(30000, 1001)
    assert shift_timecode(shift_timecode(start, first, rate), second, rate) == shift_timecode(
        start, first + second, rate
    )
