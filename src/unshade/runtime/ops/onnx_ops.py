"""Trace a `GraphSpec` into one fixed-shape ONNX graph that contains an exported model. It does not import torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from unshade.core.checksums import compute_sha256
from unshade.core.model_info import ModelInfo
from unshade.core.types import Array, Size
from unshade.errors import ModelError
from unshade.runtime.bundled_models import is_bundled_file
from unshade.runtime.ops.graph_ops import GraphOps
from unshade.runtime.ops.half_precision import convert_to_half
from unshade.runtime.ops.program import GraphSpec

OUTPUT_NAME = "new_{}"
"""The template of an output's name in ONNX, where a state's output cannot have the name of its input."""


@dataclass(frozen=True, kw_only=True)
class TracedGraph:
    """A `GraphSpec` as an ONNX model.

    Attributes:
        spec: The computation that was traced.
        serialised: The model, with outputs named by `OUTPUT_NAME`. External data stays in the exported model's file.
        inputs: A zero-filled array for each input, including the state.
        outputs: A zero-filled array for each output, by its name in `spec`.
    """

    spec: GraphSpec
    serialised: bytes
    inputs: dict[str, NDArray[Any]]
    outputs: dict[str, NDArray[Any]]


class OnnxModel:
    """An exported model, loaded for a GPU without its external data. A bundled model is converted to FP16.

    Args:
        path: The ONNX file.

    Raises:
        ModelError: If the file is damaged, or is not an Unshade model.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.proto = onnx.load(path, "protobuf", load_external_data=False)
        except DecodeError as error:
            raise ModelError(f"{path}: is damaged, or is not an ONNX model") from error
        self.info = ModelInfo.from_metadata({entry.key: entry.value for entry in self.proto.metadata_props}, path)
        if is_bundled_file(path):
            convert_to_half(self.proto.graph, path.parent)
            self.info = replace(self.info, precision="fp16")

    @cached_property
    def content_digest(self) -> str:
        """The SHA-256 of the file and its external data."""
        entries = (entry for tensor in self.proto.graph.initializer for entry in tensor.external_data)
        file_names = {entry.value for entry in entries if entry.key == "location"}
        return compute_sha256(self.path, *(self.path.with_name(name) for name in sorted(file_names)))

    def trace(self, spec: GraphSpec) -> TracedGraph:
        """Return a computation as an ONNX graph, with this model as its network.

        Args:
            spec: The computation.
        """
        ops = OnnxOps(self.info, self.proto.graph)
        inputs = spec.allocate_inputs()
        input_tensors = {name: TracedTensor(ops, name, array.shape, array.dtype) for name, array in inputs.items()}
        output_tensors = spec.function(ops, input_tensors)
        outputs = {name: np.zeros(tensor.shape, tensor.dtype) for name, tensor in output_tensors.items()}
        for name, tensor in output_tensors.items():
            # TensorRT allows a cast to uint8 only as a graph output, so `OnnxOps.to_uint8` only rounds.
            dtype = helper.np_dtype_to_tensor_dtype(outputs[name].dtype)
            ops.nodes.append(helper.make_node("Cast", [tensor.name], [OUTPUT_NAME.format(name)], to=dtype))
        graph = helper.make_graph(
            ops.nodes,
            spec.label,
            [_make_value_info(name, array) for name, array in inputs.items()],
            [_make_value_info(OUTPUT_NAME.format(name), array) for name, array in outputs.items()],
            [*self.proto.graph.initializer, *ops.constants],
        )
        model = helper.make_model(graph, opset_imports=self.proto.opset_import, ir_version=self.proto.ir_version)
        return TracedGraph(spec=spec, serialised=model.SerializeToString(), inputs=inputs, outputs=outputs)


def _make_value_info(name: str, template: NDArray[Any]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(template.dtype), template.shape)


def _make_operator(op_type: str, *, is_reflected: bool = False) -> Callable[["TracedTensor", Any], "TracedTensor"]:
    return lambda self, other: self.ops.add_elementwise(op_type, *((other, self) if is_reflected else (self, other)))


class TracedTensor:
    """A tensor of the graph under construction. Its operators, slicing and `reshape` add nodes to `ops`."""

    def __init__(self, ops: "OnnxOps", name: str, shape: Sequence[int], dtype: Any) -> None:
        self.ops = ops
        self.name = name
        self.shape = tuple(shape)
        self.dtype = dtype

    __array_ufunc__ = None  # A NumPy scalar on the left then defers to the reflected operator.
    __add__ = _make_operator("Add")
    __sub__ = _make_operator("Sub")
    __mul__ = _make_operator("Mul")
    __truediv__ = _make_operator("Div")
    __radd__ = _make_operator("Add", is_reflected=True)
    __rsub__ = _make_operator("Sub", is_reflected=True)
    __rmul__ = _make_operator("Mul", is_reflected=True)
    __rtruediv__ = _make_operator("Div", is_reflected=True)

    def __abs__(self) -> "TracedTensor":
        return self.ops.add_elementwise("Abs", self)

    def clip(self, min_value: float, max_value: float) -> "TracedTensor":
        return self.ops.add_elementwise("Clip", self, min_value, max_value)

    def __matmul__(self, other: "TracedTensor") -> "TracedTensor":
        return self.ops.add_node("MatMul", (self.shape[0], other.shape[1]), self, other)

    def __getitem__(self, index: Any) -> "TracedTensor":
        items = index if isinstance(index, tuple) else (index,)
        slices = [item if isinstance(item, slice) else slice(item, item + 1) for item in items]
        ranges = [axis_slice.indices(length) for axis_slice, length in zip(slices, self.shape, strict=False)]
        starts, ends, steps = np.array(ranges).T
        template = np.broadcast_to(0, self.shape)
        axes = np.arange(len(items))
        shape = template[tuple(slices)].shape
        sliced = self if shape == self.shape else self.ops.add_node("Slice", shape, self, starts, ends, axes, steps)
        return sliced.reshape(*template[index].shape)

    def reshape(self, *shape: int) -> "TracedTensor":
        shape = np.broadcast_to(0, self.shape).reshape(shape).shape
        return self if shape == self.shape else self.ops.add_node("Reshape", shape, self, np.array(shape, np.int64))


