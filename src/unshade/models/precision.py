"""Half precision, the same in PyTorch and in an exported graph."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from unshade.errors import ModelError
from unshade.models.base import Model

HALF_LAYER_TYPES = (nn.Conv2d, nn.ConvTranspose2d, nn.Linear, nn.LayerNorm, nn.BatchNorm2d)
HEADROOM = 2


def to_half(model: Model) -> Model:
    """Convert a model's layers to float16. Images, logarithms and the Poisson solver stay in float32.

    Args:
        model: The model, which is changed in place.

    Returns:
        `model`.
    """
    for layer in model.modules():
        if isinstance(layer, HALF_LAYER_TYPES):
            layer.half().register_forward_pre_hook(lambda _, inputs: inputs[0].half())
    return model


@torch.no_grad()
def check_half_range(model: Model, examples: Iterable[tuple[Tensor, ...]]) -> None:
    """Check that a float32 model's activations fit float16, with a factor of `HEADROOM` to spare.

    Args:
        model: The model, before `to_half`.
        examples: The inputs to run it on.

    Raises:
        ModelError: If a layer's input or output is too large.
    """
    names = {layer: name for name, layer in model.named_modules() if isinstance(layer, HALF_LAYER_TYPES)}

    def check_layer(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        peak = float(torch.maximum(inputs[0].abs().max(), output.abs().max()))
        if not HEADROOM * peak < torch.finfo(torch.float16).max:
            raise ModelError(f"{names[layer]} reaches {peak:.3g}, which FP16 cannot hold; use `precision=fp32`")

    hooks = [layer.register_forward_hook(check_layer) for layer in names]
    try:
        for example in examples:
            model.predict_gain_field(*example)
    finally:
        for hook in hooks:
            hook.remove()
