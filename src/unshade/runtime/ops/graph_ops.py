"""The image operations as matrix products and elementwise arithmetic, which suit a GPU's graph."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from unshade.core.frame import Buffer, Frame
from unshade.core.types import Array, Size
from unshade.runtime.ops.base import AffineMaps, ArrayOps


class GraphOps(ArrayOps):
    """The base of the ONNX and PyTorch implementations. A frame's samples are 8-bit values in float32."""

    @abstractmethod
    def resize_bilinear(self, plane: Array, size: Size) -> Array:
        """Return a plane resized by interpolation between pixel centres.

        Args:
            plane: (h, w) float32.
            size: The result's (width, height).
        """

    @abstractmethod
    def to_uint8(self, plane: Array) -> Array:
        """Return `plane`, whose values must be in 0..255, rounded to uint8."""

    def load_samples(self, samples: Array) -> Array:
        return self.to_float32(samples)

    def box_blur(self, plane: Array, kernel_size: int) -> Array:
        y_matrix, x_matrix = (cv2.blur(np.eye(length, dtype=np.float32), (1, kernel_size)) for length in plane.shape)
        return self.create_constant(y_matrix) @ plane @ self.create_constant(x_matrix.T)

    def downsample_planes(self, frame: Frame, size: Size) -> list[Array]:
        return [self._downsample_plane(plane, size) for plane in frame.planes]

    def apply_affine(self, frame: Frame, maps: AffineMaps, max_values: Array) -> list[Array]:
        results = []
        for index, samples in enumerate(frame.planes):
            size = (samples.shape[1], samples.shape[0])
            change = self.resize_bilinear(maps.slopes[index], size) * samples
            change = change + self.resize_bilinear(maps.offsets[index], size)
            if size == frame.size:
                medians = self._filter_median(samples, maps.get_median_radius(size))
                change = change + self.resize_bilinear(maps.details[index], size) * (samples - medians)
            limit = self.maximum(samples, max_values[index])
            results.append(self.minimum((samples + change).clip(0, 255), limit))
        return [self.to_uint8(self._interleave_planes(results, buffer)) for buffer in frame.buffers]

    def _downsample_plane(self, samples: Array, size: Size) -> Array:
        height, width = samples.shape
        if width <= size[0] and height <= size[1]:
            return self.resize_bilinear(samples, size)
        y_matrix = _build_resize_matrix(height, size[1])
        x_matrix = _build_resize_matrix(width, size[0])
        return self.create_constant(y_matrix) @ samples @ self.create_constant(x_matrix.T)

    def _filter_median(self, samples: Array, radius: int) -> Array:
        for axis, length in enumerate(samples.shape):
            before, after = (
                self.take(samples, (np.arange(length) + shift).clip(0, length - 1), axis) for shift in (-radius, radius)
            )
            samples = self.maximum(self.minimum(before, samples), self.minimum(self.maximum(before, samples), after))
        return samples

    def _interleave_planes(self, planes: Sequence[Array], buffer: Buffer) -> Array:
        """Return `planes` in the layout of `buffer`, with its alpha samples."""
        pattern = buffer.pattern
        height = buffer.samples.shape[0]
        channels = []
        for position, index in enumerate(pattern):
            if index is None:
                channels.append(buffer.samples[:, position :: len(pattern)])
            else:
                channels.append(planes[index][:, pattern[:position].count(index) :: pattern.count(index)])
        return self.concatenate([channel.reshape(height, -1, 1) for channel in channels], 2).reshape(height, -1)


def _build_resize_matrix(input_length: int, output_length: int) -> NDArray[Any]:
    """Return the (output_length, input_length) matrix that resizes along one axis."""
    interpolation = cv2.INTER_AREA if output_length < input_length else cv2.INTER_LINEAR
    identity = np.eye(input_length, dtype=np.float32)
    return cv2.resize(identity, (input_length, output_length), interpolation=interpolation)
