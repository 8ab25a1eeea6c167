"""Label an image with a trained model: remove the shadows that several views agree on, and leave the rest."""

import math
from dataclasses import replace

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from unshade.core.gain_field import BLACK_OFFSET
from unshade.core.image_ops import to_uint8
from unshade.core.types import Array, BoolMask, FloatArray, UInt8Array
from unshade.models.base import Model
from unshade.models.gain_field import to_image_tensor
from unshade.training.recipe import LabelSettings
from unshade.training.sampling.stored_images import UnpairedImage

REFERENCE_PIXELS = 576 * 416
"""The image area for which the window sizes below are given."""
GROWTH_STEP_COUNT = 6
GROWTH_THRESHOLD_OFFSET = 0.35
"""A seed grows into the pixels whose probability is at most this far below the seed threshold."""
UNCERTAIN_PROBABILITY = 0.2
MIN_SHADOW_FRACTION = 0.004
"""An image with less confident shadow than this is left unchanged."""


class _Windows:
    """Square filters on the maps of an image, whose sizes scale with it."""

    def __init__(self, image: UInt8Array) -> None:
        self._scale = math.sqrt(image.shape[0] * image.shape[1] / REFERENCE_PIXELS)

    def _get_shape(self, size: int) -> tuple[int, int]:
        length = max(3, int(size * self._scale) | 1)
        return length, length

    def blur_map(self, values: Array, size: int) -> FloatArray:
        return np.asarray(cv2.blur(values.astype(np.float32), self._get_shape(size)), np.float32)

    def dilate_map(self, values: Array, size: int) -> FloatArray:
        return np.asarray(cv2.dilate(values.astype(np.float32), np.ones(self._get_shape(size))), np.float32)


def _resize_maps(maps: Tensor, shape: tuple[int, ...]) -> Tensor:
    resized: Tensor = functional.interpolate(maps, shape, mode="bilinear", antialias=True)
    return resized


@torch.no_grad()
def _predict_view(
    model: Model, image: UInt8Array, scale: float, *, mirror: bool = False, hint: FloatArray | None = None
) -> FloatArray:
    """Return the (h, w, 4) log gain and matte of `image`, predicted at `scale` times the model's working size."""
    height, width = image.shape[:2]
    info = replace(model.info, working_pixels=round(model.info.working_pixels * scale**2))
    input_shape = info.get_input_size(width, height)[::-1]
    mirrored_axes = [3] if mirror else []
    model_input = _resize_maps(to_image_tensor(image, next(model.parameters()).device), input_shape)
    mask = None
    if hint is not None:
        mask = functional.interpolate(model_input.new_tensor(hint)[None, None], input_shape, mode="nearest-exact")
    outputs = torch.cat(model.predict_gain_field(model_input.flip(mirrored_axes), mask), 1).flip(mirrored_axes)
    return _resize_maps(outputs, (height, width))[0].permute(1, 2, 0).cpu().numpy()


def _find_confident_shadows(probability: FloatArray, seed_threshold: float, windows: _Windows) -> BoolMask:
    is_likely = probability > seed_threshold - GROWTH_THRESHOLD_OFFSET
    is_shadow = windows.blur_map(probability, 3) > seed_threshold
    for _ in range(GROWTH_STEP_COUNT):
        is_shadow = (windows.dilate_map(is_shadow, 11) > 0) & is_likely
    return np.asarray(is_shadow & (is_shadow.mean() > MIN_SHADOW_FRACTION))


def label_image(model: Model, image: UInt8Array, objects: UInt8Array, settings: LabelSettings) -> UnpairedImage:
    """Remove an image's confident shadows.

    The matte is averaged over mirrored and rescaled views. A model that takes a hint then runs again, with the
    confident shadows and the confidently lit pixels marked. Any other model's gain is averaged over the views.

    Args:
        model: A model that needs no mask, in evaluation mode.
        image: (h, w, 3) RGB.
        objects: (h, w) in 0..255, the alpha map of objects in which no shadow is detected.
        settings: The views, the threshold and the loss weights.

    Returns:
        The target, which equals `image` if no shadow is confident; 255 times one minus its loss weight, as the label
        uncertainty; and `objects`.
    """
    windows = _Windows(image)
    views = [_predict_view(model, image, scale, mirror=mirror) for scale in settings.scales for mirror in (False, True)]
    mean_view = np.mean(views, 0)
    probability = windows.blur_map(mean_view[..., 3] * windows.dilate_map(1 - objects / 255, 5), 3)
    is_shadow = _find_confident_shadows(probability, settings.threshold, windows)
    region = windows.blur_map(windows.dilate_map(is_shadow, 25), 13)
    target = image
    if is_shadow.any():
        if model.info.takes_hint:
            is_interior = (windows.dilate_map(~is_shadow, 3) == 0) & (probability > 0.7)
            hint = np.select([is_interior, windows.dilate_map(probability, 11) < 0.15], [1, -1]).astype(np.float32)
            gain = _predict_view(model, image, max(settings.scales), hint=hint)[..., :3]
        else:  # Where some views miss a shadow, the mean gain is too low.
            agreement = windows.dilate_map(windows.blur_map(mean_view[..., 3], 9), 15).clip(0.6, 1)
            gain = mean_view[..., :3] / agreement[..., None]
        target = to_uint8((image + 255 * BLACK_OFFSET) * np.exp(gain * region[..., None]) - 255 * BLACK_OFFSET)
    is_uncertain = (probability > UNCERTAIN_PROBABILITY) & (region < 0.5)
    uncertain_alpha = windows.blur_map(windows.dilate_map(is_uncertain, 7), 5)
    loss_weight = np.interp(region, (0, 1), (settings.lit_weight, 1))
    loss_weight *= np.interp(uncertain_alpha, (0, 1), (1, settings.uncertain_weight))
    return UnpairedImage(target, to_uint8(255 * (1 - loss_weight)), objects)
