"""Multi-head attention, which every model shares so that each exports in the same form."""

import torch
from torch import Tensor
from torch.nn import functional


def apply_attention(query: Tensor, key: Tensor, value: Tensor, head_count: int, bias: Tensor | None = None) -> Tensor:
    """Apply softmax attention.

    Args:
        query: (N, tokens, width).
        key: (N, tokens, width).
        value: (N, tokens, width).
        head_count: The number of heads, which must divide the width.
        bias: (N, 1, 1, tokens), added to each key's scores.

    Returns:
        (N, tokens, width).
    """
    parts = [part.unflatten(2, (head_count, -1)).transpose(1, 2) for part in (query, key, value)]
    # The CPU's bfloat16 kernel is far slower than its float32 one.
    dtype = torch.float32 if query.device.type == "cpu" and query.dtype == torch.bfloat16 else query.dtype
    query, key, value = (part.to(dtype) for part in parts)
    with torch.autocast(query.device.type, enabled=False):
        attended = functional.scaled_dot_product_attention(query, key, value, None if bias is None else bias.to(dtype))
    return attended.transpose(1, 2).flatten(2)
