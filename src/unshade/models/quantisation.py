"""8-bit storage of kernels and matrices, with a scale for each output channel. Arithmetic stays in floating point."""

from collections.abc import Mapping

import torch
from torch import Tensor

SCALE_SUFFIX = ":scale"
MIN_QUANTISED_ELEMENTS = 16_384
"""Smaller tensors add little to a file, and include the first and last layers, where errors matter most."""


def quantise_tensors(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return `tensors` with each large one as int8, beside its float32 scales under its name and `SCALE_SUFFIX`."""
    stored = dict(tensors)
    for name, tensor in tensors.items():
        if tensor.ndim > 1 and tensor.numel() >= MIN_QUANTISED_ELEMENTS:
            scale = tensor.abs().amax(tuple(range(1, tensor.ndim)), keepdim=True).clamp(min=1e-12) / 127
            stored[name] = (tensor / scale).round().to(torch.int8)
            stored[name + SCALE_SUFFIX] = scale
    return stored


def dequantise_tensors(stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Invert `quantise_tensors`. Tensors that are not int8 pass through."""
    return {
        name: tensor * stored[name + SCALE_SUFFIX] if tensor.dtype == torch.int8 else tensor
        for name, tensor in stored.items()
        if not name.endswith(SCALE_SUFFIX)
    }
