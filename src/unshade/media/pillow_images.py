"""Convert Pillow images to arrays, and arrays to frames."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO

import numpy as np
from PIL import Image

from unshade.core.frame import Frame
from unshade.core.pixel_formats import check_size, split_planes, wrap_frame
from unshade.core.types import UIntArray
from unshade.errors import ConfigError

EXIF_ORIENTATION = 0x0112
QUARTER_TURNS_BY_ORIENTATION = {3: 2, 4: 2, 5: 3, 6: 3, 7: 1, 8: 1}
"""The anticlockwise quarter turns that put each EXIF orientation's top at the top."""


def to_array(image: Image.Image) -> UIntArray:
    """Copy the pixels of a Pillow image.

    Args:
        image: an image of any mode. A palette and CMYK are converted to RGB.

    Returns:
        A uint8 or uint16 array: (h, w) for grey, or with 2 (grey, alpha), 3 (RGB) or 4 (RGBA) channels.

    Raises:
        ConfigError: `image` has 32-bit samples, or more than `MAX_PIXELS` pixels.
    """
    check_size(image.width * image.height)
    if image.mode.startswith("I;16"):
        return np.asarray(image).astype(np.uint16)
    if image.mode in ("I", "F"):
        raise ConfigError("32-bit images are not supported; save it with 8 or 16 bits per channel")
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        from PIL import ImageCms

        profile = BytesIO(image.info["icc_profile"])
        return np.array(ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB"))
    opaque_mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    mode = opaque_mode + "A" if image.has_transparency_data else opaque_mode
    return np.array(image if image.mode == mode else image.convert(mode))


def rescale_samples(samples: UIntArray, source_bits: int, target_bits: int) -> UIntArray:
    """Map samples of `source_bits` to `target_bits`, so that the largest value stays the largest.

    Returns:
        uint8 samples if `target_bits` is at most 8, and otherwise uint16. Unchanged samples are not copied.
    """
    dtype = np.uint8 if target_bits <= 8 else np.uint16
    if source_bits == target_bits:
        return np.asarray(samples, dtype)
    table = np.rint(np.linspace(0, 2**target_bits - 1, 2**source_bits)).astype(dtype)
    return np.asarray(table[samples])


def unpremultiply_alpha(pixels: UIntArray) -> None:
    """Divide the colour channels of (h, w, 2) or (h, w, 4) `pixels` by the last channel, in place."""
    max_value = np.iinfo(pixels.dtype).max
    scale = np.float32(max_value) / np.maximum(pixels[..., -1], 1)
    for channel in range(pixels.shape[2] - 1):
        pixels[..., channel] = np.minimum(np.rint(pixels[..., channel] * scale), max_value)


def apply_orientation(pixels: UIntArray, orientation: int) -> UIntArray:
    """Return `pixels` upright and contiguous, given their EXIF `orientation` from 1 to 8."""
    transposed = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    row_step = -1 if orientation in (3, 4, 7, 8) else 1
    column_step = -1 if orientation in (2, 3, 6, 7) else 1
    return np.ascontiguousarray(transposed[::row_step, ::column_step])


def filter_metadata(image: Image.Image) -> dict[str | tuple[int, int], object]:
    """Return the entries of `image.info` that remain valid for the pixels that `to_array` returns."""
    stale_keys = ("transparency", "icc_profile") if image.mode in ("CMYK", "LAB") else ("transparency",)
    return {key: value for key, value in image.info.items() if key not in stale_keys}


@contextmanager
def open_image_frame(pixels: UIntArray) -> Iterator[Frame]:
    """Yield an image array as a frame, and write the frame's changes back when the block ends.

    Args:
        pixels: a writable array in one of the layouts that `to_array` returns. Its alpha channel is not changed.
    """
    channel_count = pixels.shape[2] if pixels.ndim == 3 else None
    if channel_count in (1, 2):
        grey = pixels[..., 0].copy()
        with open_image_frame(grey) as frame:
            yield frame
        pixels[..., 0] = grey
        return
    pixel_format = "gray" if pixels.ndim == 2 else "rgba" if channel_count == 4 else "rgb"
    yield wrap_frame(split_planes(pixels, pixel_format), pixel_format)
