"""Pseudo-labels for a manifest's unlabelled images, and runs that use them with a weight average."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import yaml
from safetensors.torch import load_file

from unshade.core.model_info import ModelInfo
from unshade.data.manifest import read_manifest
from unshade.models.checkpoint import load_checkpoint, save_checkpoint
from unshade.runtime.bundled_models import BUNDLED_DIRECTORY
from unshade.training.lightning_module import TrainingModule
from unshade.training.presets import PRESETS
from unshade.training.pseudo_labels.confident_shadows import label_image
from unshade.training.recipe import LabelSettings, Stage
from unshade.training.trainer import train_model
from unshade.training.training_data import TrainingData
from unshade.training.weight_average import WeightAverage

from support.manifests import make_manifest
from support.media import compute_psnr_gain, make_shadow_image
from support.tiny_models import build_tiny_model, make_shadow_mask

IMAGE = make_shadow_image(320, 192)
MASK = make_shadow_mask(320, 192)
NO_OBJECTS = np.zeros(MASK.shape, np.uint8)
SETTINGS = LabelSettings(lit_weight=0.6, uncertain_weight=0.5)
BUNDLED_CHECKPOINT = BUNDLED_DIRECTORY / "swift.safetensors"
TINY_STAGES = "stages=[{until: 1, size: [128, 128], batch_size: 2}]"
TINY_FLAGS = {
    "swift": ["--init", "swift"],
    "swift-gpu": ["--init", "swift", "--set", "reuse=2", "--set", "compile=false"],
    "large": ["--set", "model.backbone=random-tiny", "--set", "model.width=4", "--set", "model.working_pixels=16384"],
    "pf-mf-small": ["--set", "model.semantic=random-tiny", "--set", "model.width=4", "--set", "model.side=128"],
    "shadowformerpp-mf": ["--set", "model.layers=0", "--set", "model.width=96", "--set", "model.side=128"],
}


class FakeHintedModel(torch.nn.Linear):
    """Detects the left third of a ramp with a fixed probability, and doubles the brightness where it is hinted."""

    info = ModelInfo("fake", 320 * 192, 32, takes_hint=True)

    def __init__(self, probability):
        super().__init__(1, 1)
        self.probability = probability

    def predict_gain_field(self, image, mask):
        gain = torch.zeros_like(image) if mask is None else mask.clamp(min=0).expand_as(image) * np.log(2)
        return gain, torch.where(image[:, :1] < 0.25, self.probability, 0.0)


def label_ramp(probability, objects=NO_OBJECTS):
    ramp = np.tile(np.linspace(0, 192, 320).astype(np.uint8)[None, :, None], (192, 1, 3))
    return ramp, label_image(FakeHintedModel(probability), ramp, objects, SETTINGS)


def test_bundled_model_removes_a_confident_shadow_at_full_weight():
    label = label_image(build_tiny_model("swift"), IMAGE, NO_OBJECTS, SETTINGS)
    assert compute_psnr_gain(label.image) > 6
    assert np.median(label.label_uncertainty[MASK]) == 0


def test_hinted_model_runs_again_on_its_confident_shadows():
    ramp, label = label_ramp(0.95)
    assert label.image[96, 50, 0] == pytest.approx(2 * int(ramp[96, 50, 0]) + 5, abs=1)
    assert np.array_equal(label.image[:, 150:], ramp[:, 150:])
    assert label.label_uncertainty[96, [50, 250]].tolist() == [0, round(255 * 0.4)]


def test_possible_shadow_stays_with_a_low_weight():
    ramp, label = label_ramp(0.6)
    assert np.array_equal(label.image, ramp)
    assert label.label_uncertainty[96, 50] == pytest.approx(255 * 0.7, abs=1)


def test_no_shadow_is_detected_on_an_object():
    ramp, label = label_ramp(0.95, objects=np.full_like(NO_OBJECTS, 255))
    assert np.array_equal(label.image, ramp)


def test_average_follows_the_weights_and_shares_the_backbone():
    model = build_tiny_model("large")
    average = WeightAverage(model, 0.75)
    initial_bias = model.fine_head.bias.detach().clone()
    model.fine_head.bias.data += 1
    average.update_weights(model, 1000)
    torch.testing.assert_close(average.model.fine_head.bias, initial_bias + 0.25)
    assert average.model.backbone is model.backbone


def test_resumed_run_has_the_same_labels_and_average(manifest_path, tmp_path, monkeypatch, log_messages):
    def raise_error(module, batch, index):
        if module.global_step == 4:  # The third round is labelled, and the last checkpoint is in the second.
            raise RuntimeError("crashed")

    preset = PRESETS["swift"]
    recipe = replace(
        preset,
        steps=6,
        stages=(Stage(1.0, (64, 64), 4),),
        labels=replace(preset.labels, rounds=(0.0, 0.3, 0.6), scales=(0.5,)),
        mix=replace(preset.mix, labelled=2),
        warmup_steps=1,
        save_every=3,
    )
    pairs, images = read_manifest(manifest_path)
    data = TrainingData(pairs, manifest_images=images)
    train_model(recipe, tmp_path / "uninterrupted", data, initial_checkpoint=BUNDLED_CHECKPOINT)
    assert sum(message.startswith("The labels remove shadows from") for message in log_messages) == 3
    with monkeypatch.context() as patch:
        patch.setattr(TrainingModule, "on_train_batch_start", raise_error)
        with pytest.raises(RuntimeError, match="crashed"):
            train_model(recipe, tmp_path / "resumed", data, initial_checkpoint=BUNDLED_CHECKPOINT)
    train_model(recipe, tmp_path / "resumed", data, resume=True)

    actual = load_file(tmp_path / "resumed/model.safetensors")
    torch.testing.assert_close(actual, load_file(tmp_path / "uninterrupted/model.safetensors"), rtol=0, atol=0)
    state = torch.load(tmp_path / "resumed/state.ckpt")["state_dict"]
    assert torch.equal(actual["fine_out.weight"], state["average.model.fine_out.weight"])
    assert not torch.equal(actual["fine_out.weight"], state["model.fine_out.weight"])
    initial = load_checkpoint(BUNDLED_CHECKPOINT).state_dict()
    assert torch.equal(state["model.fall32.1.running_mean"], initial["fall32.1.running_mean"])


@pytest.mark.parametrize("preset", TINY_FLAGS)
def test_preset_trains_on_a_manifest(run_cli, manifest_path, tmp_path, preset):
    teacher_flags = [] if preset in ("swift", "large") else ["--teacher", "swift"]
    flags = [*TINY_FLAGS[preset], *teacher_flags, "--set", TINY_STAGES, "--max-steps", 2]
    messages = run_cli("train", preset, "--data", manifest_path, "--out", tmp_path, *flags).err
    assert "The labels remove shadows from" in messages
    assert "step 2/2" in messages
    assert (
        load_checkpoint(tmp_path).architecture
        == build_tiny_model(preset.removesuffix("-gpu").removesuffix("-small")).architecture
    )


def test_large_is_distilled_once_and_resume_checks_the_manifest(run_cli, run_failing_cli, tmp_path):
    manifest_path = make_manifest(tmp_path / "data")
    save_checkpoint(build_tiny_model("large"), tmp_path / "large.safetensors")
    command = ["train", "swift", "--data", manifest_path, "--teacher", tmp_path / "large.safetensors"]
    command += ["--out", tmp_path / "run", "--set", TINY_STAGES]
    assert "Labelling image 1/2" in run_cli(*command, "--init", "swift", "--max-steps", 1).err
    assert "Labelling" not in run_cli(*command, "--resume", "--max-steps", 2).err
    assert [path.name for path in (tmp_path / "run").glob("*.npz")] == ["labels-teacher.npz"]
    manifest_path.write_text(manifest_path.read_text().replace("maybe", "shadow"))
    assert "trained with other --data" in run_failing_cli(*command, "--resume", "--max-steps", 3)


def test_average_can_be_added_to_a_resumed_run(run_cli, dataset, tmp_path):
    command = ["train", "swift", "--data", dataset, "--out", tmp_path, "--set", TINY_STAGES]
    run_cli(*command, "--init", "swift", "--max-steps", 1, "--set", "average_decay=0")
    expected = load_file(tmp_path / "model.safetensors")
    run_cli(*command, "--resume", "--max-steps", 2, "--set", "average_decay=0.9", "--set", "learning_rate=0")
    torch.testing.assert_close(load_file(tmp_path / "model.safetensors"), expected, rtol=0, atol=1e-4)
    assert yaml.safe_load((tmp_path / "recipe.yaml").read_text())["average_decay"] == 0.9


def test_teacher_that_needs_a_mask_is_rejected(run_cli, manifest_path, tmp_path):
    save_checkpoint(build_tiny_model("homoformer"), tmp_path / "teacher.safetensors")
    flags = ["--init", "swift", "--teacher", tmp_path / "teacher.safetensors", "--out", tmp_path / "run"]
    assert "need a mask-free model" in run_cli("train", "swift", "--data", manifest_path, *flags, code=1).err
    assert not (tmp_path / "run").exists()
