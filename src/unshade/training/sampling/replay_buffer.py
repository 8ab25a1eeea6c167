"""Keep samples on the device and train on each several times, since a GPU consumes them faster than CPUs make them."""

import torch
from torch import Tensor

from unshade.training.sampling.dataset import QUANTISATION_SCALES, Batch

CHANNEL_COUNTS = (3, 3, 1, 1)
"""The number of channels of each field of a `Batch`."""
CAPACITY_BATCHES = 256
"""The buffer's capacity, in full batches."""


class ReplayBuffer:
    """A ring buffer of the most recent samples.

    Args:
        reuse: The number of samples returned for each sample added.
    """

    def __init__(self, reuse: int) -> None:
        self._reuse = reuse
        self._added_count = 0
        self._samples = torch.empty(0)
        self._channel_scales = torch.empty(0)

    def add_and_sample(self, new_samples: Tensor) -> Batch:
        """Store new samples, and draw a batch from the buffer.

        Args:
            new_samples: (N, 8, H, W) uint8 from `BatchDataset`. A change of shape, at a new stage, empties the buffer.

        Returns:
            N * `reuse` random samples, each with a new exposure and white balance. Every other sample is mirrored.
        """
        device = new_samples.device
        batch_size = len(new_samples) * self._reuse
        capacity = CAPACITY_BATCHES * batch_size
        shape = (capacity, *new_samples.shape[1:])
        if self._samples.shape != shape:
            self._samples = torch.empty(0)  # Free the old buffer first, since both may not fit in memory.
            self._samples = new_samples.new_empty(shape)
            self._added_count = 0
            scales = torch.tensor(QUANTISATION_SCALES).repeat_interleave(torch.tensor(CHANNEL_COUNTS))
            self._channel_scales = scales.to(device)
        self._samples.narrow(0, self._added_count % capacity, len(new_samples)).copy_(new_samples)
        self._added_count += len(new_samples)
        selected = self._samples[torch.randint(min(self._added_count, capacity), (batch_size,), device=device)]
        selected[::2] = selected[::2].flip(3)
        noise = torch.randn(batch_size, 4, device=device)
        gain = torch.exp(0.05 * noise[:, :1] + 0.02 * noise[:, 1:])
        factors = torch.cat([gain, gain, torch.ones_like(gain[:, :2])], 1) / self._channel_scales
        input_image, target, matte, loss_weight = (selected * factors[:, :, None, None]).split(CHANNEL_COUNTS, 1)
        return Batch(input_image.clamp_(max=1), target.clamp_(max=1), matte, loss_weight)
