"""The frame pipeline's operations on PyTorch tensors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from unshade.core.types import Array, Size
from unshade.models.base import Model
from unshade.runtime.ops.graph_ops import GraphOps


class TorchOps(GraphOps):
    """The implementation on tensors.

    Args:
        model: The network, which must already be on `device`.
        device: The device of every tensor.
    """

    def __init__(self, model: Model, device: torch.device) -> None:
        self.info = replace(model.info, batches=True)
        self.device = device
        self._model = model
        self._constants: dict[object, Tensor] = {}

    def create_constant(self, values: NDArray[Any]) -> Array:
        # Constants are cached, since no upload is allowed during CUDA graph capture.
        key = (values.shape, values.dtype, values.tobytes())
        if key not in self._constants:
            self._constants[key] = torch.tensor(values.copy(), device=self.device)
        return self._constants[key]

    def exp(self, array: Array) -> Array:
        return torch.exp(array)

    def log(self, array: Array) -> Array:
        return torch.log(array)

    def mean(self, array: Array) -> Array:
        return torch.mean(array)

    def maximum(self, first: Array, second: Array) -> Array:
        return torch.maximum(first, second)

    def minimum(self, first: Array, second: Array) -> Array:
        return torch.minimum(first, second)

    def concatenate(self, arrays: Sequence[Array], axis: int) -> Array:
        return torch.cat(list(arrays), axis) if len(arrays) > 1 else arrays[0]

    def take(self, array: Array, indices: NDArray[np.int64], axis: int) -> Array:
        return array.index_select(axis, self.create_constant(indices))

    def transpose(self, array: Array, axes: Sequence[int]) -> Array:
        return array.permute(*axes)

    def resize_bilinear(self, plane: Array, size: Size) -> Array:
        if plane.shape == size[::-1]:
            return plane
        return functional.interpolate(plane[None, None], size[::-1], mode="bilinear")[0, 0]

    def to_float32(self, plane: Array) -> Array:
        return plane.float()

    def to_uint8(self, plane: Array) -> Array:
        return plane.round().byte()

    def run_network(self, images: Array, masks: Array | None) -> tuple[Array, Array]:
        gain, matte = self._model.predict_gain_field(images.contiguous(memory_format=torch.channels_last), masks)
        return gain.float(), matte.float()
