"""Convert arrays in the pixel formats of cameras and decoders to frames."""

import math
from collections.abc import Sequence

import numpy as np

from unshade.core.frame import LUMA_WEIGHTS, Buffer, Frame, get_default_matrix, get_rgb_encoding, get_yuv_encoding
from unshade.core.parallel import map_row_blocks
from unshade.core.types import Size, UIntArray
from unshade.errors import ConfigError, MediaError

MAX_PIXELS = 178_956_970
"""The limit for an image, equal to Pillow's decompression bomb limit."""
MAX_FRAME_PIXELS = 8192 * 8192
"""The limit for a video frame."""
PACKED_RGB_FORMATS = ("rgb", "bgr", "rgba", "bgra")
SHAPE_DESCRIPTIONS = {
    "rgb": "(height, width, 3)",
    "bgr": "(height, width, 3)",
    "rgba": "(height, width, 4)",
    "bgra": "(height, width, 4)",
    "gray": "(height, width)",
    "i420": "(height * 3 // 2, width), with an even height and width",
    "nv12": "(height * 3 // 2, width), with an even height and width",
    "nv21": "(height * 3 // 2, width), with an even height and width",
    "yuy2": "(height, width, 2), with an even width",
    "uyvy": "(height, width, 2), with an even width",
}
SAMPLE_PATTERNS: dict[str, tuple[int | None, ...]] = {
    "rgb": (0, 1, 2),
    "bgr": (2, 1, 0),
    "rgba": (0, 1, 2, None),
    "bgra": (2, 1, 0, None),
    "nv12": (1, 2),
    "nv21": (2, 1),
    "yuy2": (0, 1, 0, 2),
    "uyvy": (1, 0, 2, 0),
}
"""The `Buffer.pattern` of the last plane of each format that interleaves samples."""


