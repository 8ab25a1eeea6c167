"""Write a model in the bundled form: `python -m unshade.export.bundle CHECKPOINT OUT.onnx`.

The form stores each weight once. An 8-bit checkpoint holds the trained weights, and the ONNX graph beside it refers
to byte ranges of that file and of the downloaded backbone as its external data.
"""

import hashlib
import json
import sys
from collections.abc import Mapping
from pathlib import Path

import onnx_ir
import onnxscript.optimizer
from torch import Tensor

from unshade.core.backbone_cache import fetch_backbone
from unshade.export.onnx import finalise_graph, trace_model
from unshade.models.checkpoint import load_checkpoint, save_checkpoint
from unshade.models.priors import find_frozen_backbones
from unshade.models.quantisation import SCALE_SUFFIX
from unshade.runtime.bundled_models import get_cached_name

DTYPES = {"F32": onnx_ir.DataType.FLOAT, "I8": onnx_ir.DataType.INT8}
MIN_EXTERNAL_ELEMENTS = 256
"""Smaller tensors stay in the graph, where shape inference and the optimiser can read them."""


def write_bundle(checkpoint_path: Path, graph_path: Path) -> None:
    """Write the graph to `graph_path`, and the 8-bit checkpoint beside it.

    Args:
        checkpoint_path: A checkpoint or a run directory.
        graph_path: The ONNX file to write. The checkpoint gets the same stem.

    Raises:
        ModelError: If the checkpoint cannot be loaded.
    """
    weights_path = graph_path.with_suffix(".safetensors")
    save_checkpoint(load_checkpoint(checkpoint_path), weights_path, quantise=True)
    model = load_checkpoint(weights_path).requires_grad_(False)
    uses_backbone = any(part.is_published for part in find_frozen_backbones(model).values())
    stored = _index_tensors(weights_path, get_cached_name(weights_path) if uses_backbone else weights_path.name)
    backbone = _index_by_digest(fetch_backbone()) if uses_backbone else {}

    exported = trace_model(model, "pattern", optimise=False)
    graph = exported.graph
    state: Mapping[str, Tensor] = model.state_dict(prefix="model.")
    sources = {}
    for name, value in list(graph.initializers.items()):
        if name in state and state[name].numel() >= MIN_EXTERNAL_ELEMENTS:
            digest = hashlib.sha256(state[name].contiguous().numpy()).digest()
            if source := stored.get(name.removeprefix("model.")) or backbone.get(digest):
                # As a graph input, the weight is not folded into a new constant by the optimiser.
                sources[value] = source
                del graph.initializers[name]
                value.const_value = None
                graph.inputs.append(value)
    onnxscript.optimizer.optimize(exported)
    for value, source in sources.items():
        graph.inputs.remove(value)
        value.replace_all_uses_with(_load_weight(graph, source, stored.get(f"{source.name}{SCALE_SUFFIX}")))
    finalise_graph(exported, model.info)
    onnx_ir.save(exported, graph_path, "protobuf")


def _load_weight(
    graph: onnx_ir.Graph, source: onnx_ir.ExternalTensor, scale: onnx_ir.ExternalTensor | None
) -> onnx_ir.Value:
    """Add an external tensor to `graph`, with the nodes that multiply it by `scale`, and return its value."""
    tape = onnx_ir.tape.Tape()
    if source.name not in graph.initializers:
        for tensor in filter(None, (source, scale)):
            graph.register_initializer(tape.initializer(tensor))
    weight = graph.initializers[str(source.name)]
    if scale is not None:
        weight = tape.op("Cast", [weight], {"to": int(onnx_ir.DataType.FLOAT)})
        weight.name = f"{source.name}:float"
        weight = tape.op("Mul", [weight, graph.initializers[str(scale.name)]])
        weight.name = f"{source.name}:scaled"
        graph.insert_before(graph[0], tape.nodes)
    return weight


def _index_tensors(path: Path, location: str) -> dict[str, onnx_ir.ExternalTensor]:
    """Return a safetensors file's float32 and int8 tensors by name, as references to a file named `location`."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data_offset = file.tell()
    tensors = {}
    for name, entry in header.items():
        if entry.get("dtype") in DTYPES:
            start, end = entry["data_offsets"]
            tensors[name] = onnx_ir.ExternalTensor(
                location,
                data_offset + start,
                end - start,
                DTYPES[entry["dtype"]],
                shape=onnx_ir.Shape(entry["shape"]),
                name=name,
            )
    return tensors


def _index_by_digest(path: Path) -> dict[bytes, onnx_ir.ExternalTensor]:
    """Return a safetensors file's tensors by their SHA-256, since a model may rename them as it loads them."""
    tensors = {}
    with path.open("rb") as file:
        for tensor in _index_tensors(path, path.name).values():
            file.seek(tensor.offset or 0)
            tensors[hashlib.sha256(file.read(tensor.length)).digest()] = tensor
    return tensors


if __name__ == "__main__":
    write_bundle(*map(Path, sys.argv[1:]))
