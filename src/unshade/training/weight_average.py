"""An exponential moving average (EMA) of a model's weights."""

import copy

import torch
from torch import Tensor, nn

from unshade.models.base import Model
from unshade.models.priors import find_frozen_backbones, get_trained_state


class WeightAverage(nn.Module):
    """Averages a model's trained parameters and buffers.

    Args:
        model: The model being trained. It is copied, except for its frozen backbones, which are shared.
        decay: The fraction of the average that each step keeps. It is lower in the first steps, so that a short run's
            average is not dominated by the initial weights.

    Attributes:
        model: The copy, which has the averaged weights.
    """

    def __init__(self, model: Model, decay: float) -> None:
        super().__init__()
        shared_modules = {id(backbone): backbone for backbone in find_frozen_backbones(model).values()}
        self.model = copy.deepcopy(model, shared_modules).requires_grad_(requires_grad=False).eval()
        self._decay = decay
        self._averages: list[Tensor] = []
        self._sources: list[Tensor] = []

    @torch.no_grad()
    def update_weights(self, model: Model, step: int) -> None:
        """Add the current weights to the average.

        Args:
            model: The model being trained. It must stay on its device after the first call.
            step: The index of the step that has just been taken.
        """
        if not self._sources:
            self._averages = _list_float_tensors(self.model)
            self._sources = _list_float_tensors(model)
        torch._foreach_lerp_(self._averages, self._sources, 1 - min(self._decay, step / (step + 9)))


def _list_float_tensors(model: Model) -> list[Tensor]:
    return [tensor for tensor in get_trained_state(model).values() if tensor.is_floating_point()]
