"""Simulate the masks that users give a model as hints: whole masks with rough edges, trimaps, and a few strokes."""

import torch
from torch import Tensor
from torch.nn import functional

from unshade.training.sampling.dataset import Batch

MIN_HINT_LOSS_WEIGHT = 0.95
"""A pixel with a lower loss weight has an uncertain label, and gets no hint."""


def sample_hints(batch: Batch, probability: float) -> Tensor:
    """Derive random hints from a batch's mattes.

    Args:
        batch: The samples.
        probability: The fraction of samples that get a hint.

    Returns:
        (N, 1, H, W): 1 where a pixel is marked as shadow, -1 where it is marked as lit, and 0 elsewhere.
    """
    matte = functional.avg_pool2d(functional.avg_pool2d(batch.mask, 2), 5, 1, 2, count_include_pad=False)

    def sample_uniform(low: float = 0.0, high: float = 1.0) -> Tensor:
        return matte.new_empty(len(matte), 1, 1, 1).uniform_(low, high)

    def sample_noise(row_count: int, column_count: int) -> Tensor:
        grid = matte.new_empty(len(matte), 1, row_count, column_count).uniform_()
        noise: Tensor = functional.interpolate(grid, matte.shape[2:], mode="bilinear")
        return noise

    # A trimap leaves a band around the shadow's edge unmarked. Otherwise the edge is at a varying threshold.
    is_trimap = sample_uniform() < 0.5
    threshold = 0.15 + 0.7 * sample_noise(8, 11)
    is_shadow = matte > torch.where(is_trimap, 0.9, threshold)
    is_lit = torch.where(is_trimap, functional.max_pool2d(matte, 5, 1, 2) < 0.1, matte < threshold)

    # A partial hint keeps some patches, or only the strokes along a contour of the noise inside them.
    is_partial = sample_uniform() < 0.45
    is_in_patch = sample_noise(9, 12) > sample_uniform(0.3, 0.8)
    is_on_stroke = (sample_noise(6, 8) - 0.5).abs() < sample_uniform(0.008, 0.06)
    is_visible = ~is_partial | (is_in_patch & (is_on_stroke | (sample_uniform() < 0.45)))
    is_visible &= sample_uniform() < probability
    marks_lit_pixels = sample_uniform() > torch.where(is_partial, 0.85, 0.45)

    hints = torch.where(is_shadow & is_visible, 1.0, torch.where(is_lit & is_visible & marks_lit_pixels, -1.0, 0.0))
    upsampled = functional.interpolate(hints, batch.mask.shape[2:])
    return torch.where(batch.loss_weight >= MIN_HINT_LOSS_WEIGHT, upsampled, 0.0)
