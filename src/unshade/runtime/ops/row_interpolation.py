"""Upsample one row of a map to a row of samples, whose planes may be interleaved."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unshade.core.types import FloatArray

GROUP_WIDTH = 16
"""The number of samples in one vector of the compiled form."""


class RowTaps(NamedTuple):
    """The cells that each sample is interpolated from, in two forms that give the same result.

    Attributes:
        cells: (2, width) the flat offsets of each sample's two cells.
        weights: (2, width) their weights.
        group_cells: (groups, K) the cells that each run of `GROUP_WIDTH` samples uses.
        group_weights: (groups, K, GROUP_WIDTH) their weights. A vector product with them needs no gather.
    """

    cells: NDArray[np.uint32]
    weights: FloatArray
    group_cells: NDArray[np.uint32]
    group_weights: FloatArray


ROW_TAPS_TYPE = "Tuple((uint32[:, ::1], float32[:, ::1], uint32[:, ::1], float32[:, :, ::1]))"


def build_row_taps(cells: NDArray[np.uint32], weights: FloatArray) -> RowTaps:
    """Return the `RowTaps` that have these `cells` and `weights`."""
    padding = ((0, 0), (0, -cells.shape[1] % GROUP_WIDTH))
    all_cells, all_weights = (
        np.hstack(list(np.pad(values, padding, "edge").reshape(2, -1, GROUP_WIDTH))) for values in (cells, weights)
    )
    order = np.argsort(all_cells, 1)
    sorted_cells = np.take_along_axis(all_cells, order, 1)
    ranks = np.cumsum(np.diff(sorted_cells, axis=1, prepend=sorted_cells[:, :1]) > 0, 1)
    groups = np.arange(len(order))[:, None]
    group_cells = np.zeros((len(order), ranks.max() + 1), np.uint32)
    group_cells[groups, ranks] = sorted_cells
    group_weights = np.zeros((*group_cells.shape, GROUP_WIDTH), np.float32)
    np.add.at(group_weights, (groups, ranks, order % GROUP_WIDTH), np.take_along_axis(all_weights, order, 1))
    return RowTaps(cells, weights, group_cells, group_weights)


def interpolate_row(row: FloatArray, values: FloatArray, taps: RowTaps, left: int, right: int) -> None:
    """Set `row[left:right]`. `numba_extensions` has the compiled form, which fills whole groups.

    Args:
        row: The result, padded to a multiple of `GROUP_WIDTH`.
        values: A flat map, from the start of one of its rows.
        taps: The offsets into `values`, and their weights.
        left: A multiple of `GROUP_WIDTH`.
        right: At most the width of `taps`.
    """
    cells, weights, _, _ = taps
    row[left:right] = (weights[:, left:right] * values[cells[:, left:right]]).sum(0)
