import json

import numpy as np
import pytest
from PIL import Image

import unshade

from support.media import make_pairs, make_shadow_image, make_target_image


def test_trained_model_can_be_exported_and_evaluated(run_cli, run_failing_cli, dataset, tmp_path):
    run_directory = tmp_path / "run"
    model_path = tmp_path / "model.onnx"
    command = ["train", "swift", "--data", dataset, "--photos", dataset / "target", "--out", run_directory]
    command += ["--init", "swift", "--teacher", "swift", "--max-steps", 2, "--set", "warmup_steps=2"]
    command += [
        "--set",
        "stages=[{until: 0.5, size: [64, 64], batch_size: 4}, {until: 1, size: [96, 64], batch_size: 2}]",
    ]
    assert "step 2  validation PSNR" in run_cli(*command, "--val", make_pairs(tmp_path / "val", 1)).err
    assert "--resume" in run_failing_cli(*command)
    run_cli("export", run_directory, model_path)
    run_cli("eval", dataset, "--model", model_path, "--report", tmp_path / "report.json")
    assert json.loads((tmp_path / "report.json").read_text())["psnr_gain"] > 3
    image = make_shadow_image()
    assert not np.array_equal(unshade.Remover(model_path).remove(image), unshade.remove(image))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["shadowformerpp", "--set", "lr=1"], "lr: no such setting"),
        (["shadowformerpp", "--set", "model.refiner=big"], "'dirm', 'resnet' or 'none'"),
        (["shadowformerpp", "--set", "model.side=100"], "multiple of 16"),
        (["shadowformerpp", "--set", "model.layers=0", "--perceptual", "nonesuch"], "in timm; pass --perceptual"),
        (["shadowformerpp", "--teacher", "swift"], "--photos, --shadow-photos and --teacher are for swift"),
        (["swift-gpu", "--batch-size", 12], "multiple of 8, the number of devices times reuse=8"),
    ],
)
def test_invalid_setting_is_named(run_failing_cli, dataset, tmp_path, arguments, cause):
    assert cause in run_failing_cli("train", *arguments, "--data", dataset, "--out", tmp_path / "run")


@pytest.mark.parametrize(
    ("corrupt_file", "cause"),
    [
        (lambda path: Image.fromarray(make_target_image(80, 48)).save(path), "is 160x96, but"),
        (lambda path: path.write_bytes(path.read_bytes()[:500]), "cannot be read"),
        (lambda path: path.unlink(), "no matching file"),
    ],
    ids=["resized", "truncated", "missing"],
)
def test_invalid_pair_is_named_before_training(run_cli, tmp_path, corrupt_file, cause):
    dataset = make_pairs(tmp_path / "data")
    (dataset / "pairs.csv").unlink()
    corrupt_file(dataset / "target/2.png")
    result = run_cli(
        "train", "homoformer", "--data", dataset, "--out", tmp_path / "run", "--set", "model.width=4", code=1
    )
    assert "2.png" in result.err
    assert cause in result.err
    assert not (tmp_path / "run").exists()
