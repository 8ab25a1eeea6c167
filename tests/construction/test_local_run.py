"""`unshade construct` with the local editor and judge."""

import csv
import json
import os
import shutil

import numpy as np
import pytest
from filelock import FileLock
from PIL import Image

from unshade.data.datasets import find_pairs
from unshade.media.image_io import read_rgb

from support.media import compute_psnr_gain, make_shadow_image, make_shadow_images, make_target_image
from support.tiny_models import make_shadow_mask

LOCAL_FLAGS = ("--editor", "local", "--judge", "local")
PROBE_ONLY_FLAGS = (*LOCAL_FLAGS, "--variant", "probe", "--test-share", 1)


def test_dataset_is_deduplicated_indexed_and_usable_for_training(run_cli, tmp_path, output_directory):
    image_directory, mask_directory = make_shadow_images(tmp_path, 3)
    for name, image, mask in (
        ("copy.jpg", make_shadow_image(), make_shadow_mask()),
        ("<i>later & #2.png", make_shadow_image(index=75), make_shadow_mask(index=75)),
        ("lit.png", make_target_image(), np.zeros((96, 160), bool)),
    ):
        Image.fromarray(image).save(image_directory / name, quality=92)
        Image.fromarray(mask).save((mask_directory / name).with_suffix(".png"))
    (image_directory / "corrupt.png").write_text("not an image")
    shutil.copy(mask_directory / "0.png", mask_directory / "corrupt.png")
    command = ("construct", image_directory, mask_directory, output_directory, *LOCAL_FLAGS, "--test-share", 0.5)

    stderr = run_cli(*command).err

    assert "lit.png: skipped; its mask is all lit" in stderr
    assert "4 triplets from 7 images; 2 unusable, 1 duplicates" in stderr
    assert json.loads((output_directory / "summary.json").read_text())["duplicates"] == {"copy": "0"}
    rows = {row["input"]: row for row in csv.DictReader((output_directory / "pairs.csv").read_text().splitlines())}
    assert rows["input/0.png"]["scene"] == rows["input/<i>later & #2.png"]["scene"] != rows["input/1.png"]["scene"]
    assert rows["input/0.png"]["split"] == rows["input/<i>later & #2.png"]["split"]
    assert compute_psnr_gain(read_rgb(output_directory / "target/0.png")) > 8
    page = (output_directory / "index.html").read_text()
    assert 'src="target/%3Ci%3Elater%20%26%20%232.png"' in page
    assert "<i>" not in page
    assert run_cli(*command, "--dry-run").out.startswith("0 cases to do")

    training_flags = ("--init", "swift", "--max-steps", 1, "--batch-size", 2)
    run_cli("train", "swift", "--data", output_directory, "--out", tmp_path / "run", *training_flags)
    assert "PSNR gain" in run_cli("eval", output_directory, "--model", tmp_path / "run").out


@pytest.mark.parametrize(
    ("output_name", "flags", "expected_message"),
    [
        ("out", [], "OPENAI_API_KEY is not set; set it, or pass --editor local --judge local"),
        (".", LOCAL_FLAGS, "is not a constructed dataset"),
        ("{images}/out", LOCAL_FLAGS, "inside an input directory"),
        ("out", [*LOCAL_FLAGS, "--prompts", "missing"], "--prompts missing: choose generic, physics"),
        ("out", ["--base-url", "no-scheme"], "--base-url or OPENAI_BASE_URL: expected a URL"),
        ("out", ["--prices", "1,2"], "four numbers"),
    ],
)
def test_invalid_arguments_write_nothing(run_failing_cli, tmp_path, monkeypatch, output_name, flags, expected_message):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    input_directories = make_shadow_images(tmp_path)
    output_path = tmp_path / output_name.format(images=input_directories[0].name)
    assert expected_message in run_failing_cli("construct", *input_directories, output_path, *flags)


def test_concurrent_run_is_rejected(run_failing_cli, tmp_path, output_directory):
    input_directories = make_shadow_images(tmp_path)
    with FileLock(output_directory / ".lock"):
        message = run_failing_cli("construct", *input_directories, output_directory, *PROBE_ONLY_FLAGS)
    assert "is locked by another construction run" in message


@pytest.mark.parametrize(
    ("stem", "expected_name"),
    [
        (os.fsdecode(b"caf\xe9"), "caf%E9"),
        ("a\\b", "a%5Cb"),
        ("two\nlines", "two%0Alines"),
        ('é, "x";\u2028', 'é, "x";\u2028'),
        (f"{'a' * 200}/{'b' * 200}", f"{'a' * 200}__bbb"),
    ],
    ids=["latin-1", "backslash", "newline", "punctuation", "long"],
)
def test_any_file_name_gives_a_readable_dataset(run_cli, tmp_path, output_directory, stem, expected_name):
    input_directories = make_shadow_images(tmp_path)
    for directory in input_directories:
        (directory / stem).parent.mkdir(exist_ok=True)
        (directory / "0.png").rename(directory / f"{stem}.png")
    run_cli("construct", *input_directories, output_directory, *PROBE_ONLY_FLAGS)
    (pair,) = find_pairs(output_directory, "test")
    assert pair.input.name.startswith(expected_name)
    assert "PSNR gain" in run_cli("eval", output_directory).out


def test_case_stored_under_an_unescaped_name_is_renamed_with_its_replies(run_cli, tmp_path, output_directory):
    input_directories = make_shadow_images(tmp_path, 2)
    old_name = os.fsdecode(b"caf\xe9")
    run_cli("construct", *input_directories, output_directory, *PROBE_ONLY_FLAGS)
    for path in [*output_directory.glob("*/1.png"), output_directory / "cases/1"]:
        path.rename(path.with_stem(old_name))
    record_path = output_directory / "cases" / old_name / "decisions.json"
    record = json.loads(record_path.read_text()) | {"name": old_name, "scene": f"scene-{old_name}"}
    del record["source_directory"], record["statistics"]["lit_rmse"]
    record_path.write_text(json.dumps(record))
    record_path.with_name("probe-0.json").write_text("{}")
    (input_directories[0] / "1.png").unlink()

    run_cli("construct", *input_directories, output_directory, *PROBE_ONLY_FLAGS)

    assert [pair.input.stem for pair in find_pairs(output_directory, "test")] == ["0", "caf%E9"]
    assert (output_directory / "cases/caf%E9/probe-0.json").exists()


def test_removed_image_is_unlisted_and_other_input_directories_are_unaffected(run_cli, tmp_path, output_directory):
    image_directory, mask_directory = make_shadow_images(tmp_path, 3)
    other_directory = tmp_path / "other"

    def construct_and_list_names(input_directory):
        run_cli("construct", input_directory, mask_directory, output_directory, *PROBE_ONLY_FLAGS)
        return [pair.input.stem for pair in find_pairs(output_directory, "test")]

    other_directory.mkdir()
    (image_directory / "2.png").rename(other_directory / "2.png")
    assert construct_and_list_names(image_directory) == ["0", "1"]
    assert construct_and_list_names(other_directory) == ["0", "1", "2"]
    (image_directory / "1.png").rename(tmp_path / "1.png")
    assert construct_and_list_names(image_directory) == ["0", "2"]
    assert construct_and_list_names(other_directory) == ["0", "2"]
    (tmp_path / "1.png").rename(image_directory / "1.png")
    assert construct_and_list_names(image_directory) == ["0", "1", "2"]
