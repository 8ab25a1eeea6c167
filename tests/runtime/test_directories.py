"""`unshade remove` on directories."""

import json
import os
import shutil
from pathlib import Path

import av
import pytest
from PIL import Image

from unshade.media.image_io import read_rgb
from unshade.runtime.files import convert

from support.image_files import encode_image, save_image, write_file
from support.media import compute_psnr_gain, decode_frames, make_shadow_image, make_video


@pytest.fixture
def source(tmp_path):
    return write_file(tmp_path / "in" / "a.png", encode_image("PNG")).parent


def list_outputs(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*") if not path.is_dir())


def write_animation(path, mode="RGB"):
    frames = [Image.fromarray(make_shadow_image(index=5 * index)).convert(mode) for index in range(3)]
    if mode == "RGBA":
        for frame in frames:
            frame.paste((0, 0, 0, 0), (0, 0, 40, 40))
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=100)
    return path


def test_directory_accepts_every_supported_format(run_cli, tmp_path, source):
    for name, image_format in {
        "b.avif": "AVIF",
        "c.HIF": "HEIF",
        "d.jfif": "JPEG",
        "e": "JPEG",
        "f.dng": "TIFF",
    }.items():
        write_file(source / name, encode_image(image_format))
    write_animation(source / "g.gif")
    make_video(source / "h.vob", 2, codec="mpeg2video")
    make_video(source / "i.h264", 2)
    make_video(source / "j.ts", 2).rename(source / "j.dat")
    write_file(source / "notes.txt", b"words\n" * 500)
    assert "skipping .dng (1), .txt (1)" in run_cli("remove", source, tmp_path / "out").err
    expected = ["a.png", "b.avif", "c.HIF", "d.jfif", "e.jpg", "g.mp4", "h.mp4", "i.mp4", "j.mp4"]
    assert list_outputs(tmp_path / "out") == expected


@pytest.mark.parametrize(("suffix", "mode", "expected"), [(".png", "RGBA", "b.webm"), (".webp", "RGB", "b.mp4")])
def test_animated_image_becomes_a_video(run_cli, run_failing_cli, tmp_path, source, suffix, mode, expected):
    animation = write_animation(source / f"b{suffix}", mode)
    assert "the animation" in run_failing_cli("remove", animation, tmp_path / f"out{suffix}")
    run_cli("remove", source, tmp_path / "out")
    assert len(decode_frames(tmp_path / "out" / expected)) == 3
    run_cli("remove", animation, tmp_path / "frames" / "%d.png")
    assert list_outputs(tmp_path / "frames") == ["1.png", "2.png", "3.png"]


@pytest.mark.parametrize(
    ("codec", "expected"),
    [
        ("prores", ["b.mov", "b.mp4.mov", "c.mov"]),
        ("ffv1", ["b.mkv", "b.mp4", "c.mkv"]),
        ("h264", ["b.mov", "b.mp4", "c.mp4"]),
    ],
)
def test_container_is_chosen_to_hold_the_codec(run_cli, tmp_path, source, codec, expected):
    shutil.copy(make_video(source / "b.mp4", 2), source / "b.mov")
    make_video(source / "c.webm", 2, codec="libvpx")
    run_cli("remove", source, tmp_path / "out", "--codec", codec)
    assert list_outputs(tmp_path / "out") == ["a.png", *expected]
    with av.open(str(tmp_path / "out" / expected[-1])) as container:
        assert container.streams.video[0].codec_context.name == codec


def test_links_are_followed_except_in_a_cycle(run_cli, tmp_path, source):
    write_file(tmp_path / "elsewhere" / "b.png", encode_image("PNG"))
    (source / "linked").symlink_to(tmp_path / "elsewhere")
    (source / "parent").symlink_to(tmp_path)
    (tmp_path / "elsewhere" / "back").symlink_to(source)
    assert run_cli("remove", source, tmp_path / "out").err.count("skipping a link") == 2
    assert list_outputs(tmp_path / "out") == ["a.png", "linked/b.png"]


def test_entries_that_cannot_be_read_are_errors(run_cli, tmp_path, source, monkeypatch):
    iterdir = Path.iterdir

    def deny_listing(path):
        if path.name == "locked":
            raise PermissionError(13, "Permission denied")
        return iterdir(path)

    (source / "locked").mkdir()
    (source / "unmounted").symlink_to(tmp_path / "missing")
    (source / "loop.png").symlink_to("loop.png")
    monkeypatch.setattr(Path, "iterdir", deny_listing)
    messages = run_cli("remove", source, tmp_path / "out", code=1).err
    assert "locked: cannot be listed: Permission denied" in messages
    assert "unmounted: is a broken link" in messages
    assert "loop.png: " in messages
    assert list_outputs(tmp_path / "out") == ["a.png"]


