"""The types of image that a run keeps in memory, at slightly more than the model's working size."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from unshade.core.types import FloatArray, UInt8Array

STORAGE_SCALE = 1.35
"""A stored image's size relative to the working size, so that a zoomed-in crop has real detail."""


@dataclass(frozen=True)
class RealPair:
    """A dataset's pair, prepared for sampling.

    Attributes:
        input: (h, w, 3) RGB, with the shadow.
        target: (h, w, 3) RGB, without it.
        exposure_gain: (3,) the gain that matches the target to the input's lit pixels.
        occlusion: (h, w) the shadow's shape in 0..255, to render on other images.
        group: The pair's group, if a manifest lists it.
    """

    input: UInt8Array
    target: UInt8Array
    exposure_gain: FloatArray
    occlusion: UInt8Array
    group: str = ""


class UnpairedImage(NamedTuple):
    """An image with no real target.

    Attributes:
        image: (h, w, 3) RGB.
        label_uncertainty: (h, w) in 0..255, the likelihood that a pixel of `image` is already in shadow.
        foreground: (h, w) in 0..255, the alpha map of the main object. It is all zero if that is unknown.
    """

    image: UInt8Array
    label_uncertainty: UInt8Array
    foreground: UInt8Array

    @classmethod
    def create_unlabelled(cls, image: UInt8Array) -> "UnpairedImage":
        """Return `image` with maximum label uncertainty and an empty foreground mask."""
        return cls(image, np.full(image.shape[:2], 255, np.uint8), np.zeros(image.shape[:2], np.uint8))


class PseudoPair(NamedTuple):
    """An image with a target that a model predicted.

    Attributes:
        input: (h, w, 3) RGB.
        target: (h, w, 3) RGB.
        label_uncertainty: (h, w) in 0..255, the likelihood that a pixel of `target` is still in shadow.
    """

    input: UInt8Array
    target: UInt8Array
    label_uncertainty: UInt8Array


PseudoPairGroups = Sequence[Sequence[PseudoPair]]
"""Each group is sampled equally often, regardless of its length."""


def resize_for_storage(image: UInt8Array, working_pixels: int) -> UInt8Array:
    """Return `image` with the area `working_pixels`, enlarged by `STORAGE_SCALE` on each axis."""
    height, width = image.shape[:2]
    scale = STORAGE_SCALE * math.sqrt(working_pixels / (height * width))
    size = (max(8, round(width * scale)), max(8, round(height * scale)))
    return np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC))


def get_group_weight(group_weights: Mapping[str, float] | None, kind: str, group: str) -> float:
    """Return the entry of `group_weights`, a recipe's `mix.groups`, for a manifest's `kind` and `group`, or else 1."""
    return (group_weights or {}).get(f"{kind}/{group}", 1.0)
