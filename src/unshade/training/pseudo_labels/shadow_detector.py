"""A shadow detector for pseudo-labelling: a small head on frozen DINOv2, which generalises beyond the pairs' scenes."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from unshade.core.types import FloatArray, UInt8Array
from unshade.models.gain_field import to_image_tensor, to_log_image
from unshade.models.priors import PATCH, SemanticPrior
from unshade.training.recipe import SampleWeights
from unshade.training.sampling.image_store import ImageStore
from unshade.training.sampling.sampler import Sampler

SAMPLE_SIZE = (224, 168)
BATCH_SIZE = 10
EPOCH_COUNT = 3
SAMPLE_WEIGHTS = SampleWeights(real=0.25, on_ground=0.03, on_photos=0.24, scenes=0.36, unchanged=0.12, photo_trust=0.15)
LIT_LOSS_WEIGHT = 0.6
TOKEN_COUNTS = (300, 700)
"""The approximate number of patches in each inference pass. The second runs only if the first finds a shadow."""


class CachedBatch(NamedTuple):
    """A batch with precomputed DINOv2 features. Every tensor is (N, C, H, W) float16."""

    images: Tensor
    features: Tensor
    mattes: Tensor
    loss_weights: Tensor


class ShadowDetector(nn.Module):
    """After `fit_head`, maps (h, w, 3) uint8 RGB to the (h, w) probability of shadow.

    Args:
        prior_name: A DINOv2 repository or directory, or the name of a random-weight prior.
    """

    def __init__(self, prior_name: str) -> None:
        super().__init__()
        self.prior = SemanticPrior(prior_name, SAMPLE_SIZE[0])
        self.coarse_head = nn.Sequential(
            nn.Dropout2d(0.15),
            nn.Conv2d(3 * self.prior.width, 96, 1),
            nn.GELU(),
            nn.Conv2d(96, 52, 1),
            nn.PixelShuffle(2),
        )
        self.fine_head = nn.Sequential(
            nn.Conv2d(19, 16, 3, padding=1),
            nn.GELU(),
            nn.Conv2d(16, 16, 3, padding=2, dilation=2),
            nn.GELU(),
            nn.Conv2d(16, 1, 1),
        )

    def cache_batches(self, store: ImageStore, sample_count: int) -> list[CachedBatch]:
        """Draw training samples, and compute their features.

        Args:
            store: The source images.
            sample_count: The number of samples. It is rounded down to whole batches, of which there is at least one.

        Returns:
            The batches for `fit_head`.
        """
        sampler = Sampler(store, SAMPLE_WEIGHTS, SAMPLE_SIZE, np.random.default_rng(0))
        batches = []
        for _ in range(max(1, sample_count // BATCH_SIZE)):
            samples = [sampler.draw_sample() for _ in range(BATCH_SIZE)]
            images = torch.tensor(np.array([sample.input for sample in samples])).permute(0, 3, 1, 2).contiguous()
            mattes = torch.tensor(np.array([sample.matte for sample in samples]))[:, None]
            loss_weights = torch.tensor(np.array([sample.loss_weight for sample in samples]))[:, None]
            batches.append(
                CachedBatch(images.half(), self._extract_features(images), mattes.half(), loss_weights.half())
            )
        return batches

    def fit_head(self, batches: Sequence[CachedBatch]) -> None:
        """Train the head on `batches` for `EPOCH_COUNT` epochs, and then switch to evaluation mode."""
        step_count = EPOCH_COUNT * len(batches)
        optimiser = torch.optim.AdamW([*self.coarse_head.parameters(), *self.fine_head.parameters()], weight_decay=0.1)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=step_count)
        self.train()
        for index in np.random.default_rng(0).permutation(step_count):
            batch = batches[index % len(batches)]
            fine_logits, coarse_logits = self._predict_logits(batch.images.float(), batch.features)
            mattes = functional.interpolate(batch.mattes.float(), fine_logits.shape[2:], mode="area")
            weights = functional.interpolate(batch.loss_weights.float(), fine_logits.shape[2:], mode="area")
            weights = weights * mattes.clamp(min=LIT_LOSS_WEIGHT)
            fine_loss = functional.binary_cross_entropy_with_logits(fine_logits, mattes, weights)
            coarse_loss = functional.binary_cross_entropy_with_logits(coarse_logits, mattes, weights)
            optimiser.zero_grad()
            (fine_loss + 0.3 * coarse_loss).backward()
            optimiser.step()
            scheduler.step()
        self.eval()

    @torch.no_grad()
    def forward(self, image: UInt8Array) -> FloatArray:
        height, width = image.shape[:2]
        probabilities = []
        for token_count in TOKEN_COUNTS:
            patches_per_pixel = (token_count / (height * width)) ** 0.5
            size = [PATCH * max(2, round(length * patches_per_pixel)) for length in (width, height)]
            resized = to_image_tensor(np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA)))
            logits, _ = self._predict_logits(resized, self._extract_features(resized))
            probabilities.append(cv2.resize(logits.sigmoid()[0, 0].numpy(), (width, height)))
            if (probabilities[0] > 0.85).mean() < 0.01:
                break
        return np.asarray(np.mean(probabilities, 0), np.float32)

    @torch.no_grad()
    def _extract_features(self, images: Tensor) -> Tensor:
        """Return the patch features of three layers. The earlier layers retain information about illumination."""
        normalised = (images - self.prior.mean) / self.prior.deviation
        layers = self.prior.net(normalised, output_hidden_states=True).hidden_states
        taps = [
            functional.layer_norm(layers[(len(layers) - 1) * third // 3][:, 1:], [self.prior.width])
            for third in (1, 2, 3)
        ]
        return torch.unflatten(torch.cat(taps, 2).transpose(1, 2), 2, (images.shape[2] // PATCH, -1)).half()

    def _predict_logits(self, images: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the fine and the coarse shadow logits."""
        coarse = functional.interpolate(self.coarse_head(features.float()), scale_factor=2.0, mode="bilinear")
        log_images = to_log_image(functional.interpolate(images, coarse.shape[2:], mode="area"))
        contrast = log_images - functional.avg_pool2d(log_images, 9, 1, 4, count_include_pad=False)
        return self.fine_head(torch.cat([coarse, log_images + 1, 2 * contrast], 1)) + coarse[:, :1], coarse[:, :1]
