"""Derive an FP16 graph from a bundled FP32 one, without torch. The result keeps the opset, so JetPack 6 runs it."""

from pathlib import Path

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

LAYER_TYPES = {"Conv", "ConvTranspose", "Gemm", "LayerNormalization"}
ARITHMETIC_TYPES = {"Add", "Concat", "Div", "MatMul", "Mul", "Sub"}
"""All inputs of these operators are floats."""
UNARY_TYPES = {"DepthToSpace", "Erf", "Gelu", "Relu", "Reshape", "Resize", "Slice", "Softmax", "Split", "Transpose"}
"""Only the first input of these operators is a float."""


def convert_to_half(graph: GraphProto, data_directory: Path) -> None:
    """Run the layers that have weights in FP16, and the operators between them, as `models.precision.to_half` does.

    Whatever depends on the image by another path stays in FP32: its logarithm, the Poisson solver and the outputs.

    Args:
        graph: A graph with no subgraphs, which is changed in place.
        data_directory: The directory of its external data.
    """
    for tensor in graph.initializer:
        if tensor.data_type == TensorProto.INT8:  # TensorRT accepts these only in its own quantisation scheme.
            values = numpy_helper.to_array(tensor, str(data_directory)).astype(np.float16)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    constants = {tensor.name for tensor in graph.initializer}
    half_results: set[str] = set()
    cast_names: set[str] = set()
    nodes: list[NodeProto] = []

    def get_tensor(name: str, *, is_half: bool) -> str:
        half_name = f"{name}:half"
        source, result = (name, half_name) if is_half else (half_name, name)
        if name and is_half != (name in half_results) and name not in cast_names:
            cast_names.add(name)
            dtype = TensorProto.FLOAT16 if is_half else TensorProto.FLOAT
            nodes.append(helper.make_node("Cast", [source], [result], f"{name}:cast", to=dtype))
        return name and result

    for node in graph.node:
        float_count = 1 if node.op_type in UNARY_TYPES else len(node.input)
        variables = [name for name in node.input[:float_count] if name and name not in constants]
        is_layer = node.op_type in LAYER_TYPES or (node.op_type == "MatMul" and node.input[1] in constants)
        follows_layer = node.op_type in ARITHMETIC_TYPES | UNARY_TYPES and half_results.issuperset(variables)
        is_half = bool(variables) and (is_layer or follows_layer)
        if constants.issuperset(filter(None, node.input)):
            constants.update(node.output)
        node.input[:] = [
            get_tensor(name, is_half=is_half and index < float_count) for index, name in enumerate(node.input)
        ]
        if is_half:
            half_results.update(node.output)
            node.output[:] = [f"{name}:half" for name in node.output]
        nodes.append(node)
    for output in graph.output:
        get_tensor(output.name, is_half=False)
    converted = GraphProto(node=nodes)
    del graph.node[:]
    del graph.value_info[:]
    graph.node.extend(converted.node)
