"""Upsampling in forms that ONNX Runtime's CPU kernels run faster than Resize and DepthToSpace."""

import torch
from torch import Tensor


def _build_interpolation_matrix(length: int, factor: int, template: Tensor) -> Tensor:
    """Return the (length, length * factor) weights of linear interpolation."""
    cells = torch.arange(length, dtype=template.dtype, device=template.device)
    samples = torch.arange(length * factor, dtype=template.dtype, device=template.device)
    positions = ((samples + 0.5) / factor - 0.5).clamp(cells[:1], cells[-1:])
    return torch.relu(1 - (positions - cells[:, None]).abs())


def upsample_bilinear(maps: tuple[Tensor, ...], factor: int) -> list[Tensor]:
    """Upsample maps by two matrix products.

    Args:
        maps: (N, C, H, W) float32 tensors with the same H and W.
        factor: The scale factor.

    Returns:
        The upsampled tensors, in the same order.
    """
    y_weights, x_weights = (_build_interpolation_matrix(length, factor, maps[0]) for length in maps[0].shape[2:])
    with torch.autocast(y_weights.device.type, enabled=False):
        return [y_weights.T @ (tensor @ x_weights) for tensor in maps]


def pixel_shuffle(maps: Tensor) -> Tensor:
    """Return PyTorch's `pixel_shuffle(maps, 2)`, computed by transposing one axis at a time."""
    batch_size, _, height, width = maps.shape
    rows = maps.reshape(-1, 2, height * width).transpose(1, 2).reshape(-1, 2, height, 2 * width)
    return rows.transpose(1, 2).reshape(batch_size, -1, 2 * height, 2 * width)
