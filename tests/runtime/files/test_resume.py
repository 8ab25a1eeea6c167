"""An interrupted video job continues where it stopped, and gives the result of a whole run."""

import json
import os
import shutil
import sys
import time
from itertools import accumulate, cycle, islice

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import unshade
from unshade.media.image_io import read_rgb
from unshade.media.journal import Journal, create_packet, read_packets

from support.clips import make_moving_images, write_clip
from support.conversions import compute_frame_errors, describe_tracks, interrupt_conversion, list_hidden_files
from support.media import decode_frames, make_video
from support.processes import start_process
from support.stored_files import FIXTURES

FRAME_COUNT = 120
SIZE = (64, 48)


@pytest.fixture(scope="module")
def shared_source(tmp_path_factory):
    path = tmp_path_factory.mktemp("resume") / "in.mp4"
    return make_video(path, FRAME_COUNT, size=SIZE, audio=["aac"], gop_size=12)


@pytest.fixture
def source(shared_source, tmp_path):
    return shutil.copy(shared_source, tmp_path / "in.mp4")


def assert_resumes(remover, source, output, *, max_error=4, **options):
    expected_path = output.with_stem("whole")
    whole_report = remover.remove_file(source, expected_path, **options)
    interrupt_conversion(remover, source, output, whole_report["frames"] - 8, **options)
    assert not output.exists()
    report = remover.remove_file(source, output, **options)
    assert whole_report["resumed_frames"] == 0
    assert report["resumed_frames"] > 0
    assert report["resumed_frames"] + report["frames"] == whole_report["frames"]
    assert describe_tracks(output) == describe_tracks(expected_path)
    assert max(compute_frame_errors(output, expected_path)) <= max_error
    assert list_hidden_files(output.parent) == []


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("out.mp4", {}),
        ("out.mp4", {"start": 0.5, "duration": 4}),
        ("out.mkv", {"codec": "hevc"}),
        ("out.ts", {"compare": True}),
        ("out.webm", {}),
        ("out.mp4", {"codec": "av1"}),
        ("out.mxf", {"codec": "prores"}),
        ("out.avi", {}),
    ],
)
def test_resumed_output_has_every_frame_and_track(tiny_remover, source, name, options):
    assert_resumes(tiny_remover, source, source.with_name(name), **options)


@pytest.mark.parametrize("name", ["in.ts", "in.mkv", "in.avi", "in.h264"])
def test_every_type_of_source_resumes(tiny_remover, tmp_path, name):
    audio = [] if name == "in.h264" else ["mp2"]
    source = make_video(tmp_path / name, FRAME_COUNT, size=SIZE, audio=audio, gop_size=12)
    assert_resumes(tiny_remover, source, tmp_path / "out.mkv", codec="ffv1", max_error=0.5)


def test_variable_rate_and_open_groups_resume(tiny_remover, tmp_path):
    times = list(accumulate(islice(cycle([10, 90, 10, 40, 200]), FRAME_COUNT)))
    options = {"x264-params": "open-gop=1:keyint=12:b-adapt=0"}
    source = make_video(tmp_path / "in.mp4", times=times, size=SIZE, options=options)
    assert_resumes(tiny_remover, source, tmp_path / "out.mp4")


def test_seam_is_invisible_with_the_real_model(remover, source):
    assert_resumes(remover, source, source.with_name("out.mkv"), codec="ffv1", duration=2.8, max_error=0.3)


def test_transparency_survives(tiny_remover, tmp_path):
    images = [np.dstack([image, np.full(image.shape[:2], 100, np.uint8)]) for image in make_moving_images(60)]
    source = write_clip(tmp_path / "in.mov", images, "png", "rgba")
    interrupt_conversion(tiny_remover, source, tmp_path / "out.webm", 55)
    assert tiny_remover.remove_file(source, tmp_path / "out.webm")["resumed_frames"] > 0
    with av.open(str(tmp_path / "out.webm")) as container:
        packets = [packet for packet in container.demux() if packet.size]
        assert [packet.has_sidedata("matroska_block_additional") for packet in packets] == [True] * 60