def split_planes(array: UIntArray, pixel_format: str) -> list[UIntArray]:
    """Validate an array against its pixel format, and split it into planes.

    Args:
        array: A contiguous array.
        pixel_format: A key of `SHAPE_DESCRIPTIONS`.

    Returns:
        Views of `array`, one for each of the format's planes.

    Raises:
        TypeError: If the format does not allow the array's dtype.
        ConfigError: If `pixel_format` is unknown, or the array is empty or has the wrong shape.
    """
    dtypes = ("uint8", "uint16") if _check_pixel_format(pixel_format) in (*PACKED_RGB_FORMATS, "gray") else ("uint8",)
    if str(array.dtype) not in dtypes:
        raise TypeError(f"expected {pixel_format} as {' or '.join(dtypes)}, got {array.dtype}")
    match pixel_format, array.shape:
        case _ if array.size == 0:
            pass
        case ("rgb" | "bgr", (_, _, 3)) | ("rgba" | "bgra", (_, _, 4)) | ("gray", (_, _)):
            return [array]
        case "yuy2" | "uyvy", (_, width, 2) if width % 2 == 0:
            return [array]
        case "i420" | "nv12" | "nv21", (row_count, width) if row_count % 3 == 0 and width % 2 == 0:
            luma = array[: row_count // 3 * 2]
            chroma = array[row_count // 3 * 2 :]
            if pixel_format != "i420":
                return [luma, chroma.reshape(-1, width // 2, 2)]
            return [luma, *chroma.reshape(2, -1, width // 2)]
    raise ConfigError(f"expected {pixel_format} of shape {SHAPE_DESCRIPTIONS[pixel_format]}, got {array.shape}")


def view_strided_planes(
    memory: memoryview,
    pixel_format: str,
    size: Size,
    strides: Sequence[int],
    offsets: Sequence[int],
    sample_bytes: int = 1,
) -> list[UIntArray]:
    """Wrap a transport's buffer, whose rows may be padded, without copying it.

    Args:
        memory: The buffer.
        pixel_format: A key of `SHAPE_DESCRIPTIONS`.
        size: The frame's (width, height).
        strides: Each plane's row stride in bytes.
        offsets: Each plane's offset in bytes.
        sample_bytes: 1 for uint8, or 2 for uint16.

    Returns:
        Views of `memory`, one for each of the format's planes.

    Raises:
        TypeError, ValueError: From NumPy, if a plane does not fit in `memory`.
    """
    planes: list[UIntArray] = []
    for shape, stride, offset in zip(_get_plane_shapes(pixel_format, size), strides, offsets, strict=False):
        row_strides = [sample_bytes * count for count in (*shape[2:], 1)]
        planes.append(np.ndarray(shape, f"u{sample_bytes}", memory, offset, (stride, *row_strides)))
    return planes


def allocate_planes(pixel_format: str, size: Size) -> list[UIntArray]:
    """Return a pixel format's uint8 planes, filled with zeros.

    Args:
        pixel_format: A key of `SHAPE_DESCRIPTIONS`.
        size: The frame's (width, height).

    Raises:
        ConfigError: If `pixel_format` is unknown.
    """
    return [np.zeros(shape, np.uint8) for shape in _get_plane_shapes(_check_pixel_format(pixel_format), size)]


def _check_pixel_format(pixel_format: str) -> str:
    if pixel_format not in SHAPE_DESCRIPTIONS:
        raise ConfigError(f"unknown pixel format {pixel_format!r}; choose from {', '.join(SHAPE_DESCRIPTIONS)}")
    return pixel_format


def _get_plane_shapes(pixel_format: str, size: Size) -> list[tuple[int, ...]]:
    width, height = size
    chroma_shape = ((height + 1) // 2, (width + 1) // 2)
    shapes: dict[str, list[tuple[int, ...]]] = {
        "gray": [(height, width)],
        "i420": [(height, width), chroma_shape, chroma_shape],
        "nv12": [(height, width), (*chroma_shape, 2)],
        "nv21": [(height, width), (*chroma_shape, 2)],
        "yuy2": [(height, 2 * chroma_shape[1], 2)],
        "uyvy": [(height, 2 * chroma_shape[1], 2)],
    }
    return shapes.get(pixel_format, [(height, width, len(pixel_format))])


def wrap_frame(
    planes: Sequence[UIntArray], pixel_format: str, *, matrix: str | None = None, full_range: bool | None = None
) -> Frame:
    """Return a `Frame` that views a pixel format's planes, with no copy.

    Args:
        planes: The planes, as `split_planes` returns them. The samples of a row must be adjacent.
        pixel_format: A key of `SHAPE_DESCRIPTIONS`.
        matrix: A key of `LUMA_WEIGHTS`. The default is `get_default_matrix` of the frame's size.
        full_range: Whether luma spans 0..255. By default YUV is limited-range and grey is full-range.

    Raises:
        ConfigError: If `matrix` is unknown.
    """
    height, width = planes[0].shape[:2]
    bits = 8 * planes[0].itemsize
    matrix = matrix or get_default_matrix(width, height)
    if matrix not in LUMA_WEIGHTS:
        raise ConfigError(f"unknown matrix {matrix!r}; choose from {', '.join(LUMA_WEIGHTS)}")
    if pixel_format in PACKED_RGB_FORMATS:
        encoding = get_rgb_encoding(bits)
    elif pixel_format == "gray":
        encoding = get_yuv_encoding(matrix, full_range=full_range is not False, bits=bits, planes=1)
    else:
        encoding = get_yuv_encoding(matrix, full_range=bool(full_range))
    if pixel_format not in SAMPLE_PATTERNS:
        return Frame(tuple(planes), encoding)
    samples = planes[-1].reshape(len(planes[-1]), -1)
    assert np.may_share_memory(samples, planes[-1]), "the samples of a row are not adjacent"
    packed = Buffer(samples, SAMPLE_PATTERNS[pixel_format])
    views = packed.split_planes()
    return Frame((*planes[:-1], *(views[index] for index in sorted(views))), encoding, packed=packed)


def check_size(pixel_count: int) -> None:
    """Check an image's size before memory is allocated for it.

    Args:
        pixel_count: The width times the height.

    Raises:
        ConfigError: If `pixel_count` exceeds `MAX_PIXELS`.
    """
    if pixel_count > MAX_PIXELS:
        raise ConfigError(f"expected at most {MAX_PIXELS // 10**6} megapixels, got {pixel_count // 10**6}")


def check_frame_size(width: int, height: int) -> None:
    """Check the size of a live video frame.

    Args:
        width: The frame's width in pixels.
        height: The frame's height in pixels.

    Raises:
        MediaError: If the area exceeds `MAX_FRAME_PIXELS`.
    """
    if width * height > MAX_FRAME_PIXELS:
        raise MediaError(f"{width}x{height} is larger than the limit of {MAX_FRAME_PIXELS // 10**6} megapixels a frame")


def make_contiguous(array: object) -> UIntArray:
    """Validate a caller's array and make it C-contiguous.

    Args:
        array: The image or frame.

    Returns:
        `array` itself, which may be read-only, or a copy if it is not contiguous.

    Raises:
        TypeError: If `array` is not a NumPy array.
        ConfigError: If it has more than `MAX_PIXELS`.
    """
    if not isinstance(array, np.ndarray):
        raise TypeError(f"expected a NumPy array, got {type(array).__name__}")
    check_size(math.prod(array.shape[:2]))
    return np.ascontiguousarray(array)


def copy_array(array: object) -> UIntArray:
    """Validate a caller's array and return a writable, C-contiguous copy.

    Args:
        array: The image or frame.

    Raises:
        TypeError: If `array` is not a NumPy array.
        ConfigError: If it has more than `MAX_PIXELS`.
    """
    source = make_contiguous(array)
    result = np.empty_like(source)
    map_row_blocks(np.copyto, result, source)
    return result
