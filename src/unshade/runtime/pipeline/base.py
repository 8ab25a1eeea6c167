"""The base class of the scaled and tiled pipelines, as graphs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, ClassVar, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from unshade.core.frame import ColourEncoding, Frame
from unshade.core.gain_field import GainField
from unshade.core.masks import resize_mask
from unshade.core.model_info import ModelInfo
from unshade.core.types import Array, BoolMask, FloatArray, Size
from unshade.runtime.ops.base import ArrayOps
from unshade.runtime.ops.program import CompiledGraph, GraphSpec
from unshade.runtime.pipeline.upsample import apply_gain_field

MIN_HINT_COVERAGE = 16
"""A downsampled pixel belongs to a hint if the hint's coverage of it, out of 255, exceeds this."""
STRENGTH_INDEX = 0
HAS_STATE_INDEX = 1
"""Indices into the graph input "controls". The second element is 1 if the state is valid, and 0 otherwise."""


def resize_network_mask(info: ModelInfo, mask: BoolMask | None, size: Size) -> NDArray[Any] | None:
    """Return the uint8 mask that the network of `info` takes, at `size`, or None if it takes none."""
    if mask is None:
        return np.zeros(size[::-1], np.uint8) if info.takes_hint else None
    if info.needs_mask:
        return resize_mask(mask, size)
    # Area averaging preserves a stroke that is thinner than a pixel at `size`.
    coverage = cv2.resize(mask.astype(np.uint8, order="C") * np.uint8(255), size, interpolation=cv2.INTER_AREA)
    return (coverage > MIN_HINT_COVERAGE).view(np.uint8)


class Pipeline(ABC):
    """Corrects frames of one layout: the same buffer shapes and patterns, dtype and rotation, in any encoding.

    Args:
        info: The model's description.
        template: A frame of that layout. No reference to its planes is kept.

    Attributes:
        name: The value of `mode` that selects the pipeline.
    """

    name: ClassVar[str]

    def __init__(self, info: ModelInfo, template: Frame) -> None:
        self._info = info
        self._template = template.replace_samples(
            [np.broadcast_to(samples.dtype.type(0), samples.shape) for samples, _ in template.buffers]
        )

    def build_graph_spec(self) -> GraphSpec:
        """Return the computation to compile.

        The caller keeps the compiled graph, since storing it in the pipeline would create a reference cycle.
        """
        return GraphSpec(
            function=self._compute_outputs,
            inputs=self._build_example_inputs(),
            state_shapes=self._get_state_shapes(),
            label="{} {}x{}".format(self.name, *self._template.size),
        )

    @abstractmethod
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
        """Correct a frame in place.

        Args:
            graph: The compiled result of `build_graph_spec`.
            frame: A frame of the pipeline's layout.
            mask: A mask of any resolution in the orientation of the planes, or None.
            strength: The factor applied to the log gain.
            has_previous_frame: Whether `frame` directly follows the last frame that `graph` processed.
            needs_matte: Whether to return the matte even if that is costly.

        Returns:
            The matte at the gain field's size, in 0..1, or None.
        """

    @abstractmethod
    def _build_example_inputs(self) -> dict[str, NDArray[Any]]:
        """Return `GraphSpec.inputs`."""

    @abstractmethod
    def _get_state_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return `GraphSpec.state_shapes`."""

    @abstractmethod
    def _compute_outputs(self, ops: ArrayOps, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """Implement `GraphSpec.function`."""

    def _build_inputs(
        self, frame: Frame, mask: NDArray[Any] | None, *, strength: float, has_state: bool
    ) -> dict[str, NDArray[Any]]:
        inputs = {f"buffer{index}": buffer.samples for index, buffer in enumerate(frame.buffers)}
        inputs["controls"] = np.array([strength, 1 if has_state else 0], np.float32)
        inputs["decoder"] = frame.encoding.decoder
        inputs["encoder"] = frame.encoding.encoder
        return inputs if mask is None else inputs | {"mask": mask}

    def _get_input_frame(self, ops: ArrayOps, arrays: Mapping[str, Array]) -> Frame:
        """The encoding's matrices are inputs, so that one graph serves every colour matrix and range."""
        encoding = cast(ColourEncoding, SimpleNamespace(decoder=arrays["decoder"], encoder=arrays["encoder"]))
        buffers = [ops.load_samples(arrays[f"buffer{index}"]) for index in range(len(self._template.buffers))]
        return replace(self._template.replace_samples(buffers), encoding=encoding)

    def _render_output(
        self, ops: ArrayOps, gain_field: GainField, frame: Frame, controls: Array, *, follow_edges: bool
    ) -> dict[str, Array]:
        scaled_field = replace(gain_field, gain=gain_field.gain * controls[STRENGTH_INDEX])
        buffers = apply_gain_field(ops, scaled_field, frame, follow_edges=follow_edges)
        return {f"buffer{index}": samples for index, samples in enumerate(buffers)}
