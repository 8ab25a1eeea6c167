"""Convert a frame to the RGB image that is the network's input."""

from unshade.core.frame import Frame
from unshade.core.types import Array, Size
from unshade.runtime.ops.base import ArrayOps


def _decode_pixel(
    first: Array,
    second: Array,
    third: Array,
    first_weight: Array,
    second_weight: Array,
    third_weight: Array,
    bias: Array,
) -> tuple[Array]:
    return (first * first_weight + second * second_weight + third * third_weight + bias,)


def downsample_frame(ops: ArrayOps, frame: Frame, size: Size) -> Array:
    """Resize a frame's planes and decode them to RGB.

    Args:
        ops: The implementation for the frame's arrays.
        frame: The input, in any encoding.
        size: The result's (width, height).

    Returns:
        (3, height, width) float32 RGB. It is outside 0..1 only where the frame's colours are out of gamut.
    """
    planes = ops.downsample_planes(frame, size)
    (image,) = ops.map_pixels(_decode_pixel, planes * (3 // len(planes)), frame.encoding.decoder)
    return image
