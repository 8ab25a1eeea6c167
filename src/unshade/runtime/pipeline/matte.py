"""Upsample a matte along a frame's edges, and draw it as a frame. Both run on the CPU."""

import cv2
import numpy as np

from unshade.core.frame import Frame, get_rgb_encoding
from unshade.core.types import FloatArray, UIntArray
from unshade.runtime.ops.base import AffineMaps
from unshade.runtime.ops.numpy_ops import NumpyOps

MATTE_MAX = 65535
"""The value of a full-size matte in shadow."""
GUIDE_VARIANCE = 2e-4
"""The local variance of brightness, in 0..1, below which the frame does not guide the matte."""


def upsample_matte(ops: NumpyOps, matte: FloatArray, frame: Frame) -> UIntArray:
    """Upsample a matte with a guided filter.

    Args:
        ops: The CPU's operations.
        matte: (h, w) in 0..1.
        frame: The uncorrected frame, whose luma or green is the guide.

    Returns:
        A uint16 array of the frame's size, from 0 to `MATTE_MAX`.
    """
    encoding = frame.encoding
    plane_index = int(np.argmax(encoding.from_rgb[:, 1]))
    scale = 2 ** (16 - encoding.max_values[plane_index].bit_length())
    guide_frame = Frame((frame.planes[plane_index] * np.uint16(scale),), get_rgb_encoding(16))
    guide = ops.downsample_planes(guide_frame, (matte.shape[1], matte.shape[0]))[0] / MATTE_MAX
    mean_guide, mean_matte, mean_square, mean_product = (
        ops.box_blur(values, 3) for values in (guide, matte, guide * guide, guide * matte)
    )
    variance = (mean_square - mean_guide * mean_guide).clip(0, 1)
    slopes = (mean_product - mean_guide * mean_matte) / (variance + GUIDE_VARIANCE)
    offsets = MATTE_MAX * (matte - slopes * guide)
    maps = AffineMaps(slopes[None] - 1, offsets[None], np.zeros_like(offsets)[None])
    result: UIntArray = ops.apply_affine(guide_frame, maps, np.array([MATTE_MAX], np.float32))[0]
    return result


def draw_matte(matte: UIntArray, frame: Frame) -> None:
    """Overwrite a frame with a matte, as a grey image: white in shadow, and black where lit.

    Args:
        matte: A uint16 array of the frame's size, from 0 to `MATTE_MAX`.
        frame: A frame with writable planes, in any encoding.
    """
    encoding = frame.encoding
    for plane, sample_range, black in zip(frame.planes, encoding.from_rgb.sum(1), encoding.black, strict=True):
        if sample_range < 1:  # Chroma is neutral.
            plane[:] = black
        else:
            depth = cv2.CV_8U if plane.itemsize == 1 else cv2.CV_16U
            plane[:] = cv2.addWeighted(matte, float(sample_range) / MATTE_MAX, matte, 0, float(black), dtype=depth)
