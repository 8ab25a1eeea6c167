"""The specification of a computation on arrays, which is run eagerly on the CPU or compiled for a GPU."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unshade.core.types import Array
from unshade.runtime.ops.base import ArrayOps

Arrays = Mapping[str, NDArray[Any]]
CompiledGraph = Callable[[Arrays], Arrays]
"""Maps a `GraphSpec`'s inputs to its outputs, which are valid until the next call. It is not thread-safe."""


@dataclass(frozen=True, kw_only=True)
class GraphSpec:
    """A computation on arrays of fixed shapes.

    Attributes:
        function: Maps the inputs and the state, by name, to the outputs and the next state.
        inputs: An example of each input, which defines its shape and dtype.
        state_shapes: The shapes of the float32 arrays that persist between calls. They are initially zero.
        label: A short description for messages, such as "scaled 1920x1080".
    """

    function: Callable[[ArrayOps, Mapping[str, Array]], dict[str, Array]]
    inputs: Arrays
    state_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    label: str = ""

    def allocate_state(self) -> dict[str, NDArray[Any]]:
        """Return the initial state."""
        return {name: np.zeros(shape, np.float32) for name, shape in self.state_shapes.items()}

    def allocate_inputs(self) -> dict[str, NDArray[Any]]:
        """Return a zero-filled array for each input, and the initial state."""
        return {name: np.zeros(array.shape, array.dtype) for name, array in self.inputs.items()} | self.allocate_state()


def compile_eager(spec: GraphSpec, ops: ArrayOps) -> CompiledGraph:
    """Return a `CompiledGraph` that calls `spec.function` directly and keeps its state.

    Args:
        spec: The computation.
        ops: An implementation on NumPy arrays.
    """
    state = spec.allocate_state()

    def run_graph(inputs: Arrays) -> Arrays:
        outputs = spec.function(ops, {**inputs, **state})
        state.update({name: outputs.pop(name) for name in state})
        return outputs

    return run_graph


def build_network_spec(images: NDArray[Any], masks: NDArray[Any] | None) -> GraphSpec:
    """Specify a graph that contains only the network.

    Args:
        images: (N, 3, h, w) float32.
        masks: (N, 1, h, w) float32, or None if the model takes no mask.

    Returns:
        A specification whose `inputs` are these arrays, and whose outputs are "gain" and "matte".
    """

    def run_network(ops: ArrayOps, arrays: Mapping[str, Array]) -> dict[str, Array]:
        gain, matte = ops.run_network(arrays["image"], arrays.get("mask"))
        return {"gain": gain, "matte": matte}

    batch_size, _, height, width = images.shape
    inputs = {"image": images} if masks is None else {"image": images, "mask": masks}
    return GraphSpec(function=run_network, inputs=inputs, label=f"network {batch_size}x{width}x{height}")
