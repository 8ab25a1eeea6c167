"""The CPU's full-size pass: upsample affine coefficients and apply them, only in the tiles where a sample changes.

A tile is the rows between two rows of the maps, by `TILE_WIDTH` samples. Interleaved samples are corrected where they
are, since each sample of a row has its own indices into the maps.
"""

from collections.abc import Callable
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from unshade.core.frame import Buffer, Frame
from unshade.core.parallel import run_parallel
from unshade.core.types import Array, FloatArray, UIntArray
from unshade.runtime.ops.base import AffineMaps
from unshade.runtime.ops.jit import is_jit_enabled, iterate_indices, select_loop
from unshade.runtime.ops.row_interpolation import GROUP_WIDTH, ROW_TAPS_TYPE, RowTaps, build_row_taps, interpolate_row

TILE_WIDTH = 128
SAMPLES_PER_TASK = 400_000
MIN_CHANGE = np.float32(0.45)
"""A smaller change does not survive rounding."""
DETAIL_LEVEL = np.float32(2)
"""The least result of `classify_cell` where the detail term is not zero."""
STEP_SLOPE = np.float32(1e12)
RANGE_MARGIN = np.float32(1.1)
"""A sample may exceed its legal range by this factor."""
Taps = tuple[NDArray[np.uint32], NDArray[np.uint32], FloatArray, FloatArray]
"""For each row of samples: the flat offsets of the two rows of cells that it lies between, and their weights."""
TAPS_TYPE = "Tuple((uint32[::1], uint32[::1], float32[::1], float32[::1]))"


def classify_cell(slope: Array, offset: Array, detail: Array, max_value: Array) -> tuple[Array]:
    """A `PixelFunction` whose result is under 1 if a cell's coefficients change no sample; see `DETAIL_LEVEL`."""
    max_change = abs(slope) * RANGE_MARGIN * max_value + abs(offset)
    return ((max_change / MIN_CHANGE).clip(0, 1) + DETAIL_LEVEL * (detail * STEP_SLOPE).clip(0, 1),)


def _filter_median(samples: UIntArray, medians: UIntArray, tiles: NDArray[np.int64], y_step: int, x_step: int) -> None:
    """Within `x_step` of the left and right borders, the median is only vertical."""
    height, width = samples.shape
    vertical = np.empty(width, samples.dtype)
    for top, bottom, left, right, _ in tiles:
        start = max(left - x_step, 0)
        stop = min(right + x_step, width)
        before = vertical[start:]
        centre = before[x_step:]
        after = centre[x_step:]
        for y in range(top, bottom):
            above = max(y - y_step, 0)
            below = min(y + y_step, height - 1)
            for x in iterate_indices(start, stop):
                low = np.minimum(samples[above, x], samples[below, x])
                high = np.maximum(samples[above, x], samples[below, x])
                vertical[x] = np.minimum(np.maximum(samples[y, x], low), high)
            if start == 0 or stop == width:
                for x in iterate_indices(left, right):
                    medians[y, x] = vertical[x]
            results = medians[y, start + x_step :]
            for x in iterate_indices(0, max(stop - start - 2 * x_step, 0)):
                low = np.minimum(before[x], after[x])
                high = np.maximum(before[x], after[x])
                results[x] = np.minimum(np.maximum(centre[x], low), high)


