"""Compositing passes: the matte, and the gain that turns the input into the result. They hold data, not colours."""

from pathlib import Path
from typing import Literal

import numpy as np

from unshade.core.types import FloatArray, UIntArray
from unshade.media.image_formats.exr import convert_to_linear
from unshade.media.image_io import DecodedImage, write_image

PassName = Literal["matte", "gain"]

INTEGER_SCALES: dict[PassName, int] = {"matte": 65535, "gain": 4096}
"""The 16-bit sample that stands for 1 in each pass."""
GAIN_SUFFIXES = (".exr", ".png", ".tif", ".tiff", ".dpx", ".mkv")
"""The formats that hold a gain with 16 bits or more, and without loss."""
BLACK_LEVEL = np.float32(1e-5)
"""Added to both terms of the gain's ratio, so that black has a gain of 1."""


def compute_gain(original: UIntArray, result: UIntArray, *, is_linear: bool) -> FloatArray:
    """Return the factor by which each colour sample has changed.

    Args:
        original: the input, as (h, w) grey or with 2 to 4 channels. Alpha is ignored.
        result: the corrected pixels, of the same shape and dtype.
        is_linear: whether the input's file holds linear light, which the pixels encode as sRGB.

    Returns:
        (h, w, 3) factors.
    """

    def convert_to_floats(pixels: UIntArray) -> FloatArray:
        channels = np.atleast_3d(pixels)
        colours = channels[..., :3] if channels.shape[2] > 2 else channels[..., :1].repeat(3, 2)
        values = convert_to_linear(colours) if is_linear else colours * np.float32(1 / np.iinfo(pixels.dtype).max)
        return np.asarray(values + BLACK_LEVEL, np.float32)

    return convert_to_floats(result) / convert_to_floats(original)


def convert_matte(matte: UIntArray) -> FloatArray:
    """Return a stream's 16-bit `matte` as values from 0 to 1."""
    return np.asarray(np.divide(matte, INTEGER_SCALES["matte"], dtype=np.float32))


def quantise_pass(values: FloatArray, name: PassName) -> UIntArray:
    """Return the `values` of the pass called `name` as 16-bit samples."""
    return np.asarray(np.minimum(values * INTEGER_SCALES[name] + 0.5, 65535), np.uint16)


def write_pass_image(values: FloatArray, name: PassName, path: Path) -> None:
    """Write a pass with the greatest depth that its format has, and with no metadata.

    Args:
        values: an (h, w) matte or an (h, w, 3) gain.
        name: the pass.
        path: the file, whose extension selects the format.

    Raises:
        ValueError: the format cannot hold the image's size.
    """
    info = {"lossless": True, "is_compressed_tiff": True, "bit_depth": 16, "float_pixels": values, "is_data": True}
    write_image(DecodedImage(quantise_pass(values, name), info, {}), path)
