import re
from dataclasses import replace

import pytest

from unshade.cli.train import PRESET_HELP
from unshade.errors import ConfigError
from unshade.training.presets import FROM_SCRATCH_PRESETS, PRESETS
from unshade.training.recipe import Recipe, check_recipe
from unshade.training.recipe_io import apply_overrides, apply_recipe_file, dump_recipe, parse_override, read_overrides

from support.stored_files import FIXTURES


def load_recipe(directory, text):
    (directory / "recipe.yaml").write_text(text)
    recipe = apply_overrides(Recipe(), read_overrides(directory / "recipe.yaml"))
    check_recipe(recipe, 1)
    return recipe


@pytest.mark.parametrize("name", PRESETS)
def test_preset_round_trips_through_yaml(tmp_path, name):
    (tmp_path / "recipe.yaml").write_text(dump_recipe(PRESETS[name]))
    default_recipe = Recipe(model=type(PRESETS[name].model)())
    assert apply_overrides(default_recipe, read_overrides(tmp_path / "recipe.yaml")) == PRESETS[name]


@pytest.mark.parametrize("name", PRESETS)
def test_preset_is_valid(name):
    assert check_recipe(PRESETS[name], 1) is None
    assert check_recipe(FROM_SCRATCH_PRESETS[name], 1) is None
    assert not FROM_SCRATCH_PRESETS[name].freeze_batch_norm


def test_help_lists_every_preset():
    assert re.split(", | or ", PRESET_HELP.rstrip(".")) == list(PRESETS)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"steps": 9000.0, "schedule": " COSINE "}', {"steps": 9000, "schedule": "cosine"}),
        ("steps: 1e3\ncompile: yes", {"steps": 1000, "compile": True}),
        ("steps: ~\nseed: 9007199254740993", {"steps": None, "seed": 9007199254740993}),
        ("steps: 70_000\ncompile: Off\nlearning_rate: .5e-3", {"learning_rate": 0.0005}),
        ("seed: 18446744073709551615", {"seed": 2**64 - 1}),
    ],
)
def test_equivalent_spellings_give_the_same_values(tmp_path, text, expected):
    assert load_recipe(tmp_path, text) == replace(Recipe(), **expected)


def test_none_clears_an_optional_setting_but_is_a_value_of_a_choice():
    assert apply_overrides(PRESETS["pf"], parse_override("model.depth=none")).model.depth is None
    assert apply_overrides(PRESETS["shadowformerpp"], parse_override("model.refiner=None")).model.refiner == "none"


def test_epochs_override_replaces_the_step_count():
    assert apply_overrides(PRESETS["swift"], parse_override("epochs=3")).count_steps(80) == 15


def test_whole_stored_recipe_takes_no_newer_setting_from_the_preset(tmp_path):
    assert apply_recipe_file(PRESETS["swift"], FIXTURES / "recipes/presets/swift.yaml") == Recipe()
    (tmp_path / "changes.yaml").write_text("steps: 5")
    assert apply_recipe_file(PRESETS["swift"], tmp_path / "changes.yaml") == replace(PRESETS["swift"], steps=5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("loss: {l1: 1}\nloss: {ssim: 1}", "loss: is set 2 times"),
        ("loss: {l2: 1}", "loss.l2: no such setting"),
        ("mix:\nreal: 1", "mix: must be a group"),
        ("steps: 2.5", "steps: .*2.5.* valid integer"),
        ("steps: many", "steps: 'many' .* valid integer"),
        ("steps.count: 1", "steps: .* valid integer"),
        ("seed: 1e30", "seed: .* is invalid"),
        ("learning_rate: -1", "learning_rate: '-1' .* greater than or equal to 0"),
        ("learning_rate: nan", "learning_rate: 'nan' .* finite"),
        ("model: {context_layers: -1}", "model.context_layers: .* greater than or equal to 0"),
        ("compile: maybe", "compile: 'maybe' .* boolean"),
        ("stages: []", "stages: .* at least 1 item"),
        ("stages: [{until: 1, size: [64, 64]}]", "stages.0.batch_size: .* required"),
        ("stages: [{until: 1, size: [64, 64], batch_size: 2, lr: 1}]", "stages.0.lr: .*Unexpected"),
        ("stages: [{until: 1, size: [64, -64], batch_size: 2}]", "stages.0.size.1: .* greater than or equal to 0"),
        ("stages: [{until: 1, size: [64, 64], batch_size: 2}, {until: 1, size: [96, 96], batch_size: 2}]", "previous"),
        ("mix: {real: 0, on_ground: 0, on_photos: 0, scenes: 0, unchanged: 0}", "mix: at least one of"),
        ("labels: {rounds: [0.5, 0.2]}", "labels.rounds must increase"),
        ("labels: {scales: []}", "labels.scales: .* at least 1 item"),
        ("mix: {groups: {faces: 2}}", "mix.groups.faces.* should match pattern"),
        ("average_decay: 1", "average_decay: .* less than 1"),
        ("hint_probability: nan", "hint_probability: 'nan'"),
        ("reuse: 0", "must be 1 or more"),
    ],
)
def test_invalid_recipe_is_rejected(tmp_path, text, cause):
    with pytest.raises(ConfigError, match=cause):
        load_recipe(tmp_path, text)
