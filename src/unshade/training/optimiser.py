"""Build a recipe's optimiser and learning-rate schedule."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.lr_scheduler import LambdaLR

from unshade.models.base import Model
from unshade.training.muon import Muon, is_muon_parameter
from unshade.training.recipe import Recipe


def build_schedule(recipe: Recipe, step_count: int, peak_rate: float) -> Callable[[int], float]:
    """Build a schedule that warms up, stays constant, and then decays to `recipe.final_rate`.

    Args:
        recipe: The warm-up and decay settings.
        step_count: The run's length.
        peak_rate: The parameter group's peak learning rate.

    Returns:
        A function from a step's index to its learning rate, as a fraction of `peak_rate`.
    """
    min_factor = min(1.0, recipe.final_rate / peak_rate) if peak_rate else 0.0
    warmup_steps = max(1, min(max(recipe.warmup_steps, recipe.warmup_until * step_count), step_count))

    def compute_factor(step: int) -> float:
        remaining = min(1.0, (1 - step / step_count) / (1 - recipe.decay_from))
        decay_factors = {"linear": remaining, "cosine": (1 - math.cos(math.pi * remaining)) / 2, "constant": 1.0}
        return min((step + 1) / warmup_steps, min_factor + (1 - min_factor) * decay_factors[recipe.schedule])

    return compute_factor


def build_optimiser(model: Model, recipe: Recipe, step_count: int) -> tuple[torch.optim.Optimizer, LambdaLR]:
    """Build an optimiser for a model's trainable parameters.

    Args:
        model: The model. Its submodules `encoder`, `hints` (PF's prior adapters) and `adapters` (`large`'s) have their
            own learning rates.
        recipe: The optimiser's settings.
        step_count: The run's length.

    Returns:
        The optimiser, and a scheduler to advance at each step.
    """
    rate_multipliers = {"encoder": recipe.encoder_rate, "hints": recipe.prior_rate}
    if recipe.adapter_rate is not None:
        rate_multipliers["adapters"] = recipe.adapter_rate
    groups: dict[tuple[bool, str], dict[str, Any]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            submodule_name = name.partition(".")[0]
            is_adapter = submodule_name == "adapters" and recipe.adapter_rate is not None
            is_matrix = is_muon_parameter(parameter) and not is_adapter
            empty_group = {
                "params": [],
                "muon": is_matrix,
                "lr": recipe.learning_rate * rate_multipliers.get(submodule_name, 1),
                "weight_decay": recipe.weight_decay if is_matrix else 0.0,
            }
            group_key = (is_matrix, submodule_name if submodule_name in rate_multipliers else "")
            groups.setdefault(group_key, empty_group)["params"].append(parameter)
    is_fused = (
        not recipe.max_gradient_norm
    )  # Lightning cannot clip the gradients of a fused optimiser in mixed precision.
    optimiser = (
        Muon(groups.values()) if recipe.optimiser == "muon" else torch.optim.AdamW(groups.values(), fused=is_fused)
    )
    schedules = [build_schedule(recipe, step_count, group["lr"]) for group in optimiser.param_groups]
    return optimiser, LambdaLR(optimiser, schedules)
