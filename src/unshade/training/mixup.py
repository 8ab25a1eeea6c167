"""MixUp, as HomoFormer's training regimen uses it."""

import torch

from unshade.training.sampling.dataset import Batch

CONCENTRATION = 1.2
"""Both parameters of the beta distribution of the blend weights."""


def apply_mixup(batch: Batch) -> Batch:
    """Blend each sample with a random sample of the same batch.

    Args:
        batch: The samples.

    Returns:
        A batch in which a sample's input, target, mask and loss weight use the same partner and blend weight.
    """
    sample_count = len(batch.input)
    partner_indices = torch.randperm(sample_count)
    weights = torch.distributions.Beta(CONCENTRATION, CONCENTRATION).sample((sample_count, 1, 1, 1))
    return Batch(*(torch.lerp(tensor[partner_indices], tensor, weights.to(tensor)) for tensor in batch))
