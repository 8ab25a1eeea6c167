"""`unshade construct IMAGES OUT`, and the choice of its model."""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from unshade import Remover
from unshade.construction import default_model, generated_sources
from unshade.construction.colour_correction import restore_lit_pixels
from unshade.construction.interfaces import Case
from unshade.construction.local_agents import LocalEditor
from unshade.media.image_io import read_rgb
from unshade.media.mask_io import read_mask
from unshade.models.checkpoint import save_checkpoint

from support.media import compute_psnr_gain, make_shadow_image, make_shadow_images, make_video
from support.tiny_models import build_tiny_model, make_shadow_mask

FLAGS = ("--editor", "local", "--variant", "probe", "--test-share", 0, "--keep-failed")


@pytest.fixture
def footage(tmp_path):
    (tmp_path / "footage").mkdir()
    Image.fromarray(make_shadow_image(320, 192)).save(tmp_path / "footage/photo.png")
    return tmp_path / "footage"


def read_rows(output_directory):
    return list(csv.DictReader((output_directory / "pairs.csv").read_text().splitlines()))


def test_masks_are_generated_once_and_unusable_inputs_are_reported(run_cli, footage, output_directory, monkeypatch):
    Image.new("RGB", (96, 64), "grey").save(footage / "lit.png")
    (footage / "corrupt.png").write_text("not an image")
    (footage / "corrupt.mp4").write_text("not a video")
    make_video(footage / "hdr.mp4", 2, color_trc=16)

    messages = run_cli("construct", footage, output_directory, *FLAGS).err

    assert "1 triplets from 5 images; 4 unusable" in messages
    assert "Skipped 1 images in which swift found no shadow" in messages
    assert "corrupt.mp4: skipped; the video: is not a video" in messages
    assert "corrupt.png: skipped; the image" in messages
    assert "hdr.mp4: skipped; the video: is HDR" in messages
    assert str(footage) not in (output_directory / "summary.json").read_text()
    actual = read_mask(output_directory / "mask/photo.png")
    expected = make_shadow_mask(320, 192)
    assert (actual & expected).sum() / (actual | expected).sum() > 0.8
    assert compute_psnr_gain(read_rgb(output_directory / "target/photo.png")) > 6
    monkeypatch.setattr(generated_sources, "detect_shadows", None)
    assert run_cli("construct", footage, output_directory, *FLAGS, "--dry-run").out.startswith("0 cases to do")


def test_video_gives_upright_frames_in_one_scene(run_cli, tmp_path, output_directory, monkeypatch):
    make_video(tmp_path / "drive.mp4", 45, rate=10, rotation=90)
    command = ("construct", tmp_path / "drive.mp4", output_directory, *FLAGS, "--frame-interval", 2)
    run_cli(*command)
    rows = read_rows(output_directory)
    assert [row["input"] for row in rows] == [f"input/drive.mp4-{index:06d}.png" for index in (0, 20, 40)]
    assert len({row["scene"] for row in rows}) == 1
    frame = read_rgb(output_directory / rows[1]["input"])
    assert np.abs(frame.astype(int) - make_shadow_image(index=20)).mean() < 6

    monkeypatch.setattr(generated_sources, "open_video", None)
    assert "No scene is in the training split" in run_cli(*command, "--test-share", 1, "--overwrite").err
    corrected_masks = shutil.copytree(output_directory / "mask", tmp_path / "fixed-masks")
    run_cli("construct", output_directory / "input", corrected_masks, tmp_path / "fixed", *FLAGS)
    assert len(read_rows(tmp_path / "fixed")) == 3


def test_paid_run_without_masks_pays_once(run_cli, server, footage, output_directory):
    command = ("construct", footage, output_directory, "--base-url", server.url, "--yes", "--variant", "probe")
    assert run_cli(*command, "--dry-run").out.startswith("1 cases to do")
    assert not output_directory.exists()
    run_cli(*command)
    request_counts = dict(server.request_counts)
    assert request_counts
    shutil.rmtree(output_directory / "target")
    run_cli(*command)
    assert dict(server.request_counts) == request_counts


@pytest.mark.parametrize(
    ("input_name", "flags", "cause"),
    [
        ("missing", FLAGS, "missing: no such file or directory"),
        ("notes.txt", FLAGS, "notes.txt: is not an image or video"),
        ("footage", (*FLAGS, "--frame-interval", "inf"), "--frame-interval must be 0 or more"),
        ("footage", (*FLAGS, "--model", "nonesuch"), "nonesuch: no such model"),
        ("footage", (), "OPENAI_API_KEY is not set"),
    ],
)
def test_invalid_input_writes_nothing(
    run_failing_cli, footage, output_directory, monkeypatch, input_name, flags, cause
):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    (footage.parent / "notes.txt").write_text("text")
    assert cause in run_failing_cli("construct", footage.parent / input_name, output_directory, *flags)
    assert not output_directory.exists()


def test_model_that_needs_masks_cannot_make_them(run_failing_cli, footage, tmp_path, output_directory):
    save_checkpoint(build_tiny_model("homoformer"), tmp_path / "model.safetensors")
    flags = (*FLAGS, "--model", tmp_path / "model.safetensors")
    assert "needs masks, so it cannot make them" in run_failing_cli("construct", footage, output_directory, *flags)


def test_new_dataset_takes_the_best_model_and_an_existing_one_keeps_its_own(run_cli, tmp_path, output_directory):
    command = ("construct", *make_shadow_images(tmp_path))
    run_cli(*command, output_directory, *FLAGS)
    modification_time = (output_directory / "target/0.png").stat().st_mtime_ns
    best_path = str(tmp_path / "large.safetensors")
    save_checkpoint(build_tiny_model("large"), tmp_path / "large.safetensors")
    default_model.BUNDLED_MODELS[best_path] = replace(default_model.BUNDLED_MODELS["swift"], uiuc_psnr=99)

    run_cli(*command, output_directory, *FLAGS)
    run_cli(*command, tmp_path / "new", *FLAGS)

    assert (output_directory / "target/0.png").stat().st_mtime_ns == modification_time
    for directory, expected in ((output_directory, "swift"), (tmp_path / "new", best_path)):
        assert json.loads((directory / "construction.json").read_text())["settings"]["local_model"] == expected


def test_local_editor_passes_the_mask_as_a_hint(tmp_path):
    save_checkpoint(build_tiny_model("large"), tmp_path / "model.safetensors")
    image = make_shadow_image()
    mask = make_shadow_mask()
    remover = Remover(tmp_path, threads=1)
    actual = LocalEditor(str(tmp_path)).edit(Case("", "", image, mask), "probe", None).image
    assert np.array_equal(actual, restore_lit_pixels(image, remover.remove(image, mask=mask), mask))
    assert not np.array_equal(actual, restore_lit_pixels(image, remover.remove(image), mask))