def _apply_to_tiles(
    samples: UIntArray,
    medians: UIntArray,
    tiles: NDArray[np.int64],
    maps: tuple[FloatArray, ...],
    max_values: FloatArray,
    y_taps: Taps,
    x_taps: RowTaps,
) -> None:
    """Only the two rows of each map that are in use are upsampled horizontally, so that they stay in the cache."""
    width = samples.shape[1]
    rows = np.empty((3, 2, (width // GROUP_WIDTH + 1) * GROUP_WIDTH), np.float32)
    row_offsets = np.full((3, 2, width // TILE_WIDTH + 1), -1)
    changes = np.zeros(width, np.float32)
    for top, bottom, left, right, has_detail in tiles:
        column = left // TILE_WIDTH
        # The previous tile's lower row is this tile's upper row, and is kept in its slot.
        upper = 1 if row_offsets[0, 1, column] == y_taps[0][top] else 0
        lower = 1 - upper
        for index in range(3 if has_detail else 2):
            for slot, row_offset in ((upper, y_taps[0][top]), (lower, y_taps[1][top])):
                if row_offsets[index, slot, column] != row_offset:
                    row_offsets[index, slot, column] = row_offset
                    interpolate_row(rows[index, slot], maps[index][row_offset:], x_taps, left, right)
        for x in iterate_indices(left, right):
            changes[x] = 0
        for y in range(top, bottom):
            upper_weight = y_taps[2][y]
            lower_weight = y_taps[3][y]
            if has_detail:
                for x in iterate_indices(left, right):
                    detail = upper_weight * rows[2, upper, x] + lower_weight * rows[2, lower, x]
                    changes[x] = detail * (np.float32(samples[y, x]) - np.float32(medians[y, x]))
            for x in iterate_indices(left, right):
                sample = np.float32(samples[y, x])
                slope = upper_weight * rows[0, upper, x] + lower_weight * rows[0, lower, x]
                offset = upper_weight * rows[1, upper, x] + lower_weight * rows[1, lower, x]
                result = np.maximum(sample + slope * sample + offset + changes[x], np.float32(0))
                samples[y, x] = np.int32(np.minimum(result, np.maximum(sample, max_values[x])) + np.float32(0.5))


class _Tiling(NamedTuple):
    """What depends only on a buffer's layout.

    Attributes:
        y_taps, x_taps: The taps of each row, and of each sample of a row.
        plane_indices: The plane of each sample of a row; 0 for alpha, whose weights are zero.
        tiles: (rows, columns, 4) the top, bottom, left and right of each tile.
        first_cells: The flat index of the top left cell of each tile, into an (h, w) map.
        cell_window: A kernel that covers the cells of any tile.
    """

    y_taps: Taps
    x_taps: RowTaps
    plane_indices: NDArray[np.int64]
    tiles: NDArray[np.int64]
    first_cells: NDArray[np.int64]
    cell_window: NDArray[np.uint8]


def _compute_taps(sample_count: int, cell_count: int) -> NDArray[np.float64]:
    """Return (4, sample_count): the two cells that each sample lies between, and their weights."""
    positions = np.clip((np.arange(sample_count) + 0.5) * cell_count / sample_count - 0.5, 0, cell_count - 1)
    fractions, cells = np.modf(positions)
    return np.array([cells, np.minimum(cells + 1, cell_count - 1), 1 - fractions, fractions])


@lru_cache(16)
def _build_tiling(
    shape: tuple[int, int], pattern: tuple[int | None, ...], map_shape: tuple[int, int], tile_width: int
) -> _Tiling:
    height, width = shape
    y_taps = _compute_taps(height, map_shape[0])
    x_taps = np.zeros((6, width))  # The four rows of taps, the plane's index, and whether the sample is not alpha.
    for index, view in Buffer(x_taps, pattern).split_planes().items():
        view[:4] = _compute_taps(view.shape[1], map_shape[1])
        view[4:] = [[index], [1]]
    plane_indices = x_taps[4].astype(np.int64)
    map_rows, tops = np.unique(y_taps[0].astype(np.int64), return_index=True)
    lefts = np.arange(0, width, tile_width)
    first_columns = np.minimum.reduceat(np.where(x_taps[5], x_taps[0], map_shape[1] - 1), lefts).astype(np.int64)
    window_width = int(max(1, *(np.maximum.reduceat(x_taps[1], lefts) - first_columns + 1)))
    edges = (tops[:, None], np.append(tops[1:], height)[:, None], lefts, np.append(lefts[1:], width))
    first_rows, second_rows = (y_taps[:2] * map_shape[1]).astype(np.uint32)
    x_cells = x_taps[:2] + plane_indices * map_shape[0] * map_shape[1]
    return _Tiling(
        (first_rows, second_rows, y_taps[2].astype(np.float32), y_taps[3].astype(np.float32)),
        build_row_taps(x_cells.astype(np.uint32), x_taps[2:4].astype(np.float32)),
        plane_indices,
        np.dstack(np.broadcast_arrays(*edges)),
        map_rows[:, None] * map_shape[1] + first_columns,
        np.ones((2, window_width), np.uint8),
    )


def _split_tasks(function: Callable[..., None], tiles: NDArray[np.int64], **arguments: Any) -> list[Callable[[], None]]:
    """Return calls of `function` on runs of `tiles`, with about `SAMPLES_PER_TASK` samples in each."""
    if not len(tiles):
        return []
    top, bottom, left, right, _ = tiles[len(tiles) // 2]
    step = 1 + SAMPLES_PER_TASK // ((bottom - top) * max(right - left, TILE_WIDTH))
    return [partial(function, tiles=tiles[start : start + step], **arguments) for start in range(0, len(tiles), step)]


def apply_affine_in_place(frame: Frame, maps: AffineMaps, levels: FloatArray, max_values: FloatArray) -> None:
    """Implement `ArrayOps.apply_affine`, on as many threads as `run_parallel` uses.

    Args:
        frame: A frame with writable planes.
        maps: The coefficients of each plane, at the gain field's size.
        levels: (P, h, w) the result of `classify_cell`.
        max_values: The largest legal sample of each plane.
    """
    flat_maps = (maps.slopes.ravel(), maps.offsets.ravel(), maps.details.ravel())
    radius = maps.get_median_radius(frame.size)
    is_compiled = is_jit_enabled()
    median_tasks = []
    affine_tasks = []
    for samples, pattern in frame.buffers:
        tiling = _build_tiling(
            samples.shape, pattern, levels.shape[1:], TILE_WIDTH if is_compiled else samples.shape[1]
        )
        indices = [index for index in pattern if index is not None]
        cell_levels = reduce(np.maximum, (levels[index].astype(np.uint8) for index in set(indices)))
        tile_levels = cv2.dilate(cell_levels, tiling.cell_window, anchor=(0, 0)).take(tiling.first_cells)
        is_active = tile_levels > 0
        has_detail = tile_levels[is_active] >= DETAIL_LEVEL
        tiles = np.column_stack([tiling.tiles[is_active], has_detail])
        medians = np.empty(samples.shape, samples.dtype)
        types = f"{samples.dtype}[:, :], {samples.dtype}[:, ::1], int64[:, ::1]"
        median_tasks += _split_tasks(
            partial(select_loop(_filter_median, f"{types}, int64, int64"), samples, medians),
            tiles[has_detail],
            y_step=radius,
            x_step=radius * len(pattern) // pattern.count(min(indices)),
        )
        types += f", UniTuple(float32[::1], 3), float32[::1], {TAPS_TYPE}, {ROW_TAPS_TYPE}"
        affine_tasks += _split_tasks(
            partial(select_loop(_apply_to_tiles, types), samples, medians),
            tiles,
            maps=flat_maps,
            max_values=max_values[tiling.plane_indices],
            y_taps=tiling.y_taps,
            x_taps=tuple(tiling.x_taps),
        )
    # A median reads its neighbours' samples, so all are computed before any sample changes.
    for tasks in (median_tasks, affine_tasks):
        run_parallel(tasks, is_serial=not is_compiled)
