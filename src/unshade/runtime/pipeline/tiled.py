"""The `tiled` mode, as in the papers: the model runs at the frame's resolution, on overlapping, feathered tiles.

A frame is processed in bands of one row of tiles, so that memory use depends only on its width.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unshade.core.frame import Frame
from unshade.core.gain_field import GainField
from unshade.core.model_info import ModelInfo
from unshade.core.types import Array, BoolMask, FloatArray
from unshade.runtime.ops.base import ArrayOps
from unshade.runtime.ops.program import CompiledGraph
from unshade.runtime.pipeline.base import HAS_STATE_INDEX, Pipeline, resize_network_mask
from unshade.runtime.pipeline.downsample import downsample_frame
from unshade.runtime.pipeline.tiling import SUBSAMPLING_FACTORS, Tiling, reflect_indices


class TiledPipeline(Pipeline):
    """Outputs the model's result with no temporal filter and no gain limit.

    Its state is the weighted gain and matte of the rows that the previous band has in common with the next.
    """

    name = "tiled"

    def __init__(self, info: ModelInfo, template: Frame) -> None:
        super().__init__(info, replace(template, packed=None))
        width, height = template.size
        self._y_tiling = Tiling(height, info.tile_size, info.tile_overlap)
        self._x_tiling = Tiling(width, info.tile_size, info.tile_overlap)
        self._column_indices = reflect_indices(self._x_tiling.indices.ravel(), width)
        self._blend_terms = self._x_tiling.compute_blend_terms()
        self._subsampling_factors = [
            next(factor for factor in SUBSAMPLING_FACTORS if math.ceil(height / factor) == len(plane))
            for plane in template.planes
        ]

    def process_frame(
        self,
        graph: CompiledGraph,
        frame: Frame,
        mask: BoolMask | None,
        *,
        strength: float,
        has_previous_frame: bool,
        needs_matte: bool,
    ) -> FloatArray | None:
        resized_mask = resize_network_mask(self._info, mask, frame.size)
        matte = np.empty(frame.planes[0].shape, np.float32) if needs_matte else None
        band_count = len(self._y_tiling.indices)
        stride = self._y_tiling.stride
        for band_index in range(band_count):
            outputs = graph(self._build_band_inputs(frame, resized_mask, band_index, strength=strength))
            top = band_index * stride
            destinations = [
                (f"buffer{index}", plane, self._subsampling_factors[index]) for index, plane in enumerate(frame.planes)
            ]
            for name, plane, factor in destinations if matte is None else [*destinations, ("matte", matte, 1)]:
                finished_rows = plane[top // factor : (top + stride) // factor if band_index < band_count - 1 else None]
                finished_rows[:] = outputs[name][: len(finished_rows)]
        return matte

    def _build_example_inputs(self) -> dict[str, NDArray[Any]]:
        mask = np.zeros((self._info.tile_size, self._x_tiling.length), np.uint8) if self._info.takes_mask else None
        return self._build_band_inputs(self._template, mask, 0, strength=1)

    def _get_state_shapes(self) -> dict[str, tuple[int, ...]]:
        return {"overlap": (4, self._info.tile_size - self._y_tiling.stride, self._x_tiling.length)}

    def _build_band_inputs(
        self, frame: Frame, mask: NDArray[Any] | None, band_index: int, *, strength: float
    ) -> dict[str, NDArray[Any]]:
        row_indices = self._y_tiling.indices[band_index]
        planes = [
            plane[reflect_indices(row_indices[::factor] // factor, len(plane))]
            for plane, factor in zip(frame.planes, self._subsampling_factors, strict=True)
        ]
        band_mask = None if mask is None else mask[reflect_indices(row_indices, len(mask))]
        band = Frame(tuple(planes), frame.encoding)
        inputs = self._build_inputs(band, band_mask, strength=strength, has_state=band_index > 0)
        return inputs | {"feather": self._y_tiling.weights[band_index, :, None]}

    def _split_tiles(self, ops: ArrayOps, band: Array) -> Array:
        """Convert (C, tile_size, width) to (tile_count, C, tile_size, tile_size)."""
        tile_size = self._info.tile_size
        tiles = ops.take(band, self._column_indices, 2).reshape(band.shape[0], tile_size, -1, tile_size)
        return ops.transpose(tiles, (2, 0, 1, 3))

    def _blend_tiles(self, ops: ArrayOps, tiles: Array) -> Array:
        """Convert (tile_count, C, tile_size, tile_size) to (C, tile_size, width), with horizontal feathering."""
        row = ops.transpose(tiles, (1, 2, 0, 3)).reshape(tiles.shape[1], self._info.tile_size, -1)
        first_term, *other_terms = (
            ops.take(row, indices, 2) * ops.create_constant(weights) for indices, weights in self._blend_terms
        )
        return sum(other_terms, first_term)

    def _compute_outputs(self, ops: ArrayOps, arrays: Mapping[str, Array]) -> dict[str, Array]:
        frame = self._get_input_frame(ops, arrays)
        stride = self._y_tiling.stride
        overlap_height = self._info.tile_size - stride
        with ops.time_stage("shrink"):
            image = downsample_frame(ops, frame, frame.size)
            tiles = self._split_tiles(ops, image)
            masks = None
            if "mask" in arrays:
                masks = self._split_tiles(ops, ops.to_float32(arrays["mask"]).reshape(1, self._info.tile_size, -1))
        gain, matte = ops.run_batched(tiles, masks, frame.quarter_turns)
        with ops.time_stage("apply"):
            maps = self._blend_tiles(ops, ops.concatenate([gain, matte], 1)) * arrays["feather"]
            top_rows = maps[:, :overlap_height] + arrays["overlap"] * arrays["controls"][HAS_STATE_INDEX]
            maps = ops.concatenate([top_rows, maps[:, overlap_height:]], 1)
            gain_field = GainField(image, maps[:3], maps[3])
            planes = self._render_output(ops, gain_field, frame, arrays["controls"], follow_edges=False)
            return planes | {"matte": gain_field.matte, "overlap": maps[:, stride:]}
