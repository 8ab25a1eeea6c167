"""Recipes and training runs that 0.6.0 wrote."""

import shutil

import numpy as np
import pytest
import torch
import yaml

from unshade.training.presets import PRESETS
from unshade.training.pseudo_labels.label_cache import load_labels
from unshade.training.recipe_io import apply_overrides, dump_recipe, read_overrides

from support.media import make_pairs
from support.stored_files import (
    FIXTURES,
    assert_keeps_keys,
    assert_keeps_values,
    read_pixels,
    write_seeded_training_state,
)

RECIPES = FIXTURES / "recipes"
PRESET_NAMES = ["swift", "swift-gpu", "shadowformerpp", "shadowformerpp-mf", "homoformer", "pf", "pf-mf", "pf-mf-small"]


def resolve_recipe(preset_name, path):
    return yaml.safe_load(dump_recipe(apply_overrides(PRESETS[preset_name], read_overrides(path))))


def read_yaml(path):
    return yaml.safe_load(path.read_bytes())


@pytest.mark.parametrize("name", PRESET_NAMES)
def test_preset_recipe_keeps_every_setting(name):
    path = RECIPES / f"presets/{name}.yaml"
    assert_keeps_values(resolve_recipe(name, path), read_yaml(path))


@pytest.mark.parametrize("name", ["shadowformerpp-cpu", "swift-everyday"])
def test_override_file_resolves_to_stored_recipe(name):
    actual = resolve_recipe(name.partition("-")[0], RECIPES / f"overrides/{name}.yaml")
    expected = read_yaml(RECIPES / f"resolved/{name}.yaml")
    assert_keeps_keys(actual, expected)
    # The other values are the preset's defaults, which a release may change.
    assert_keeps_values(actual, {key: expected[key] for key in read_yaml(RECIPES / f"overrides/{name}.yaml")})


@pytest.mark.parametrize("path", sorted(FIXTURES.parents[1].glob("recipes/*.yaml")), ids=lambda path: path.name)
def test_repository_recipe_opens(path):
    assert_keeps_keys(resolve_recipe(path.stem.partition("-")[0], path), read_yaml(path))


def test_labels_keep_channel_order():
    image = read_pixels(FIXTURES / "image.png")
    ((target, uncertainty, foreground),) = load_labels(FIXTURES / "runs/labels.npz", [image])
    assert np.array_equal(target, image + np.uint8([1, 2, 3]))
    assert np.array_equal(uncertainty, np.full(image.shape[:2], 40))
    assert np.array_equal(foreground, np.full(image.shape[:2], 200))


@pytest.mark.parametrize("name", ["swift", "pf"])
def test_run_resumes_with_stored_weights_optimiser_and_labels(name, run_cli, tmp_path, monkeypatch):
    # If labels.npz is not reused, labelling must fail instead of downloading its models.
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    stored_directory = FIXTURES / "runs" / name
    run_directory = shutil.copytree(stored_directory, tmp_path / "run")
    stored = write_seeded_training_state(stored_directory / "state.ckpt.xz", run_directory / "state.ckpt")
    arguments = ["--data", make_pairs(tmp_path / "pairs", 2), "--out", run_directory]
    if name == "swift":
        (tmp_path / "photos").mkdir()
        shutil.copy(FIXTURES / "image.png", tmp_path / "photos")
        arguments += ["--photos", tmp_path / "photos", "--label-photos"]

    run_cli("train", name, *arguments, "--resume", "--max-steps", 3)

    resumed = torch.load(run_directory / "state.ckpt", weights_only=True)
    assert resumed["global_step"] == 3
    assert resumed["state_dict"].keys() == stored["state_dict"].keys()
    for key, tensor in stored["state_dict"].items():
        if key.endswith(("weight", "bias")):  # Batch normalisation's running statistics move faster.
            torch.testing.assert_close(resumed["state_dict"][key], tensor, rtol=0, atol=0.01)
    (actual,) = resumed["optimizer_states"]
    (expected,) = stored["optimizer_states"]
    assert_keeps_keys(actual, expected)
    for group, stored_group in zip(actual["param_groups"], expected["param_groups"], strict=True):
        assert group["params"] == stored_group["params"]
    for index, moments in expected["state"].items():
        if "exp_avg" in moments:
            assert actual["state"][index]["step"] == moments["step"] + 1
    assert_keeps_values(
        read_yaml(run_directory / "recipe.yaml"), read_yaml(stored_directory / "recipe.yaml") | {"steps": 3}
    )
    assert (run_directory / "model.safetensors").is_file()
    if name == "swift":
        assert (run_directory / "labels.npz").read_bytes() == (stored_directory / "labels.npz").read_bytes()
