"""Export a model as one self-describing ONNX file, and check it against PyTorch."""

import logging
import warnings
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx_ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from unshade.core.atomic import atomic_output
from unshade.core.model_info import ModelInfo, get_external_data_path
from unshade.errors import ModelError
from unshade.export.attention import OPSETS, build_attention_translator
from unshade.export.parity import PARITY_DB, compute_reference_cases, make_example_inputs, measure_parity
from unshade.models.base import Model
from unshade.models.precision import check_half_range, to_half

MAX_SINGLE_FILE_BYTES = 2_000_000_000
"""Protobuf holds no more, so larger weights go into a second file."""


class GainFieldGraph(nn.Module):
    """The part of a model that the runtime calls: an image in, a gain and a matte out."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        gain, matte = self.model.predict_gain_field(image, mask)
        return gain.float(), matte.float()


def export_onnx(model: Model, path: Path, precision: str = "fp32", *, attention_op: bool = True) -> float:
    """Export a model, and keep the file only if it matches PyTorch.

    Args:
        model: The model. It is changed in place, and must not be used afterwards.
        path: The ONNX file to write.
        precision: "fp32" or "fp16".
        attention_op: Whether FP16 attention uses the `Attention` operator, for which TensorRT has no FP32 kernel.
            `swift` never does: ONNX Runtime's CUDA provider has no kernel for the MaxPool of that opset.

    Returns:
        The PSNR of the file's results against PyTorch's, in dB.

    Raises:
        ModelError: If the model overflows FP16, or the PSNR is below `PARITY_DB`.
        OutputError: If `path` cannot be written.
    """
    cases = compute_reference_cases(model.eval().requires_grad_(False))
    if precision == "fp16":
        inputs = cases[0].inputs
        check_half_range(model, [inputs, *(tuple(torch.full_like(part, level) for part in inputs) for level in (0, 1))])
        to_half(model)
    uses_attention_op = attention_op and precision == "fp16" and model.architecture != "swift"
    exported = trace_model(model, "op" if uses_attention_op else "pattern")
    finalise_graph(exported, replace(model.info, precision=precision))
    weight_bytes = sum(value.const_value.nbytes for value in exported.graph.initializers.values() if value.const_value)
    with (
        atomic_output(path) as partial_path,
        TemporaryDirectory(prefix=".unshade-", dir=partial_path.parent) as directory,
    ):
        graph_path = Path(directory) / path.name
        data_path = get_external_data_path(graph_path)
        onnx_ir.save(
            exported,
            graph_path,
            "protobuf",
            external_data=data_path.name if weight_bytes > MAX_SINGLE_FILE_BYTES else None,
        )
        parity_db = measure_parity(graph_path, cases)
        if not parity_db >= PARITY_DB[precision]:
            raise ModelError(f"{path}: not written, since it matches PyTorch at only {parity_db:.1f} dB")
        graph_path.replace(partial_path)
        if data_path.exists():
            data_path.replace(get_external_data_path(path))
    return parity_db


def finalise_graph(exported: onnx_ir.Model, info: ModelInfo) -> None:
    """Replace the metadata of `exported` with `info`."""
    # The exporter records where each node came from, which would publish the paths of the machine that ran it.
    ClearMetadataAndDocStringPass()(exported)
    for value in (
        *exported.graph.inputs,
        *exported.graph.initializers.values(),
        *(output for node in exported.graph for output in node.outputs),
    ):
        value.metadata_props.clear()
    exported.metadata_props.update(info.to_metadata())


def trace_model(model: Model, form: str, *, optimise: bool = True) -> onnx_ir.Model:
    """Trace a model's `predict_gain_field`.

    Args:
        model: A model in evaluation mode.
        form: The form of attention, a key of `OPSETS`.
        optimise: Whether to fold constants, which rewrites the weights.

    Returns:
        The graph, with a dynamic batch size if `info.batches`, and otherwise a dynamic height and width.
    """
    info = model.info
    inputs = make_example_inputs(info)
    dynamic_axes: dict[int, Any]
    if info.batches:
        inputs = tuple(part.repeat(2, 1, 1, 1) for part in inputs)
        dynamic_axes = {0: torch.export.Dim("n", min=1, max=1024)}
    else:
        dynamic_axes = {
            axis: info.side_multiple * torch.export.Dim(name, min=2, max=512) for axis, name in ((2, "h"), (3, "w"))
        }
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            GainFieldGraph(model).eval(),
            inputs,
            input_names=["picture", "mask"][: len(inputs)],
            output_names=["gain", "matte"],
            dynamic_shapes=(dynamic_axes,) * len(inputs),
            opset_version=OPSETS[form],
            custom_translation_table={
                torch.ops.aten.scaled_dot_product_attention.default: build_attention_translator(form)
            },
            optimize=optimise,
            verbose=False,
        )
    assert program is not None
    return program.model