def test_frames_and_passes_resume_with_their_own_masks(tiny_remover, source, tmp_path):
    (tmp_path / "masks").mkdir()
    for index in range(70):
        Image.new("L", SIZE, 255 if index % 3 else 0).save(tmp_path / "masks" / f"{index}.png")

    def list_arguments(name):
        options = {"matte_output": tmp_path / name / "matte.mkv", "region": tmp_path / "masks", "duration": 2.8}
        return tmp_path / name / "%03d.png", options | {"codec": "ffv1"}

    whole_pattern, whole_options = list_arguments("whole")
    tiny_remover.remove_file(source, whole_pattern, **whole_options)
    pattern, options = list_arguments("out")
    interrupt_conversion(tiny_remover, source, pattern, 68, **options)
    next(pattern.parent.glob(".*/*/055.png")).write_bytes(b"lost in a power cut")
    assert 0 < tiny_remover.remove_file(source, pattern, **options)["resumed_frames"] <= 54
    for path in whole_pattern.parent.glob("*.png"):
        assert np.abs(read_rgb(path).astype(int) - read_rgb(pattern.with_name(path.name))).mean() < 0.5
    assert len(decode_frames(options["matte_output"])) == 70
    assert list_hidden_files(tmp_path) == []


@pytest.mark.parametrize("change", ["input", "option", "model", "mask"])
def test_partial_work_is_not_reused_after_a_change(tiny_remover, source, tmp_path, change):
    mask_path = tmp_path / "mask.png"
    Image.new("L", SIZE, 255).save(mask_path)
    options = {"region": mask_path, "codec": "ffv1", "duration": 1}
    interrupt_conversion(tiny_remover, source, tmp_path / "out.mkv", 20, **options)
    if change == "input":
        status = source.stat()
        source.write_bytes(source.read_bytes())
        os.utime(source, ns=(status.st_atime_ns, status.st_mtime_ns))
    elif change == "option":
        options["strength"] = 0.5
    elif change == "model":
        tiny_remover = unshade.Remover(FIXTURES / "onnx/version-1.onnx", backend="onnxruntime", threads=1)
    else:
        Image.new("L", SIZE, 100).save(mask_path)
    report = tiny_remover.remove_file(source, tmp_path / "out.mkv", **options)
    assert (report["resumed_frames"], report["frames"]) == (0, 25)
    assert list_hidden_files(tmp_path) == []


@pytest.mark.parametrize("options", [{"codec": "h246"}, {"region": (900, 0, 9, 9)}])
def test_mistyped_rerun_loses_nothing(tiny_remover, source, tmp_path, options):
    interrupt_conversion(tiny_remover, source, tmp_path / "out.mp4", 100)
    with pytest.raises(unshade.ConfigError):
        tiny_remover.remove_file(source, tmp_path / "out.mp4", **options)
    assert tiny_remover.remove_file(source, tmp_path / "out.mp4")["resumed_frames"] > 0


def test_damage_before_the_interruption_is_still_reported(tiny_remover, tmp_path):
    source = write_clip(tmp_path / "in.mp4", make_moving_images(FRAME_COUNT), gop_size=10)
    data = bytearray(source.read_bytes())
    data[len(data) // 5 : len(data) // 5 + 1500] = bytes(1500)
    source.write_bytes(data)
    interrupt_conversion(tiny_remover, source, tmp_path / "out.mkv", 105, codec="ffv1")
    with pytest.raises(unshade.MediaError, match="is damaged"):
        tiny_remover.remove_file(source, tmp_path / "out.mkv", codec="ffv1")
    assert list_hidden_files(tmp_path) == []


def test_killed_command_resumes_and_leaves_nothing(run_cli, tmp_path):
    source = make_video(tmp_path / "in.mp4", 150, size=SIZE)
    arguments = ["remove", source, tmp_path / "out.mkv", "--codec", "ffv1", "--report", tmp_path / "report.json"]
    with start_process(sys.executable, "-m", "unshade", *arguments) as process:
        while not any(len(Journal(path).timestamps) > 30 for path in tmp_path.glob(".*.resume/*")):
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()
    assert "from an interrupted run" in run_cli(*arguments).err
    assert json.loads((tmp_path / "report.json").read_text())["resumed_frames"] > 30
    assert len(decode_frames(tmp_path / "out.mkv")) == 150
    assert list_hidden_files(tmp_path) == []


@given(st.permutations(range(6)), st.integers(0, 400))
def test_truncated_journal_resumes_only_after_complete_frames(tmp_path_factory, order, size):
    path = tmp_path_factory.mktemp("journal") / "journal"
    journal = Journal(path)
    journal.start_recording(0)
    for pts in range(6):
        journal.add_frame(pts, 10 * pts)
    for pts in order:
        journal.add_packet(create_packet(bytes([pts]), pts))
    journal.stop_recording()
    path.write_bytes(path.read_bytes()[:size] + bytes(70))
    reopened = Journal(path)
    for count in reopened.list_resumable_counts():
        assert sorted(bytes(packet)[0] for packet in read_packets(path, count)) == list(range(count))
        assert list(reopened.timestamps[:count]) == list(range(0, 10 * count, 10))
