"""The consistency loss, which reduces flicker: two simulated frames of a moving camera must get the same gain."""

import torch
from torch import Tensor
from torch.nn import functional

from unshade.training.sampling.dataset import Batch

POOLING_STRIDES = (8, 4)
"""The gains are pooled by the first before they are aligned, and their difference by the second."""


def warp_maps(maps: Tensor, transforms: Tensor) -> Tensor:
    """Resample the first maps of a batch.

    Args:
        maps: (N, C, H, W).
        transforms: (M, 2, 3) affine matrices from output to input coordinates in -1..1, with M at most N.

    Returns:
        (M, C, H, W) float32.
    """
    selected = maps[: len(transforms)].float()
    with torch.autocast(maps.device.type, enabled=False):  # A half-precision grid would be off by a pixel.
        grid = functional.affine_grid(transforms, list(selected.shape), align_corners=False)
        return functional.grid_sample(selected, grid, padding_mode="border", align_corners=False)


def append_jittered_copies(batch: Batch, fraction: float) -> tuple[Batch, Tensor]:
    """Append copies of a batch's first samples, each with a small zoom, shift and change of exposure, and with noise.

    Args:
        batch: The samples.
        fraction: The fraction of them to copy. At least one is copied.

    Returns:
        The longer batch, and the copies' transforms for `warp_maps`.
    """
    copy_count = max(1, round(fraction * len(batch.input)))
    zoom = batch.input.new_empty(copy_count, 1, 1).uniform_(0.9, 0.99)
    shift = (1 - zoom) * zoom.new_empty(copy_count, 2, 1).uniform_(-1, 1)
    transforms = torch.cat([zoom * torch.eye(2, device=zoom.device), shift], 2)
    input_image, target, mask, loss_weight = (warp_maps(maps, transforms) for maps in batch)
    exposure = zoom.new_empty(copy_count, 1, 1, 1).uniform_(0.95, 1.05)
    noise = 0.004 * torch.randn_like(mask)
    copies = ((input_image * exposure + noise).clamp(0, 1), (target * exposure + noise).clamp(0, 1), mask, loss_weight)
    return Batch(*(torch.cat(parts) for parts in zip(batch, copies, strict=True))), transforms


def compute_consistency_loss(gain: Tensor, transforms: Tensor) -> Tensor:
    """Compare the low frequencies of the original samples' gains with those of their copies.

    Args:
        gain: (N, 3, H, W), the log gain for a batch from `append_jittered_copies`.
        transforms: That batch's transforms.

    Returns:
        The mean absolute difference, as a scalar.
    """
    pooled_gain = functional.avg_pool2d(gain, POOLING_STRIDES[0])
    difference = warp_maps(pooled_gain, transforms) - pooled_gain[-len(transforms) :]
    return functional.avg_pool2d(difference, POOLING_STRIDES[1]).abs().mean()