def test_unexpected_exception_fails_only_its_file(run_cli, tmp_path, source, monkeypatch):
    read_image = convert.read_image
    monkeypatch.setattr(convert, "read_image", lambda path: {}[7] if path.name == "a.png" else read_image(path))
    shutil.copy(source / "a.png", source / "b.png")
    assert "a.png: failed with KeyError: 7" in run_cli("remove", source, tmp_path / "out", code=1).err
    assert list_outputs(tmp_path / "out") == ["b.png"]


def test_directory_at_an_outputs_name_is_an_error(run_cli, tmp_path, source):
    (tmp_path / "out" / "a.png").mkdir(parents=True)
    assert "a.png: is a directory" in run_cli("remove", source, tmp_path / "out", code=1).err


@pytest.mark.parametrize("first_flags", [["--compare"], ["--matte"], ["--strength", 0.5], ["--mode", "tiled"]])
def test_output_of_other_settings_is_stale(run_cli, tmp_path, source, first_flags):
    output = tmp_path / "out"
    run_cli("remove", source, output, *first_flags)
    first_result = (output / "a.png").read_bytes()
    shutil.copy(source / "a.png", source / "b.png")
    messages = run_cli("remove", source, output, "--report", tmp_path / "r.json", code=1).err
    assert "a.png: stale, made with other settings" in messages
    assert json.loads((tmp_path / "r.json").read_text())["files"] == {"written": 1, "failed": 1, "kept": 0}
    assert (output / "a.png").read_bytes() == first_result
    run_cli("remove", source, output, "--overwrite")
    assert read_rgb(output / "a.png").shape == make_shadow_image().shape
    assert "2 outputs exist" in run_cli("remove", source, output, "--crf", 30).err


def test_output_of_a_changed_input_is_stale(run_cli, tmp_path, source, monkeypatch):
    run_cli("remove", source, tmp_path / "out")
    os.utime(source / "a.png", (0, 0))
    assert "input that has changed" in run_cli("remove", source, tmp_path / "out", code=1).err
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    assert "1 outputs exist" in run_cli("remove", source, tmp_path / "out").err
    os.utime(source / "a.png", (2**32, 2**32))
    assert "older than the input" in run_cli("remove", source, tmp_path / "out", code=1).err


def test_names_are_kept_and_an_invalid_file_fails_alone(run_cli, tmp_path):
    source = tmp_path / "in"
    output = tmp_path / "out"
    names = {"a.jpg", "a.png", "nested/影 100%d.JPG"}
    for name in names:
        save_image(source / name)
    make_video(source / "nested" / "x:y.mp4")
    for name in ("bad.png", ".DS_Store", "._a.jpg", "notes.txt"):
        (source / name).write_text("words")
    messages = run_cli("remove", source, output, code=1).err
    assert messages.count("error") == 1
    assert "bad.png" in messages
    assert "skipping .txt (1)" in messages
    assert {str(path.relative_to(output)) for path in output.rglob("*.*")} == names | {"nested/x:y.mp4"}


def test_rerun_keeps_finished_outputs_and_does_not_read_them(run_cli, tmp_path):
    save_image(tmp_path / "a.png")
    run_cli("remove", tmp_path, tmp_path / "out")
    (tmp_path / "out" / "a.png").write_bytes(b"kept")
    save_image(tmp_path / "b.png")
    assert "1 outputs exist" in run_cli("remove", tmp_path, tmp_path / "out").err
    assert (tmp_path / "out" / "a.png").read_bytes() == b"kept"
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a.png", "b.png"]
    run_cli("remove", tmp_path, tmp_path / "out", "--overwrite")
    assert compute_psnr_gain(read_rgb(tmp_path / "out" / "a.png")) > 6


def test_output_never_replaces_an_input(run_failing_cli, tmp_path):
    save_image(tmp_path / "in" / "a.png")
    save_image(tmp_path / "in" / "in" / "a.png")
    assert "input directory" in run_failing_cli("remove", tmp_path / "in", tmp_path / "in", "--overwrite")
    assert "is also an input" in run_failing_cli("remove", tmp_path / "in", tmp_path, "--overwrite")


def test_colliding_output_names_are_made_unique(run_cli, tmp_path):
    (tmp_path / "in").mkdir()
    make_video(tmp_path / "in/a.mp4", 2)
    make_video(tmp_path / "in/a.flv", 2)
    run_cli("remove", tmp_path / "in", tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a.flv.mp4", "a.mp4"]


def test_preview_of_one_file_is_stale_in_a_directory_run(run_cli, tmp_path, source):
    run_cli("remove", source / "a.png", tmp_path / "out" / "a.png", "--compare")
    assert "made with other settings" in run_cli("remove", source, tmp_path / "out", code=1).err
