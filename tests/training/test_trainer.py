"""Training reduces the loss, and gives the same weights when resumed, distributed or compiled."""

import subprocess
import sys
from dataclasses import replace
from functools import partial

import pytest
import torch
from safetensors.torch import load_file

from unshade.data.datasets import find_pairs
from unshade.models.checkpoint import load_checkpoint, save_checkpoint
from unshade.models.swift import Swift, SwiftSettings
from unshade.runtime.bundled_models import BUNDLED_DIRECTORY
from unshade.training.initialisation import initialise_model
from unshade.training.lightning_module import TrainingModule
from unshade.training.losses import compute_gain_field_loss
from unshade.training.presets import PRESETS
from unshade.training.recipe import Recipe, SampleWeights, Stage
from unshade.training.recipe_io import dump_recipe
from unshade.training.sampling.dataset import BatchDataset
from unshade.training.trainer import train_model
from unshade.training.training_data import TrainingData

from support.media import make_pairs
from support.tiny_models import SETTINGS, make_input_tensors

BUNDLED_CHECKPOINT = BUNDLED_DIRECTORY / "swift.safetensors"


def make_tiny_recipe(name):
    if name == "swift":
        return Recipe(steps=4, stages=(Stage(0.5, (64, 64), 4), Stage(1.0, (96, 64), 2)), warmup_steps=2, save_every=2)
    settings = SETTINGS[name]
    if name == "large":
        return replace(make_tiny_recipe("swift"), model=settings, precision="fp32")
    return replace(
        PRESETS[name.removesuffix("-mf")],
        model=settings,
        steps=4,
        stages=(Stage(1.0, (settings.side, settings.side), 2),),
        loss=replace(PRESETS[name.removesuffix("-mf")].loss, perceptual=0),
        save_every=2,
        precision="fp32",
    )


def test_training_reduces_the_loss_of_an_untrained_model(dataset, image_store, tmp_path):
    torch.manual_seed(0)
    recipe = Recipe(
        model=SwiftSettings(working_pixels=64 * 96),
        steps=30,
        stages=(Stage(1.0, (64, 64), 4),),
        mix=SampleWeights(real=1, on_ground=0, on_photos=0, scenes=0, unchanged=0),
        warmup_steps=2,
    )
    initial_path = tmp_path / "initial.safetensors"
    save_checkpoint(Swift(recipe.model), initial_path)
    train_model(recipe, tmp_path / "run", TrainingData(find_pairs(dataset)), initial_checkpoint=initial_path)
    batch = BatchDataset(image_store, replace(recipe, seed=1, stages=(Stage(1.0, (64, 64), 16),)), 1)[0]

    def compute_loss(path):
        return compute_gain_field_loss(load_checkpoint(path).train()(batch.input), batch)

    assert compute_loss(tmp_path / "run") < 0.85 * compute_loss(initial_path)


@pytest.mark.parametrize("name", ["swift", "large", "shadowformerpp", "pf"])
def test_crashed_run_resumes_to_the_same_weights(dataset, tmp_path, monkeypatch, name):
    def raise_error(module):
        raise RuntimeError("crashed")

    recipe = make_tiny_recipe(name)
    data = TrainingData(find_pairs(dataset))
    train_new_run = partial(train_model, recipe, initial_checkpoint=BUNDLED_CHECKPOINT if name == "swift" else None)
    train_new_run(tmp_path / "uninterrupted", data)
    with monkeypatch.context() as patch:
        patch.setattr(TrainingModule, "on_validation_end", raise_error)
        with pytest.raises(RuntimeError, match="crashed"):
            train_new_run(tmp_path / "resumed", replace(data, validation_pairs=data.pairs[:1]))
    intermediate = load_file(tmp_path / "resumed/model.safetensors")
    train_model(recipe, tmp_path / "resumed", data, resume=True)
    expected = load_file(tmp_path / "uninterrupted/model.safetensors")
    actual = load_file(tmp_path / "resumed/model.safetensors")
    assert all(torch.equal(tensor, actual[key]) for key, tensor in expected.items())
    assert not all(torch.equal(tensor, intermediate[key]) for key, tensor in expected.items())
    assert (tmp_path / "uninterrupted/samples.jpg").exists()
    assert list((tmp_path / "uninterrupted/logs").glob("events.out.tfevents.*"))


def test_two_processes_match_a_single_process(dataset, tmp_path):
    recipe = make_tiny_recipe("shadowformerpp-mf")
    recipe = replace(recipe, model=replace(recipe.model, noise=0))
    (tmp_path / "recipe.yaml").write_text(dump_recipe(recipe))
    train_model(recipe, tmp_path / "single", TrainingData(find_pairs(dataset)))
    command = [sys.executable, "-m", "unshade", "train", "shadowformerpp-mf", "--config", tmp_path / "recipe.yaml"]
    command += ["--data", dataset, "--val", make_pairs(tmp_path / "validation", 1)]
    command += ["--out", tmp_path / "distributed", "--devices", "2"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    for message in ("parameters to train", "step 4/4", "step 4  validation", "Wrote"):
        assert result.stderr.count(message) == 1
    expected, _ = load_checkpoint(tmp_path / "single").predict_gain_field(*make_input_tensors(64))
    actual, _ = load_checkpoint(tmp_path / "distributed").predict_gain_field(*make_input_tensors(64))
    assert (actual - expected).abs().mean() < 0.01 * expected.abs().mean()


def test_compiled_gpu_preset_matches_eager_training(dataset, tmp_path, monkeypatch):
    graphs = []

    def compile_graph(graph, example_inputs):
        graphs.append(graph)
        return graph.forward

    # Dynamo traces the step as in a real run. Inductor is replaced, since its C++ build takes minutes.
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=compile_graph))
    recipe = replace(PRESETS["swift-gpu"], steps=2, stages=(Stage(1.0, (64, 64), 8),), precision="fp32")
    pairs = find_pairs(dataset)
    data = TrainingData(pairs, validation_pairs=pairs[:1])
    train_model(recipe, tmp_path / "compiled", data, initial_checkpoint=BUNDLED_CHECKPOINT)
    assert len(graphs) == 1, "The step must have no graph break, and must not be recompiled"
    train_model(replace(recipe, compile=False), tmp_path / "eager", data, initial_checkpoint=BUNDLED_CHECKPOINT)
    actual = load_checkpoint(tmp_path / "compiled")
    torch.testing.assert_close(actual.state_dict(), load_checkpoint(tmp_path / "eager").state_dict())
    assert not torch.equal(next(actual.parameters()), next(load_checkpoint(BUNDLED_CHECKPOINT).parameters()))


def test_caution_can_be_set_on_any_checkpoint_and_applies_only_in_evaluation_mode(tmp_path):
    torch.manual_seed(0)
    model = Swift(SwiftSettings())
    images = torch.rand(2, 3, 64, 64)
    save_checkpoint(model, tmp_path / "model.safetensors")
    suppressed_model = initialise_model(SwiftSettings(caution=2), tmp_path)
    assert suppressed_model(images).gain.abs().mean() < 0.5 * model.eval()(images).gain.abs().mean()
    assert torch.equal(suppressed_model.train()(images).gain, model.train()(images).gain)
