from dataclasses import replace
from pathlib import Path

import pytest
import torch

from unshade.models.base import Restoration
from unshade.models.homoformer import Block
from unshade.training.lightning_module import TrainingModule
from unshade.training.losses import Criterion
from unshade.training.mixup import apply_mixup
from unshade.training.optimiser import build_schedule
from unshade.training.presets import PRESETS
from unshade.training.recipe import LossWeights
from unshade.training.recipe_io import apply_overrides, read_overrides
from unshade.training.sampling.dataset import Batch

from support.tiny_models import build_tiny_model, make_input_tensors


@torch.no_grad()
def test_training_shuffles_each_sample_separately_and_restores_the_order():
    torch.manual_seed(0)
    features = torch.randn(1, 16, 16, 4).repeat(2, 1, 1, 1)
    block = Block(4, 1, 16, seed=0).train()
    assert not torch.allclose(*block(features))
    single_window = features[:, :8, :8]  # Attention within one window does not depend on the order.
    assert torch.allclose(block(single_window), block.eval()(single_window), atol=1e-5)


@torch.no_grad()
def test_stochastic_depth_follows_the_official_schedule_in_training_only():
    model = build_tiny_model("pf")
    expected = model(*make_input_tensors()).image
    TrainingModule(model, PRESETS["pf"], [])
    blocks = [module for module in model.modules() if isinstance(module, Block)]
    probabilities = [index / 70 for index in range(8)]
    assert [block.drop_probability for block in blocks] == pytest.approx(
        [*probabilities, 0.1, 0.1, *probabilities[::-1]]
    )
    features = torch.randn(400, 8, 8, 32)
    blocks[7].drop_probability = 0.5
    is_unchanged = (blocks[7](features) == features).flatten(1).all(1)
    assert is_unchanged.float().mean() == pytest.approx(0.25, abs=0.08)
    assert torch.equal(model.eval()(*make_input_tensors()).image, expected)


def test_mixup_blends_every_tensor_of_a_sample_with_one_weight():
    torch.manual_seed(0)
    images = torch.rand(8, 3, 4, 4)
    mixed = apply_mixup(Batch(images, 1 - images, images[:, :1], torch.ones(8, 1, 4, 4)))
    assert not torch.allclose(mixed.input, images)
    assert torch.allclose(mixed.target, 1 - mixed.input, atol=1e-6)
    assert torch.allclose(mixed.mask, mixed.input[:, :1])


def test_clamped_loss_ignores_overshoot():
    white = torch.ones(1, 3, 4, 4)
    batch = Batch(white, white, white[:, :1], white[:, :1])
    losses = [
        Criterion(LossWeights(l1=1, clamp=clamp))(Restoration(white + 0.5), batch)["l1"] for clamp in (False, True)
    ]
    assert losses == [0.5, 0]


def test_regimen_recipe_warms_up_for_five_epochs():
    recipe = apply_overrides(
        PRESETS["pf"], read_overrides(Path(__file__).parents[2] / "recipes/homoformer-regimen.yaml")
    )
    assert recipe.count_steps(80) == 4000
    schedule = build_schedule(replace(recipe, final_rate=0), 4000, recipe.learning_rate)
    assert [schedule(step) for step in (24, 50, 2025, 4000)] == pytest.approx([0.5, 1, 0.5, 0])
