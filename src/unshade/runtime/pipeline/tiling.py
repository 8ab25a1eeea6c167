"""The positions and feathering weights of overlapping tiles."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

SUBSAMPLING_FACTORS = (1, 2, 4)


class Tiling:
    """Evenly spaced tiles along one axis.

    Args:
        length: The frame's extent along the axis, in pixels.
        tile_size: A tile's extent.
        overlap: The minimum overlap of neighbouring tiles. At most half of `tile_size` is used.

    Attributes:
        stride: The distance between tiles, which is a whole number of chroma samples.
        indices: (tile_count, tile_size) each tile's pixel indices. Some may exceed `length`.
        weights: (tile_count, tile_size) the feathering weights, which sum to 1 at each pixel.
    """

    def __init__(self, length: int, tile_size: int, overlap: int) -> None:
        alignment = SUBSAMPLING_FACTORS[-1]
        max_stride = max(tile_size - overlap, tile_size // 2) // alignment * alignment
        gap_count = max(0, math.ceil((length - tile_size) / max_stride))
        self.length = length
        self.stride = math.ceil((length - tile_size) / gap_count / alignment) * alignment if gap_count else max_stride
        self.indices = self.stride * np.arange(gap_count + 1)[:, None] + np.arange(tile_size)
        centres = np.arange(tile_size) + 0.5
        ramp = np.minimum(np.minimum(centres, tile_size - centres), tile_size - self.stride)
        ramps = np.tile(ramp, (gap_count + 1, 1))
        self.weights = (ramps / np.bincount(self.indices.ravel(), ramps.ravel())[self.indices]).astype(np.float32)

    def compute_blend_terms(self) -> list[tuple[NDArray[np.int64], NDArray[Any]]]:
        """Express the blending of tiles as a sum of weighted gathers.

        Returns:
            One (indices, weights) pair for each tile that can overlap a pixel. Both arrays have `length` elements;
            `indices` refers to the concatenated tiles, and the weight is 0 where a pixel is outside the tile.
        """
        tile_count, tile_size = self.indices.shape
        pixel_indices = np.arange(self.length)
        terms = []
        for tile_offset in range(min(tile_count, math.ceil(tile_size / self.stride))):
            tile_indices = np.minimum(pixel_indices // self.stride, tile_count - 1) - tile_offset
            local_indices = pixel_indices - tile_indices * self.stride
            is_inside = (tile_indices >= 0) & (local_indices < tile_size)
            indices = np.where(is_inside, tile_indices * tile_size + local_indices, 0)
            terms.append((indices, np.where(is_inside, self.weights.ravel()[indices], np.float32(0))))
        return terms


def reflect_indices(indices: NDArray[np.int64], length: int) -> NDArray[np.int64]:
    """Return indices mapped into `range(length)` by symmetric padding.

    Args:
        indices: Pixel indices, which may exceed `length`.
        length: The frame's extent along the axis.
    """
    wrapped = indices % (2 * length)
    return np.minimum(wrapped, 2 * length - 1 - wrapped)
