"""One run writes the result, its matte and its gain."""

import numpy as np
import pytest

from unshade.media.image_io import read_image, read_rgb

from support.image_files import save_image
from support.media import decode_frames, demux_packets, make_shadow_image, make_target_image, make_video, to_rgb


def assert_marks_the_shadow(matte):
    is_shadow = make_shadow_image()[..., 1] < 0.75 * make_target_image()[..., 1]
    assert matte[is_shadow].mean() > 0.7
    assert matte[~is_shadow].mean() < 0.15


@pytest.mark.parametrize("suffix", [".exr", ".png", ".tif"])
def test_gain_times_an_image_is_the_result(remover, tmp_path, suffix):
    source = tmp_path / "in.png"
    save_image(source)
    gain_path = tmp_path / f"gain{suffix}"
    remover.remove_file(source, tmp_path / "out.png", matte_output=tmp_path / "matte.png", gain_output=gain_path)
    image = read_image(gain_path)
    gain = image.info["float_pixels"] if suffix == ".exr" else image.pixels / 4096
    assert gain.max() > 1.5
    assert np.array_equal(np.rint(read_rgb(source) * gain), read_rgb(tmp_path / "out.png"))
    assert_marks_the_shadow(read_image(tmp_path / "matte.png").pixels / 65535)


@pytest.mark.parametrize("rotation", [0, 90])
def test_gain_times_a_video_is_the_result(remover, tmp_path, rotation):
    source = make_video(tmp_path / "in.mp4", 4, audio=["aac"], rotation=rotation)
    paths = {"matte_output": tmp_path / "matte.mp4", "gain_output": tmp_path / "gain.mkv"}
    remover.remove_file(source, tmp_path / "out.mkv", codec="ffv1", **paths)
    videos = (decode_frames(path) for path in (source, tmp_path / "out.mkv", *paths.values()))
    for original, result, matte, gain in zip(*videos, strict=True):
        product = original.to_ndarray(format="rgb24") * (gain.to_ndarray() / 4096)
        assert np.abs(product - result.to_ndarray(format="rgb24")).mean() < 1.5
        assert original.time == result.time == matte.time == gain.time
    assert_marks_the_shadow(to_rgb(decode_frames(paths["matte_output"])[0])[..., 0] / 255)
    assert demux_packets(tmp_path / "out.mkv", audio=0)
    assert b"mp4a" not in paths["matte_output"].read_bytes()


def test_gain_of_linear_frames_is_linear(remover, tmp_path):
    remover.remove_file(make_video(tmp_path / "in.mp4", 2), tmp_path / "in%d.exr", strength=0)
    remover.remove_file(tmp_path / "in%d.exr", tmp_path / "out%d.exr", gain_output=tmp_path / "gain%d.exr")
    original, result, gain = (
        read_image(tmp_path / f"{name}2.exr").info["float_pixels"] for name in ("in", "out", "gain")
    )
    assert gain.max() > 3
    assert original * gain == pytest.approx(result, rel=0.01, abs=1e-3)


def test_batch_mirrors_its_passes(run_cli, tmp_path):
    save_image(tmp_path / "in" / "a.jpg")
    make_video(tmp_path / "in" / "b.mp4", 2)
    arguments = ["remove", tmp_path / "in", tmp_path / "out"]
    arguments += ["--matte-output", tmp_path / "in" / "mattes", "--gain-output", tmp_path / "gains"]
    run_cli(*arguments)
    assert sorted(path.name for path in (tmp_path / "in" / "mattes").iterdir()) == ["a.jpg.png", "b.mp4"]
    assert sorted(path.name for path in (tmp_path / "gains").iterdir()) == ["a.jpg.png", "b.mp4.mkv"]
    assert "2 outputs exist" in run_cli(*arguments).err


def test_pass_never_replaces_another_file(run_failing_cli, tmp_path):
    source = make_video(tmp_path / "in.mp4", 2)
    output = tmp_path / "out.mp4"
    assert "also an input" in run_failing_cli("remove", source, output, "--matte-output", source, "--overwrite")
    assert "another's output" in run_failing_cli("remove", source, output, "--matte-output", output)
    (tmp_path / "matte.mp4").write_bytes(b"older")
    assert "already exists" in run_failing_cli("remove", source, output, "--matte-output", tmp_path / "matte.mp4")
