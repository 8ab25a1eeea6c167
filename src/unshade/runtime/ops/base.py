"""The interface of the array operations, so that one pipeline serves both the CPU and a GPU's graph."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unshade.core.frame import Frame
from unshade.core.model_info import ModelInfo
from unshade.core.types import Array, Size

PixelFunction = Callable[..., tuple[Array, ...]]
"""Maps float32 values to a tuple of them, using only arithmetic, `abs`, the method `clip`, and float32 constants."""
ONE = np.float32(1)
"""For a `PixelFunction`, in which Numba would promote arithmetic with a Python number to float64."""
MEDIAN_RADIUS_CELLS = 0.45
"""The widest line that counts as fine detail, in cells of the gain field."""


@dataclass(frozen=True)
class AffineMaps:
    """(P, h, w) coefficients that add `slope * x + offset + detail * (x - median)` to a plane's sample `x`.

    `median` is the separable median of three samples that are `get_median_radius` apart, so the last term affects thin
    lines, but not steps.
    """

    slopes: Array
    offsets: Array
    details: Array

    def get_median_radius(self, frame_size: Size) -> int:
        """Return the median's radius in pixels, for a frame of `frame_size`."""
        cell_area = frame_size[0] * frame_size[1] / (self.slopes.shape[1] * self.slopes.shape[2])
        return max(1, round(MEDIAN_RADIUS_CELLS * math.sqrt(cell_area)))


class ArrayOps(ABC):
    """Operations on one library's arrays, which must support `shape`, `reshape`, `clip`, slicing and arithmetic.

    A method that is named after a NumPy function has that function's arguments and result.

    Attributes:
        info: The description of the model that `run_network` runs.
    """

    info: ModelInfo

    @abstractmethod
    def exp(self, array: Array) -> Array: ...

    @abstractmethod
    def log(self, array: Array) -> Array: ...

    @abstractmethod
    def mean(self, array: Array) -> Array:
        """Return the mean of an (h, w) array."""

    @abstractmethod
    def maximum(self, first: Array, second: Array) -> Array: ...

    @abstractmethod
    def minimum(self, first: Array, second: Array) -> Array: ...

    @abstractmethod
    def concatenate(self, arrays: Sequence[Array], axis: int) -> Array: ...

    @abstractmethod
    def take(self, array: Array, indices: NDArray[np.int64], axis: int) -> Array: ...

    @abstractmethod
    def transpose(self, array: Array, axes: Sequence[int]) -> Array: ...

    def stack(self, planes: Sequence[Array]) -> Array:
        return self.concatenate([plane.reshape(1, *plane.shape) for plane in planes], 0)

    @abstractmethod
    def create_constant(self, values: NDArray[Any]) -> Array:
        """Return the NumPy array `values` as an array of this library."""

    @abstractmethod
    def to_float32(self, plane: Array) -> Array:
        """Return the integer samples of `plane` as float32, with no scaling."""

    def load_samples(self, samples: Array) -> Array:
        """Return a buffer's integer samples in the form that `downsample_planes` and `apply_affine` take."""
        return samples

    @abstractmethod
    def run_network(self, images: Array, masks: Array | None) -> tuple[Array, Array]:
        """Run the network once. The arguments and the result are those of `Backend.run`."""

    def map_pixels(self, function: PixelFunction, maps: Sequence[Array], parameters: Array = None) -> Sequence[Array]:
        """Apply a function to every pixel. The CPU's implementation compiles it into one loop.

        Args:
            function: Takes one value of each of `maps`, and then one row of `parameters`.
            maps: (h, w) or (P, h, w) float32 arrays.
            parameters: (P, K) float32, or None.

        Returns:
            Each of the function's results: (P, h, w), or (h, w) if `parameters` is None.
        """
        if parameters is None:
            return function(*maps)
        return function(*maps, *(parameters[:, index].reshape(-1, 1, 1) for index in range(parameters.shape[1])))

    @abstractmethod
    def box_blur(self, plane: Array, kernel_size: int) -> Array:
        """Return the local mean of a plane, with reflected borders.

        Args:
            plane: (h, w) float32.
            kernel_size: The width and height of the window.
        """

    @abstractmethod
    def downsample_planes(self, frame: Frame, size: Size) -> list[Array]:
        """Resize a frame's planes: by area averaging if they are larger than `size`, and otherwise bilinearly.

        Args:
            frame: The input.
            size: The result's (width, height).

        Returns:
            Each plane as float32 samples on the input's scale.
        """

    @abstractmethod
    def apply_affine(self, frame: Frame, maps: AffineMaps, max_values: Array) -> list[Array]:
        """Upsample affine coefficients to each plane's size, and apply them.

        Args:
            frame: The input.
            maps: The coefficients of each plane.
            max_values: (P,) limits. A result is clipped to its limit, or to the input sample if that is larger.

        Returns:
            The corrected samples of each of `frame.buffers`, which may be the frame's own, modified in place.
        """

    def time_stage(self, name: str) -> AbstractContextManager[None]:
        """Return a context manager that times a stage. Inside a graph, stages cannot be timed, so it does nothing.

        Args:
            name: The stage's key in `stages_ms`.
        """
        return nullcontext()

    def get_batch_limit(self) -> int | None:
        """Return the maximum batch size of `run_network`, or None if there is no limit."""
        return None if self.info.batches else 1

    def rotate90(self, maps: Array, quarter_turns: int) -> Array:
        """Return maps rotated anticlockwise.

        Args:
            maps: (N, C, h, w).
            quarter_turns: The number of 90-degree rotations. It may be negative.
        """
        for _ in range(quarter_turns % 4):
            maps = self.transpose(self.take(maps, np.arange(maps.shape[3])[::-1], 3), (0, 1, 3, 2))
        return maps

    def run_batched(self, images: Array, masks: Array | None, quarter_turns: int) -> tuple[Array, Array]:
        """Run the network on any number of images, in batches of at most `get_batch_limit`.

        Args:
            images: (N, 3, h, w) RGB, which is clipped to 0..1.
            masks: (N, 1, h, w), or None if the model takes no mask.
            quarter_turns: The anticlockwise 90-degree rotations that make the images upright for the network.

        Returns:
            The (N, 3, h, w) log gain and the (N, 1, h, w) matte, in the orientation of `images`.
        """
        images = self.rotate90(images.clip(0, 1), quarter_turns)
        masks = None if masks is None else self.rotate90(masks, quarter_turns)
        batch_size = self.get_batch_limit() or images.shape[0]
        batches = (slice(start, start + batch_size) for start in range(0, images.shape[0], batch_size))
        with self.time_stage("network"):
            outputs = [self.run_network(images[batch], None if masks is None else masks[batch]) for batch in batches]
        gain, matte = (self.rotate90(self.concatenate(maps, 0), -quarter_turns) for maps in zip(*outputs, strict=True))
        return gain, matte
