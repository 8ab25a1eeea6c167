"""Binarise, validate and resize shadow masks."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from unshade.core.image_ops import to_uint8
from unshade.core.model_info import ModelInfo
from unshade.core.types import BoolMask, Size, UInt8Array
from unshade.errors import ConfigError

MaskSource = Callable[[int], BoolMask]
"""Maps a frame's index in its source to its upright mask."""
WEIGHT_NOISE = 5
"""The error, out of 255, that lossy compression leaves in a mask's flat black and white."""
_DENOISED_WEIGHTS = np.array(
    [0] * (WEIGHT_NOISE + 1) + list(range(WEIGHT_NOISE + 1, 255 - WEIGHT_NOISE)) + [255] * (WEIGHT_NOISE + 1), np.uint8
)


def binarise_mask(mask: Any) -> BoolMask:
    """Threshold a mask. Shadow is white, any bright colour, or 1 in a mask of zeros and ones.

    Args:
        mask: A Pillow image, or an (h, w) or (h, w, channels) array. Transparent pixels are lit.

    Returns:
        An (h, w) array that is true in shadow.

    Raises:
        TypeError: If `mask` is neither an array nor a Pillow image.
        ConfigError: If `mask` is empty or has another shape.
    """
    brightness, alpha = _split_mask(mask)
    max_value = float(brightness.max())
    # Below 32, a maximum other than 1 is compression noise on black, not a shadow.
    is_shadow: BoolMask = brightness > (0.5 if max_value <= 1 else max(max_value, 64) / 2)
    return is_shadow if alpha is None else is_shadow & (alpha > 0)


def convert_mask_to_weights(mask: Any) -> UInt8Array:
    """Convert a mask to weights, keeping its grey values.

    Args:
        mask: As for `binarise_mask`. White is 1 if no value exceeds 1, 65535 for uint16, and otherwise 255.

    Returns:
        An (h, w) array in 0..255, multiplied by alpha. Values within `WEIGHT_NOISE` of either end are set to that end.

    Raises:
        TypeError: If `mask` is neither an array nor a Pillow image.
        ConfigError: If `mask` is empty or has another shape.
    """
    brightness, alpha = _split_mask(mask)
    weights = _scale_to_uint8(brightness)
    if alpha is not None:
        weights = np.asarray(cv2.multiply(weights, _scale_to_uint8(alpha), scale=1 / 255))
    return np.asarray(cv2.LUT(weights, _DENOISED_WEIGHTS))


def _scale_to_uint8(channel: NDArray[Any]) -> UInt8Array:
    max_value = 1 if channel.max() <= 1 else 65535 if channel.dtype == np.uint16 else 255
    if channel.dtype == np.uint8 and max_value == 255:
        return np.ascontiguousarray(channel)
    return to_uint8(np.nan_to_num(channel * np.float32(255 / max_value)))


def _split_mask(mask: Any) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """Return a mask's brightest colour channel, and its alpha channel if it has one."""
    if hasattr(mask, "getbands"):
        mask = np.asarray(mask.convert("RGBA") if mask.mode in ("P", "PA", "CMYK") else mask)
    if not isinstance(mask, np.ndarray):
        raise TypeError(f"expected a mask as a NumPy array or a Pillow image, got {type(mask).__name__}")
    if mask.ndim not in (2, 3) or mask.size == 0 or np.atleast_3d(mask).shape[2] > 4:
        raise ConfigError(f"expected a mask of shape (height, width) or (height, width, channels), got {mask.shape}")
    channels = list(np.atleast_3d(mask).transpose(2, 0, 1))
    alpha = channels.pop() if len(channels) in (2, 4) else None
    return np.maximum.reduce(channels) if len(channels) > 1 else channels[0], alpha


def check_mask_use(info: ModelInfo, *, has_mask: bool) -> None:
    """Check that a mask is supplied if the model needs one, and only if the model takes one.

    Args:
        info: The model's description.
        has_mask: Whether the caller supplies a mask.

    Raises:
        ConfigError: If the mask is missing, or the model would ignore it.
    """
    if info.needs_mask and not has_mask:
        raise ConfigError(f"this {info.architecture} model needs a shadow mask; pass `mask`")
    if has_mask and not info.takes_mask:
        raise ConfigError(f"this {info.architecture} model takes no mask; omit `mask`, or use `model=large`")


def check_mask_shape(mask: NDArray[Any], width: int, height: int) -> None:
    """Check that a mask has an image's aspect ratio, within 2% and one pixel. Its resolution may differ.

    Args:
        mask: The (h, w) mask.
        width: The image's width in pixels.
        height: The image's height in pixels.

    Raises:
        ConfigError: If the aspect ratios differ.
    """
    mask_height, mask_width = mask.shape
    if abs(mask_width * height - mask_height * width) > 0.02 * mask_height * width + max(width, height):
        raise ConfigError(
            f"the mask is {mask_width}x{mask_height}, which is not the shape of the {width}x{height} image"
        )


def resize_mask(mask: BoolMask, size: Size) -> NDArray[Any]:
    """Resize a mask by nearest-neighbour sampling.

    Args:
        mask: The (h, w) mask.
        size: The result's (width, height).

    Returns:
        A uint8 array of zeros and ones.
    """
    return cv2.resize(np.ascontiguousarray(mask).view(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT)
