"""`unshade remove` rejects invalid inputs and options in one line, and changes no file."""

import numpy as np
import pytest
from PIL import Image

import unshade

from support.media import decode_frames, make_shadow_image, make_video


@pytest.fixture
def video(tmp_path):
    return make_video(tmp_path / "in.mp4")


@pytest.mark.parametrize("suffix", [".mp4", ".png", ".txt"])
@pytest.mark.parametrize(
    ("content", "cause"), [(None, "no such file"), (b"", "is empty"), (b"words\n" * 900, "is not a")]
)
def test_missing_empty_or_non_media_file_is_rejected(run_failing_cli, tmp_path, suffix, content, cause):
    source = tmp_path / f"in{suffix}"
    if content is not None:
        source.write_bytes(content)
    line = run_failing_cli("remove", source, tmp_path / "new" / ("out.png" if suffix == ".png" else "out.mp4"))
    assert f"{source}: {cause}" in line


def test_playlist_is_not_followed(run_failing_cli, tmp_path, video):
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile in.mp4\n")
    assert "is not a video" in run_failing_cli("remove", tmp_path / "list.mp4", tmp_path / "out.mp4")


def test_truncated_image_is_rejected(run_failing_cli, tmp_path):
    source = tmp_path / "in.jpg"
    Image.fromarray(make_shadow_image()).save(source)
    source.write_bytes(source.read_bytes()[:1500])
    assert "truncated" in run_failing_cli("remove", source, tmp_path / "out.jpg")


def test_existing_output_is_replaced_only_with_overwrite(run_cli, run_failing_cli, tmp_path, video):
    output = tmp_path / "out.mp4"
    output.write_bytes(b"older")
    assert f"{output}: already exists" in run_failing_cli("remove", video, output)
    run_cli("remove", video, output, "--overwrite")
    assert len(decode_frames(output)) == 6


def test_input_is_never_written(run_failing_cli, tmp_path, video):
    (tmp_path / "link.mp4").symlink_to(video)
    (tmp_path / "hardlink.mp4").hardlink_to(video)
    for output in (video, tmp_path / "link.mp4", tmp_path / "hardlink.mp4", tmp_path):
        assert "is also an input" in run_failing_cli("remove", video, output, "--overwrite")
    assert "is also an input" in run_failing_cli("remove", video, tmp_path / "out.mp4", "--report", video)


@pytest.mark.parametrize(
    ("name", "flags", "cause"),
    [
        ("out.txt", [], "must end in"),
        ("out.mp4", ["--start", "1:99"], "--start must be seconds or HH:MM:SS.mmm"),
        ("out.mp4", ["--duration", "soon"], "--duration must be seconds or HH:MM:SS.mmm"),
        ("out.mp4", ["--format", "gif"], "--format gif: choose from"),
        ("out.mp4", ["--format", "mov"], "contradicts --format mov"),
        ("out.mp4", ["--encoder-option", "tune"], "expected KEY=VALUE"),
        ("out.mp4", ["--encoder-option", "colour=red"], "has no encoder option 'colour'"),
        ("out.mp4", ["--encoder-option", "tune=opera"], "rejects the encoder option tune=opera"),
        ("out.mp4", ["--encoder-option", "x264-params=speed=1"], "rejects the encoder option"),
        ("out.mov", ["--codec", "prores", "--preset", "fast"], "choose from proxy, lt, 422"),
        ("out.mov", ["--codec", "dnxhr"], "at least 256x120"),
        ("out.mxf", ["--codec", "h264"], "it holds dnxhr, prores"),
        ("out.mp4", ["--region", "1,2,3"], "--region must be X,Y,W,H"),
        ("out.mp4", ["--exclude", "500,0,9,9"], "outside the 160x96 image"),
        ("out.mp4", ["--matte-output", "matte.png"], "for a video, --matte-output must end in"),
        ("out.mp4", ["--gain-output", "gain.mp4"], "for a video, --gain-output must end in .mkv"),
        ("out.mp4", ["--matte", "--gain-output", "gain.mkv"], "omit it"),
        ("out.mp4", ["--cluster", "head"], "expected the head node's HOST:PORT"),
        ("in.mp4/out.mp4", [], "cannot be written"),
        ("out.mp4", ["--strength", "nan"], "--strength"),
        ("out.mp4", ["--start", 9], "ends at 0.24 s"),
        ("out.mp4", ["--duration", 0], "--duration"),
        ("out.mp4", ["--codec", "nonesuch"], "choose from"),
        ("out.webm", ["--codec", "h264"], "does not support"),
        ("out.mp4", ["--crf", 99], "0 to 51"),
        ("out.mp4", ["--preset", "quick"], "choose from"),
        ("out.mp4", ["--compare", "--matte"], "choose one"),
        ("out.mp4", ["--model", "nonesuch"], "no such model"),
        ("out.mp4", ["--model", __file__], "is not an ONNX model"),
        ("out.mp4", ["--backend", "nonesuch"], "no such backend"),
    ],
)
def test_invalid_option_is_rejected(run_failing_cli, tmp_path, video, name, flags, cause):
    assert cause in run_failing_cli("remove", video, tmp_path / name, *flags)


def test_size_beyond_the_limit_is_rejected_from_the_header(run_failing_cli, tmp_path):
    Image.new("1", (14_000, 14_000)).save(tmp_path / "in.png")
    assert "limit of 178 megapixels" in run_failing_cli("remove", tmp_path / "in.png", tmp_path / "out.png")
    (tmp_path / "in.y4m").write_bytes(b"YUV4MPEG2 W9000 H9000 F25:1 C420\nFRAME\n")
    assert "limit of 67 megapixels" in run_failing_cli("remove", tmp_path / "in.y4m", tmp_path / "out.mp4")
    with pytest.raises(ValueError, match="at most 178 megapixels"):
        unshade.remove(np.broadcast_to(np.uint8(0), (10**6, 10**6, 3)))
