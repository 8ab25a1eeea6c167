"""Gradient integration: compute a gain from the image gradients that a network marks as shadow edges."""

import math

import torch
from torch import Tensor
from torch.nn import functional

SCREENING = 1e-4
"""Added to the Laplacian's eigenvalues, so that the constant term is defined and errors fade with distance."""


def _build_cosine_basis(length: int, template: Tensor) -> tuple[Tensor, Tensor]:
    """Return the orthonormal DCT-II matrix, and the eigenvalues of the Neumann Laplacian that it has."""
    index = torch.arange(length, dtype=template.dtype, device=template.device)
    frequency = index * math.pi / length
    basis = torch.cos(frequency[:, None] * (index + 0.5))
    return basis * torch.rsqrt(basis.square().sum(1, keepdim=True)), 2 - 2 * torch.cos(frequency)


def solve_poisson(grad_x: Tensor, grad_y: Tensor) -> Tensor:
    """Integrate gradients by least squares, with a cosine transform written as matrix products for export.

    Args:
        grad_x: (N, C, H, W - 1) horizontal differences.
        grad_y: (N, C, H - 1, W) vertical differences.

    Returns:
        The (N, C, H, W) map whose differences match them best.
    """
    source = (
        functional.pad(grad_x, (1, 0))
        - functional.pad(grad_x, (0, 1))
        + functional.pad(grad_y, (0, 0, 1, 0))
        - functional.pad(grad_y, (0, 0, 0, 1))
    )
    rows, row_values = _build_cosine_basis(source.shape[-2], source)
    columns, column_values = _build_cosine_basis(source.shape[-1], source)
    spectrum = rows @ source @ columns.T / (row_values[:, None] + column_values + SCREENING)
    return rows.T @ spectrum @ columns


def integrate_gated_gradients(image: Tensor, gates: Tensor) -> Tensor:
    """Compute the gain that cancels the selected gradients of a log image.

    Args:
        image: (N, C, H, W), in log space.
        gates: (N, 2, H, W), the fraction of each horizontal and vertical gradient to cancel.

    Returns:
        The (N, C, H, W) log gain, up to a constant.
    """
    grad_x = gates[:, :1, :, :-1] * (image[..., :-1] - image[..., 1:])
    grad_y = gates[:, 1:, :-1] * (image[..., :-1, :] - image[..., 1:, :])
    return solve_poisson(grad_x, grad_y)


def subtract_lit_mean(gain: Tensor, matte_logits: Tensor) -> Tensor:
    """Return (N, C, H, W) `gain` shifted to a mean of zero where `matte_logits` marks the image as lit."""
    lit = torch.sigmoid(-matte_logits).square().square() + 1e-6
    return gain - (gain * lit).mean((2, 3), keepdim=True) / lit.mean((2, 3), keepdim=True)


def update_gain(gain: Tensor | float, log_image: Tensor, gates: Tensor, matte_logits: Tensor) -> Tensor:
    """Add to `gain` the gain that cancels the gated edges of `log_image`, and anchor the sum, all in float32."""
    with torch.autocast(log_image.device.type, enabled=False):
        return subtract_lit_mean(gain + integrate_gated_gradients(log_image, gates), matte_logits)
