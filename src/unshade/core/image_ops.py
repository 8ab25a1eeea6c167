"""Small image operations that several packages use."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from unshade.core.gain_field import BLACK_OFFSET
from unshade.core.types import BoolMask, Size, UInt8Array

LOG_OF_BYTE = np.log(np.arange(256, dtype=np.float32) / 255 + BLACK_OFFSET)
"""A lookup table from an 8-bit sample to `log(sample / 255 + BLACK_OFFSET)`."""


def resize_bicubic(image: UInt8Array, size: Size) -> UInt8Array:
    """Resize with antialiased bicubic interpolation, as the papers' evaluation protocols do.

    Args:
        image: (h, w) or (h, w, channels).
        size: The result's (width, height).

    Returns:
        The resized image, or `image` itself if it already has that size.
    """
    from PIL import Image  # The GPU benchmark runs the frame pipeline without Pillow.

    if image.shape[1::-1] == size:
        return image
    return np.asarray(Image.fromarray(image).resize(size, Image.Resampling.BICUBIC))


def dilate_mask(mask: BoolMask, kernel_size: int) -> BoolMask:
    """Return a mask dilated by a circular kernel.

    Args:
        mask: The (h, w) mask.
        kernel_size: The kernel's diameter in pixels.
    """
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (kernel_size, kernel_size))
    return np.asarray(cv2.dilate(mask.astype(np.uint8), kernel) > 0)


def gaussian_blur(values: NDArray[Any], sigma: float) -> NDArray[Any]:
    """Return a blurred copy of an array.

    Args:
        values: (h, w) or (h, w, channels).
        sigma: The standard deviation in pixels. From 4 up, the blur is computed on a downsampled copy, for speed.
    """
    height, width = values.shape[:2]
    factor = int(sigma / 2)
    if factor < 2:
        return cv2.GaussianBlur(values, (0, 0), sigma)
    downsampled = cv2.resize(values, (max(1, width // factor), max(1, height // factor)), interpolation=cv2.INTER_AREA)
    return cv2.resize(cv2.GaussianBlur(downsampled, (0, 0), sigma / factor), (width, height))


def to_uint8(values: NDArray[Any]) -> UInt8Array:
    """Return values clipped to 0..255 and rounded.

    Args:
        values: An array on the scale 0..255.
    """
    return np.asarray(np.clip(values, 0, 255).round(), np.uint8)
