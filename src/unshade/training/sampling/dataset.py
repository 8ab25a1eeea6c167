"""The batch for each step of a run. It depends only on the seed and the step, so a resumed run repeats it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from unshade.core.types import Array, FloatArray, Size, UInt8Array
from unshade.data.datasets import Pair
from unshade.data.triplets import read_triplet
from unshade.training.recipe import Recipe
from unshade.training.sampling.image_store import ImageStore
from unshade.training.sampling.sampler import Sample, Sampler

QUANTISATION_SCALES = (255, 255, 255, 80)
"""The factor that converts each field of a `Sample` to uint8. The last is lower since loss weights reach 3."""


class Batch(NamedTuple):
    """A batch of samples.

    Attributes:
        input: (N, 3, H, W) RGB in 0..1, with the shadow.
        target: (N, 3, H, W) RGB in 0..1, without it.
        mask: (N, 1, H, W), from 0 (lit) to 1 (shadow).
        loss_weight: (N, 1, H, W).
    """

    input: Tensor
    target: Tensor
    mask: Tensor
    loss_weight: Tensor


def _to_channels_first(image: Array) -> Array:
    return np.atleast_3d(image).transpose(2, 0, 1)


def _pack_sample(sample: Sample) -> UInt8Array:
    arrays = (cv2.convertScaleAbs(array, alpha=scale) for array, scale in zip(sample, QUANTISATION_SCALES, strict=True))
    return np.concatenate([_to_channels_first(array) for array in arrays])


def _get_drawn_size(size: Size, aspect_ratio: float | None) -> Size:
    """Return the size with the area of `size` and with `aspect_ratio`, or `size` if that is None."""
    if aspect_ratio is None:
        return size
    height = math.sqrt(size[0] * size[1] / aspect_ratio)
    return round(height * aspect_ratio), round(height)


def _resize_sample(sample: Sample, size: Size) -> Sample:
    if sample.matte.shape[::-1] == size:
        return sample
    return Sample(*(np.asarray(cv2.resize(array, size), np.float32) for array in sample))


class BatchDataset(Dataset[Batch | Tensor]):
    """A dataset whose item at index `step` is that step's new samples for this process.

    An item is a `Batch`. If `recipe.reuse` is above 1, it is an (N, 8, H, W) uint8 tensor for a `ReplayBuffer`.

    Args:
        source: An image store to synthesise samples from, or pairs to resize or crop.
        recipe: Sets the seed, the stages and the sample types.
        step_count: The run's length.
        rank: This process's index.
        process_count: The number of processes that each batch is divided among.
    """

    def __init__(
        self,
        source: ImageStore | Sequence[Pair],
        recipe: Recipe,
        step_count: int,
        *,
        rank: int = 0,
        process_count: int = 1,
    ) -> None:
        self._source = source
        self._recipe = recipe
        self._step_count = step_count
        self._rank = rank
        self._process_count = process_count

    def __len__(self) -> int:
        return self._step_count

    def __getitem__(self, step: int) -> Batch | Tensor:
        recipe = self._recipe
        stage = next(stage for stage in recipe.stages if step < stage.until * self._step_count)
        sample_count = stage.batch_size // recipe.reuse
        sample_indices = range(step * sample_count, (step + 1) * sample_count)[self._rank :: self._process_count]
        if isinstance(self._source, ImageStore):
            rng = np.random.default_rng([recipe.seed, step, self._rank])
            sampler = Sampler(self._source, recipe.mix, _get_drawn_size(stage.size, recipe.aspect_ratio), rng)
            samples = (_resize_sample(sampler.draw_sample(), stage.size) for _ in sample_indices)
        else:
            samples = (self._load_sample(self._source, index, stage.size) for index in sample_indices)
        if recipe.reuse > 1:
            return torch.from_numpy(np.array([_pack_sample(sample) for sample in samples]))
        fields = zip(*samples, strict=True)
        return Batch(*(torch.from_numpy(np.array(list(map(_to_channels_first, arrays)))) for arrays in fields))

    def _load_sample(self, pairs: Sequence[Pair], sample_index: int, size: Size) -> Sample:
        """Sample as the papers do: each pair once per epoch, resized or cropped, then rotated and mirrored."""
        epoch, position = divmod(sample_index, len(pairs))
        pair_indices = np.random.default_rng([self._recipe.seed, epoch]).permutation(len(pairs))
        triplet = read_triplet(pairs[pair_indices[position]])
        rng = np.random.default_rng([self._recipe.seed, sample_index, 1])
        quarter_turns = int(rng.integers(4))
        column_step = int(rng.choice([1, -1]))
        width, height = size[::-1] if quarter_turns % 2 else size
        image_height, image_width = triplet.mask.shape
        window = np.s_[0:image_height, 0:image_width]
        if self._recipe.samples == "cropped":
            scale = min(1.0, image_width / width, image_height / height)  # An image smaller than the crop is upsampled.
            crop_width = max(1, round(width * scale))
            crop_height = max(1, round(height * scale))
            left = rng.integers(image_width - crop_width + 1)
            top = rng.integers(image_height - crop_height + 1)
            window = np.s_[top : top + crop_height, left : left + crop_width]

        def transform_image(image: UInt8Array, interpolation: int, max_value: int) -> FloatArray:
            resized = cv2.resize(image[window], (width, height), interpolation=interpolation)
            return np.asarray(np.rot90(resized, quarter_turns)[:, ::column_step] / np.float32(max_value))

        mask = transform_image(triplet.mask.view(np.uint8), cv2.INTER_NEAREST_EXACT, 1)
        return Sample(
            input=transform_image(triplet.input, cv2.INTER_AREA, 255),
            target=transform_image(triplet.target, cv2.INTER_AREA, 255),
            matte=mask,
            loss_weight=np.ones_like(mask),
        )