class OnnxOps(GraphOps):
    """Records each operation in `nodes` and `constants`.

    Args:
        info: The model's description.
        network: The model's graph, whose nodes `run_network` copies.
    """

    def __init__(self, info: ModelInfo, network: onnx.GraphProto) -> None:
        self.info = info
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._network = network
        self._name_counter = count()

    def add_node(
        self, op_type: str, shape: Sequence[int], *inputs: Any, dtype: Any = np.float32, **attributes: Any
    ) -> TracedTensor:
        """Append a node, and return its output.

        Args:
            op_type: The ONNX operator.
            shape: The output's shape.
            inputs: Traced tensors, NumPy arrays, or None for an omitted optional input.
            dtype: The output's dtype.
            attributes: The operator's attributes.
        """
        output = TracedTensor(self, self._generate_name(), shape, dtype)
        tensors = [self.create_constant(value) if isinstance(value, np.ndarray) else value for value in inputs]
        input_names = ["" if tensor is None else tensor.name for tensor in tensors]
        self.nodes.append(helper.make_node(op_type, input_names, [output.name], **attributes))
        return output

    def add_elementwise(self, op_type: str, *inputs: Any) -> TracedTensor:
        """Append an elementwise node, and return its output.

        Args:
            op_type: The ONNX operator.
            inputs: Traced tensors or numbers, which are broadcast.
        """
        tensors = [
            value if isinstance(value, TracedTensor) else self.create_constant(np.array(value, np.float32))
            for value in inputs
        ]
        return self.add_node(op_type, np.broadcast_shapes(*(tensor.shape for tensor in tensors)), *tensors)

    def exp(self, array: Array) -> Array:
        return self.add_elementwise("Exp", array)

    def log(self, array: Array) -> Array:
        return self.add_elementwise("Log", array)

    def mean(self, array: Array) -> Array:
        return self.add_node("ReduceMean", (), array, keepdims=0)

    def maximum(self, first: Array, second: Array) -> Array:
        return self.add_elementwise("Max", first, second)

    def minimum(self, first: Array, second: Array) -> Array:
        return self.add_elementwise("Min", first, second)

    def concatenate(self, arrays: Sequence[Array], axis: int) -> Array:
        shape = list(arrays[0].shape)
        shape[axis] = sum(array.shape[axis] for array in arrays)
        return self.add_node("Concat", shape, *arrays, axis=axis) if len(arrays) > 1 else arrays[0]

    def take(self, array: Array, indices: NDArray[np.int64], axis: int) -> Array:
        shape = (*array.shape[:axis], len(indices), *array.shape[axis + 1 :])
        return self.add_node("Gather", shape, array, indices, axis=axis)

    def transpose(self, array: Array, axes: Sequence[int]) -> Array:
        return self.add_node("Transpose", [array.shape[axis] for axis in axes], array, perm=axes)

    def create_constant(self, values: NDArray[Any]) -> Array:
        self.constants.append(numpy_helper.from_array(values, self._generate_name()))
        return TracedTensor(self, self.constants[-1].name, values.shape, values.dtype)

    def resize_bilinear(self, plane: Array, size: Size) -> Array:
        if plane.shape == size[::-1]:
            return plane
        shape = (1, 1, *size[::-1])
        batch = plane.reshape(1, 1, *plane.shape)
        return self.add_node("Resize", shape, batch, None, None, np.array(shape), mode="linear").reshape(*size[::-1])

    def to_float32(self, plane: Array) -> Array:
        return self.add_node("Cast", plane.shape, plane, to=TensorProto.FLOAT)

    def to_uint8(self, plane: Array) -> Array:
        return self.add_node("Round", plane.shape, plane, dtype=np.uint8)

    def run_network(self, images: Array, masks: Array | None) -> tuple[Array, Array]:
        """Copy the model's nodes under a new prefix. All copies use the same initializers."""
        prefix = self._generate_name()
        outer_names = {tensor.name: tensor.name for tensor in self._network.initializer}
        outer_names |= {"": "", "picture": images.name, "mask": masks.name if masks else ""}
        for original in self._network.node:
            node = onnx.NodeProto()
            node.CopyFrom(original)
            node.name = f"{prefix}/{original.name}"
            node.input[:] = [outer_names.get(name, f"{prefix}/{name}") for name in original.input]
            node.output[:] = [outer_names.get(name, f"{prefix}/{name}") for name in original.output]
            self.nodes.append(node)
        gain = TracedTensor(self, f"{prefix}/gain", images.shape, np.float32)
        matte = TracedTensor(self, f"{prefix}/matte", (images.shape[0], 1, *images.shape[2:]), np.float32)
        return gain, matte

    def _generate_name(self) -> str:
        return f"frame_{next(self._name_counter)}"
