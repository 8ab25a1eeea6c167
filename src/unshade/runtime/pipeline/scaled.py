"""The `scaled` mode: one pass at the model's input size, then the temporal filter and guided upsampling."""

from collections.abc import Mapping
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
from unshade.runtime.pipeline.temporal_filter import FilterState, filter_gain_field

GAIN_LIMITS = (-1.0, 3.0)
"""A range of log gain that suffices for real shadows. It bounds the error on out-of-distribution frames."""


def predict_gain_field(ops: ArrayOps, image: Array, mask: Array | None, quarter_turns: int) -> GainField:
    """Run the network on one image.

    Args:
        ops: The implementation for the arrays.
        image: The result of `downsample_frame`.
        mask: The result of `resize_network_mask`.
        quarter_turns: The anticlockwise 90-degree rotations that make the image upright.
    """
    masks = None if mask is None else ops.to_float32(mask).reshape(1, 1, *image.shape[1:])
    gain, matte = ops.run_batched(image.reshape(1, *image.shape), masks, quarter_turns)
    return GainField(image, gain[0].clip(*GAIN_LIMITS), matte[0, 0])


class ScaledPipeline(Pipeline):
    """The default mode as one graph, for a GPU. Its state is the previous frame's `FilterState`."""

    name = "scaled"

    def __init__(self, info: ModelInfo, template: Frame) -> None:
        super().__init__(info, template)
        self._input_size = info.get_input_size(*template.size)

    def process_frame(
        self,
        graph: CompiledGraph,
        frame: Frame,
        mask: BoolMask | None,
        *,
        strength: float,
        has_previous_frame: bool,
        needs_matte: bool,
    ) -> FloatArray:
        resized_mask = resize_network_mask(self._info, mask, self._input_size)
        outputs = graph(self._build_inputs(frame, resized_mask, strength=strength, has_state=has_previous_frame))
        for index, buffer in enumerate(frame.buffers):
            buffer.samples[:] = outputs[f"buffer{index}"]
        return outputs["matte"].copy()

    def _build_example_inputs(self) -> dict[str, NDArray[Any]]:
        mask = np.zeros(self._input_size[::-1], np.uint8) if self._info.takes_mask else None
        return self._build_inputs(self._template, mask, strength=1, has_state=False)

    def _get_state_shapes(self) -> dict[str, tuple[int, ...]]:
        shape = self._input_size[::-1]
        return {"last_image": (3, *shape), "last_gain": (3, *shape), "last_matte": shape, "last_motion": (1,)}

    def _compute_outputs(self, ops: ArrayOps, arrays: Mapping[str, Array]) -> dict[str, Array]:
        frame = self._get_input_frame(ops, arrays)
        controls = arrays["controls"]
        image = downsample_frame(ops, frame, self._input_size)
        predicted = predict_gain_field(ops, image, arrays.get("mask"), frame.quarter_turns)
        previous = GainField(arrays["last_image"], arrays["last_gain"], arrays["last_matte"])
        filtered, motion, _ = filter_gain_field(
            ops, predicted, FilterState(previous, arrays["last_motion"][0], None), controls[HAS_STATE_INDEX]
        )
        return self._render_output(ops, filtered, frame, controls, follow_edges=True) | {
            "matte": filtered.matte,
            "last_image": image,
            "last_gain": filtered.gain,
            "last_matte": filtered.matte,
            "last_motion": motion.reshape(1),
        }
