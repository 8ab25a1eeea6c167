"""The CPU's downsampling: OpenCV halves a frame while it can, and one loop averages areas for the remaining ratio."""

from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from unshade.core.frame import Buffer, Frame
from unshade.core.types import Array, FloatArray, Size, UIntArray
from unshade.runtime.ops.jit import iterate_indices, select_loop

AreaTaps = tuple[NDArray[np.uint32], FloatArray]
"""(3, length) each: the indices and the weights of the samples that make up each result along an axis."""


def downsample_planes(frame: Frame, size: Size) -> list[Array]:
    """Implement `ArrayOps.downsample_planes`."""
    planes: dict[int, Array] = {}
    for samples, pattern in frame.buffers:
        pixels = samples.reshape(len(samples), -1, len(pattern))
        if len(pattern) == 2:  # OpenCV has no fast path for two channels.
            for index, plane in zip(pattern, cv2.split(pixels), strict=True):
                planes |= Buffer(_halve_repeatedly(plane, size), (index,)).split_planes()
        else:
            pixels = _halve_repeatedly(pixels, size)
            planes |= Buffer(pixels.reshape(len(pixels), -1), pattern).split_planes()
    return [
        _resize_plane(planes[index], size, is_chroma=plane.shape != frame.planes[0].shape)
        for index, plane in enumerate(frame.planes)
    ]


def _halve_repeatedly(pixels: Array, size: Size) -> Array:
    while pixels.shape[1] >= 2 * size[0] and pixels.shape[0] >= 2 * size[1]:
        pixels = cv2.resize(pixels, (pixels.shape[1] // 2, pixels.shape[0] // 2))
    return pixels


def _resize_plane(plane: Array, size: Size, *, is_chroma: bool) -> Array:
    """Subsampled chroma is smooth, so it gets the cheaper filter."""
    height, width = plane.shape
    if is_chroma or width < size[0] or height < size[1]:
        return cv2.resize(plane.astype(np.float32), size)
    if width > 2 * size[0] or height > 2 * size[1]:
        return cv2.resize(plane.astype(np.float32), size, interpolation=cv2.INTER_AREA)
    result = np.empty(size[::-1], np.float32)
    taps_type = "Tuple((uint32[:, ::1], float32[:, ::1]))"
    loop = select_loop(_average_areas, f"{plane.dtype}[:, :], float32[:, ::1], {taps_type}, {taps_type}")
    loop(plane, result, _compute_area_taps(height, size[1]), _compute_area_taps(width, size[0]))
    return result


@lru_cache(16)
def _compute_area_taps(input_length: int, output_length: int) -> AreaTaps:
    """`input_length` must be at most twice `output_length`."""
    edges = np.linspace(0, input_length, output_length + 1)
    indices = np.floor(edges[:-1]) + np.arange(3)[:, None]
    overlaps = np.maximum(np.minimum(indices + 1, edges[1:]) - np.maximum(indices, edges[:-1]), 0)
    return np.minimum(indices, input_length - 1).astype(np.uint32), (overlaps / overlaps.sum(0)).astype(np.float32)


def _average_areas(plane: UIntArray, result: FloatArray, y_taps: AreaTaps, x_taps: AreaTaps) -> None:
    rows, y_weights = y_taps
    columns, x_weights = x_taps
    row = np.empty(plane.shape[1], np.float32)
    for y in range(len(result)):
        for x in iterate_indices(0, len(row)):
            row[x] = (
                y_weights[0, y] * np.float32(plane[rows[0, y], x])
                + y_weights[1, y] * np.float32(plane[rows[1, y], x])
                + y_weights[2, y] * np.float32(plane[rows[2, y], x])
            )
        for x in iterate_indices(0, result.shape[1]):
            result[y, x] = (
                x_weights[0, x] * row[columns[0, x]]
                + x_weights[1, x] * row[columns[1, x]]
                + x_weights[2, x] * row[columns[2, x]]
            )
