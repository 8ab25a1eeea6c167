"""Attention in an ONNX graph, in the two forms that TensorRT fuses."""

from collections.abc import Callable
from typing import Any

import onnx_ir
import onnxscript

from unshade.errors import ModelError

OPSETS = {"op": 23, "pattern": 18}
MIN_HEAD_WIDTH = 24
HEAD_MULTIPLE = 8
"""Fused kernels exist for heads of these sizes. Others are padded with zeros, which changes no result."""


def build_attention_translator(form: str) -> Callable[..., Any]:
    """Build the exporter's translation of `scaled_dot_product_attention`.

    Args:
        form: "op" for the `Attention` operator, or "pattern" for MatMul and Softmax.

    Returns:
        A function with the signature of the PyTorch operator.
    """
    op: Any = getattr(onnxscript, f"opset{OPSETS[form]}")

    def translate_attention(
        query: Any,
        key: Any,
        value: Any,
        attn_mask: Any = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,  # noqa: FBT001, FBT002
        scale: float | None = None,
        *,
        enable_gqa: bool = False,
    ) -> Any:
        if is_causal:
            raise ModelError("causal attention cannot be exported")
        if attn_mask is not None and attn_mask.dtype == onnx_ir.DataType.BOOL:
            attn_mask = None  # While it is traced, Transformers makes a mask that hides nothing.
        head_width = query.shape[3]
        scale = scale or head_width**-0.5
        padding = max(MIN_HEAD_WIDTH, head_width + -head_width % HEAD_MULTIPLE) - head_width
        if padding:
            query, key, value = (op.Pad(part, [0] * 7 + [padding]) for part in (query, key, value))
        if form == "op":
            if attn_mask is not None:  # ONNX Runtime requires a row for each query.
                attn_mask = op.Expand(attn_mask, [1, 1, key.shape[2], 1])
            attended = op.Attention(query, key, value, attn_mask, scale=scale)[0]
        else:
            # Scaling the query, not the product, keeps the product within float16's range.
            scores = op.MatMul(op.Mul(query, op.CastLike(scale, query)), op.Transpose(key, perm=[0, 1, 3, 2]))
            attended = op.MatMul(op.Softmax(scores if attn_mask is None else op.Add(scores, attn_mask), axis=-1), value)
        return op.Slice(attended, [0], [head_width], [3]) if padding else attended

    return translate_attention
