"""`remove_file`, several inputs, times, single frames and regions."""

import json
import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import unshade
from unshade.media.image_io import read_rgb
from unshade.runtime.files.options import parse_time
from unshade.runtime.files.preview import format_time

from support.clips import make_flat_images, write_clip
from support.image_files import save_image
from support.media import compute_psnr_gain, decode_frames, make_video, to_rgb


@pytest.fixture
def video(tmp_path):
    return make_video(tmp_path / "in.mp4")


def test_report_and_progress_describe_the_run(video, tmp_path):
    events = []
    thread_count = cv2.getNumThreads()
    output = tmp_path / "out.mp4"
    report = unshade.remove_file(str(video), str(output), on_progress=events.append, report=tmp_path / "r.json")
    assert compute_psnr_gain(to_rgb(decode_frames(output)[0])) > 3
    assert report.keys() == unshade.ConversionReport.__required_keys__
    assert (report["frames"], report["outputs"], report["errors"]) == (6, [str(output)], [])
    assert json.loads((tmp_path / "r.json").read_text()) == report
    assert [event.frames for event in events] == [1, 2, 3, 4, 5, 6, 6]
    assert events[-1] == unshade.Progress(input_path=video, frames=6, total_frames=6, files=1, total_files=1)
    assert cv2.getNumThreads() == thread_count


def test_only_input_raises_and_a_batch_lists_its_errors(remover, video, tmp_path):
    (tmp_path / "bad.png").write_text("words")
    with pytest.raises(unshade.MediaError, match="is not an image"):
        remover.remove_file(tmp_path / "bad.png", tmp_path / "out.png")
    report = remover.remove_file([tmp_path / "bad.png", video], tmp_path / "out")
    assert report["files"] == {"written": 1, "failed": 1, "kept": 0}
    assert "bad.png: is not an image" in report["errors"][0]


def test_unknown_keyword_is_a_type_error(remover, video, tmp_path):
    with pytest.raises(TypeError, match="strenght"):
        remover.remove_file(video, tmp_path / "out.mp4", strenght=1)


def test_several_inputs_share_a_directory_and_a_format(run_cli, video, tmp_path):
    save_image(tmp_path / "shots" / "day" / "a.png")
    other = shutil.copy(video, tmp_path / "in.mkv")
    arguments = ["remove", video, other, tmp_path / "shots", tmp_path / "out", "--format", "mov"]
    run_cli(*arguments)
    names = sorted(str(path.relative_to(tmp_path / "out")) for path in (tmp_path / "out").rglob("*.*"))
    assert names == ["in.mkv.mov", "in.mp4.mov", "shots/day/a.png"]
    assert "3 outputs exist" in run_cli(*arguments).err
    assert "other settings" in run_cli(*arguments, "--region", "0,0,9,9", code=1).err


def test_several_inputs_never_replace_a_file(run_failing_cli, video, tmp_path):
    (tmp_path / "day").mkdir()
    other = shutil.copy(video, tmp_path / "day" / "in.mp4")
    assert "is not a directory" in run_failing_cli("remove", video, video, other, "--overwrite")
    assert "another's output" in run_failing_cli("remove", video, other, tmp_path / "out")
    assert "no such file" in run_failing_cli("remove", video, tmp_path / "none.mp4", tmp_path / "out")
    assert "several inputs" in run_failing_cli("remove", video, other, "-")


@pytest.mark.parametrize(("text", "expected"), [("1.5", 1.5), ("02:03", 123), ("1:02:03.25", 3723.25), ("90:00", 5400)])
def test_time_is_parsed(text, expected):
    assert parse_time(text, "start") == expected


@given(st.integers(0, 10**9))
def test_formatted_time_is_parsed_back(milliseconds):
    assert parse_time(format_time(milliseconds / 1000), "start") == pytest.approx(milliseconds / 1000, abs=1e-6)


def test_still_is_the_frame_at_start(run_cli, tmp_path):
    source = write_clip(tmp_path / "in.mp4", [make_flat_images(20 * index, 1)[0] for index in range(10)])
    run_cli("remove", source, tmp_path / "100%d%d.png", "--start", "00:00:00.200", "--strength", 0)
    assert read_rgb(tmp_path / "100%d%d.png").mean() == pytest.approx(100, abs=2)


@pytest.mark.parametrize("name", ["in.png", "in.mkv"])
def test_pixels_outside_the_region_are_identical(remover, tmp_path, name):
    source = tmp_path / name
    is_image = source.suffix == ".png"
    save_image(source) if is_image else make_video(source, 3, codec="ffv1", pix_fmt="yuv444p")
    mask = np.zeros((96, 160), np.uint8)
    mask[:48] = 255
    Image.fromarray(mask).save(tmp_path / "top.png")
    output = source.with_stem("out")
    remover.remove_file(source, output, region=(0, 0, 120, 96), exclude=tmp_path / "top.png")
    before, after = (read_rgb(path) if is_image else to_rgb(decode_frames(path)[-1]) for path in (source, output))
    is_changed = (before != after).any(2)
    assert is_changed[48:, :120].any()
    assert not is_changed[:48].any()
    assert not is_changed[:, 120:].any()
