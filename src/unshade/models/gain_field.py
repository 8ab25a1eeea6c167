"""Gain fields on tensors, for training. `unshade.runtime.pipeline.upsample` applies them at run time."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from unshade.core.gain_field import BLACK_OFFSET
from unshade.core.types import UInt8Array


class Prediction(NamedTuple):
    """The output of `swift` and `large`.

    Attributes:
        gain: (N, 3, H, W) log gain of each colour channel; zero where the image is lit.
        matte_logits: (N, 1, H, W) logits of the shadow matte.
        coarse_predictions: The (gain, matte logits) of earlier passes, for auxiliary losses.
    """

    gain: Tensor
    matte_logits: Tensor
    coarse_predictions: tuple[tuple[Tensor, Tensor], ...] = ()


def to_image_tensor(pixels: UInt8Array, device: torch.device | None = None) -> Tensor:
    """Return (h, w, 3) 8-bit `pixels` as a (1, 3, h, w) tensor in 0..1 on `device`."""
    return torch.tensor(pixels, device=device).permute(2, 0, 1)[None] / 255


def standardise_image(image: Tensor) -> Tensor:
    """Return `image`, RGB in 0..1, with ImageNet's mean and deviation over all channels removed."""
    return (image - 0.45) / 0.226


def to_log_image(image: Tensor) -> Tensor:
    """Return the logarithm of `image`, RGB in 0..1, in which a gain is additive."""
    return torch.log(image + BLACK_OFFSET)


def apply_gain(image: Tensor, gain: Tensor) -> Tensor:
    """Apply a log gain to a batch of images.

    Args:
        image: (N, 3, H, W) RGB in 0..1.
        gain: (N, 3, h, w). It is upsampled bilinearly if its size differs.

    Returns:
        The corrected images, unclamped.
    """
    factor = torch.exp(gain)
    if factor.shape[-2:] != image.shape[-2:]:
        factor = functional.interpolate(factor, image.shape[-2:], mode="bilinear")
    return (image + BLACK_OFFSET) * factor - BLACK_OFFSET
