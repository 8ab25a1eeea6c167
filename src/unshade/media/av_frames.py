"""Inspect PyAV's frames, and wrap them as `Frame` without copying."""

from fractions import Fraction
from typing import Any, cast

import av
import numpy as np
from av.video.reformatter import ColorRange, Interpolation

from unshade.core.frame import Frame, get_default_matrix, get_rgb_encoding, get_yuv_encoding
from unshade.core.types import UIntArray

MATRIX_OF_TAG = {1: "bt709", 4: "bt601", 5: "bt601", 6: "bt601", 7: "bt709", 9: "bt2020", 10: "bt2020"}
"""The name of the colour matrix for each matrix coefficients code in ITU-T H.273."""
TAG_OF_MATRIX = {"bt709": 1, "bt601": 6, "bt2020": 9}
SWSCALE_MATRICES = {"bt709": 1, "bt601": 5, "bt2020": 9}
SWSCALE_EXACT = Interpolation.BICUBIC | 0x40000 | 0x2000
"""With `ACCURATE_RND` and `FULL_CHR_H_INT`, which have no names in PyAV 17."""
UNSPECIFIED = 2
"""H.273's code for unknown primaries, an unknown transfer function and an unknown matrix."""
HDR_TRANSFERS = (16, 18)
"""H.273's codes for PQ and HLG."""
COLOUR_TAGS = ("colorspace", "color_range", "color_trc", "color_primaries")


def to_fraction(rational: Any) -> Fraction | None:
    """Convert one of PyAV's rationals, whose type depends on its version. Return None for an unset one."""
    return Fraction(rational.numerator, rational.denominator) if rational else None


def is_plain_planar(pixel_format: av.VideoFormat) -> bool:
    """Return True if each component of `pixel_format` is a separate plane of little-endian integers."""
    name = pixel_format.name
    components = pixel_format.components
    return (
        name.startswith(("yuv", "gbr", "gray"))
        and len({component.plane for component in components}) == len(components)
        and not pixel_format.is_big_endian
        and not any(marker in name for marker in ("f16", "32", "msb"))
    )


def get_plane_arrays(frame: av.VideoFrame) -> list[UIntArray]:
    """Return a (height, width) view of each plane of a plain planar `frame`, without the row padding."""
    dtype = "u1" if frame.format.components[0].bits <= 8 else "<u2"
    return [
        np.frombuffer(cast(bytes, plane), dtype).reshape(plane.height, -1)[:, : plane.width] for plane in frame.planes
    ]


def wrap_av_frame(frame: av.VideoFrame, quarter_turns: int) -> Frame:
    """Wrap a PyAV frame without copying it.

    Args:
        frame: a plain planar frame, whose tags give the colour encoding.
        quarter_turns: the anticlockwise quarter turns that make it upright.

    Returns:
        A `Frame` that shares the colour planes of `frame`. The alpha plane is omitted.
    """
    bits = frame.format.components[0].bits
    planes = get_plane_arrays(frame)[:3]
    if frame.format.is_rgb:
        green, blue, red = planes
        return Frame((red, green, blue), get_rgb_encoding(bits), quarter_turns)
    encoding = get_yuv_encoding(
        get_colour_matrix(frame), full_range=is_full_range(frame), bits=bits, planes=len(planes)
    )
    return Frame(tuple(planes), encoding, quarter_turns)


def is_full_range(frame: av.VideoFrame) -> bool:
    """Return True if the samples of `frame` span their whole range, by its tag or by its pixel format's default."""
    if is_rgb(frame.format) or frame.color_range == ColorRange.JPEG:
        return True
    return (is_grey(frame.format) or frame.format.name.startswith("yuvj")) and frame.color_range != ColorRange.MPEG


def is_rgb(pixel_format: av.VideoFormat) -> bool:
    """Return True if `pixel_format` holds RGB samples, directly or in a palette."""
    return pixel_format.is_rgb or pixel_format.has_palette


def is_grey(pixel_format: av.VideoFormat) -> bool:
    """Return True if `pixel_format` has no colour components."""
    return len(pixel_format.components) < 3 and not pixel_format.has_palette


def get_bit_depth(pixel_format: av.VideoFormat) -> int:
    """Return the bits per sample of `pixel_format`, at least 8."""
    return max(8, pixel_format.components[0].bits)


def get_colour_matrix(frame: av.VideoFrame) -> str:
    """Return the name of the matrix that `frame` is tagged with, or that players assume."""
    return MATRIX_OF_TAG.get(frame.colorspace) or get_default_matrix(frame.width, frame.height)


def convert_to_rgb(frame: av.VideoFrame, pixel_format: str) -> av.VideoFrame:
    """Convert `frame` to a full-range RGB or grey `pixel_format`, by the matrix that players would use."""
    matrix = SWSCALE_MATRICES[get_colour_matrix(frame)]
    source_range = ColorRange.JPEG if is_full_range(frame) else ColorRange.MPEG
    return frame.reformat(None, None, pixel_format, matrix, matrix, SWSCALE_EXACT, source_range, ColorRange.JPEG)


def has_alpha(pixel_format: av.VideoFormat) -> bool:
    """Return True if `pixel_format` has an alpha component."""
    return len(pixel_format.components) in (2, 4)


def get_display_matrix(frame: av.VideoFrame) -> list[int] | None:
    """Return the 3x3 matrix, row by row, by which players rotate and mirror `frame`, or None if it has none."""
    data = frame.side_data.get("DISPLAYMATRIX")
    return None if data is None else np.frombuffer(bytes(data), np.int32).tolist()


def get_quarter_turns(matrix: list[int] | None) -> int:
    """Return the anticlockwise quarter turns, 0 to 3, that make a frame with the display `matrix` upright."""
    if matrix is None:
        return 0
    y_per_column = matrix[1]
    y_per_row = matrix[4]
    return int(np.argmax([y_per_row, -y_per_column, -y_per_row, y_per_column]))


def get_comparison_size(width: int, height: int, quarter_turns: int) -> tuple[int, int]:
    """Return the stored size of two `width` x `height` frames that are side by side after `quarter_turns`."""
    return (width, 2 * height) if quarter_turns % 2 else (2 * width, height)


def allocate_frame(template: av.VideoFrame, width: int, height: int) -> av.VideoFrame:
    """Return a `width` x `height` frame of undefined pixels, with the format, time, tags and flags of `template`."""
    # Scaling is PyAV's only way to copy the interlacing flags and the side data.
    return template.reformat(width, height, interpolation=Interpolation.POINT)


def copy_to_half(frame: av.VideoFrame, comparison: av.VideoFrame, quarter_turns: int, *, right: bool) -> None:
    """Copy a frame into one half of a comparison frame.

    Args:
        frame: a plain planar frame.
        comparison: a frame of the same pixel format, with the size that `get_comparison_size` gives.
        quarter_turns: the anticlockwise quarter turns that make both upright.
        right: whether to write the half that is displayed on the right.
    """
    for planes in zip(get_plane_arrays(frame), get_plane_arrays(comparison), strict=True):
        source, destination = (np.rot90(plane, quarter_turns) for plane in planes)
        destination[:, slice(-source.shape[1], None) if right else slice(source.shape[1])] = source
