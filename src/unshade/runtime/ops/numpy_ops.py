"""The array operations in NumPy, OpenCV and Numba, optimised for the CPU."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from unshade.core.frame import Frame
from unshade.core.model_info import ModelInfo
from unshade.core.types import Array, FloatArray, Size
from unshade.runtime.ops.affine_kernel import apply_affine_in_place, classify_cell
from unshade.runtime.ops.base import AffineMaps, ArrayOps, PixelFunction
from unshade.runtime.ops.downsample_kernel import downsample_planes
from unshade.runtime.ops.jit import count_samples, is_jit_enabled
from unshade.runtime.ops.pixel_loop import run_pixel_loop
from unshade.runtime.statistics import StageTimer

MAX_BATCH_PIXELS = 4 * 224 * 224
"""The maximum total area of the tiles in one batch."""


class NumpyOps(ArrayOps):
    """The eager implementation. Its `apply_affine` modifies the planes in place.

    Args:
        info: The model's description.
        network: The backend's `run` method.
        stage_timer: Receives the duration of each stage.
    """

    def __init__(
        self, info: ModelInfo, network: Callable[..., tuple[FloatArray, FloatArray]], stage_timer: StageTimer
    ) -> None:
        self.info = info
        self._network = network
        self._stage_timer = stage_timer

    def create_constant(self, values: NDArray[Any]) -> Array:
        return values

    def exp(self, array: Array) -> Array:
        return np.exp(array)

    def log(self, array: Array) -> Array:
        return np.log(array)

    def mean(self, array: Array) -> Array:
        return np.float32(cv2.mean(array)[0])

    def maximum(self, first: Array, second: Array) -> Array:
        return np.maximum(first, second)

    def minimum(self, first: Array, second: Array) -> Array:
        return np.minimum(first, second)

    def concatenate(self, arrays: Sequence[Array], axis: int) -> Array:
        return np.concatenate(arrays, axis) if len(arrays) > 1 else arrays[0]

    def take(self, array: Array, indices: NDArray[np.int64], axis: int) -> Array:
        return array.take(indices, axis)

    def transpose(self, array: Array, axes: Sequence[int]) -> Array:
        return np.ascontiguousarray(array.transpose(axes))

    def to_float32(self, plane: Array) -> Array:
        return plane.astype(np.float32)

    def run_network(self, images: Array, masks: Array | None) -> tuple[Array, Array]:
        return self._network(images, masks)

    def time_stage(self, name: str) -> AbstractContextManager[None]:
        return self._stage_timer.time_stage(name)

    def get_batch_limit(self) -> int | None:
        return super().get_batch_limit() or max(1, MAX_BATCH_PIXELS // self.info.working_pixels)

    def map_pixels(self, function: PixelFunction, maps: Sequence[Array], parameters: Array = None) -> Sequence[Array]:
        if is_jit_enabled():
            return run_pixel_loop(function, maps, parameters)
        return super().map_pixels(function, maps, parameters)

    def box_blur(self, plane: Array, kernel_size: int) -> Array:
        return cv2.blur(plane, (kernel_size, kernel_size))

    def downsample_planes(self, frame: Frame, size: Size) -> list[Array]:
        return downsample_planes(frame, size)

    def apply_affine(self, frame: Frame, maps: AffineMaps, max_values: Array) -> list[Array]:
        count_samples(sum(plane.size for plane in frame.planes))
        (levels,) = self.map_pixels(classify_cell, (maps.slopes, maps.offsets, maps.details), max_values[:, None])
        apply_affine_in_place(frame, maps, levels, max_values)
        return [buffer.samples for buffer in frame.buffers]
