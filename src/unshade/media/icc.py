"""Convert frames from an ICC profile to sRGB, since video players ignore profiles."""

from functools import lru_cache
from io import BytesIO

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

from unshade.media.av_frames import convert_to_rgb, get_bit_depth, get_plane_arrays, has_alpha

LATTICE_STEP = 17


@lru_cache(maxsize=4)
def _build_transform(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """Return None for a profile that is equivalent to sRGB, and for one that viewers ignore as invalid."""
    try:
        source = ImageCms.ImageCmsProfile(BytesIO(profile))
        mode = "L" if source.profile.xcolor_space.strip() == "GRAY" else "RGB"
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None
    lattice = np.mgrid[(slice(0, 256, LATTICE_STEP),) * 3].reshape(3, 1, -1).T.astype(np.uint8)
    expected = lattice[..., :1] if mode == "L" else lattice
    return transform if np.abs(_apply_transform(transform, lattice).astype(int) - expected).max() > 1 else None


def _apply_transform(transform: ImageCms.ImageCmsTransform, pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return np.asarray(transform.apply(Image.fromarray(pixels[..., 0] if transform.input_mode == "L" else pixels)))


def convert_to_srgb(frame: av.VideoFrame, profile: bytes) -> av.VideoFrame:
    """Convert a frame's colours to sRGB.

    Args:
        frame: a frame of any pixel format.
        profile: its RGB or grey ICC profile.

    Returns:
        A planar RGB frame with the same depth and alpha, or `frame` if `profile` is equivalent to sRGB.
    """
    if (transform := _build_transform(profile)) is None:
        return frame
    is_high_bit_depth = get_bit_depth(frame.format) > 8
    format_name = "gbrap" if has_alpha(frame.format) else "gbrp"
    frame = convert_to_rgb(frame, f"{format_name}16le" if is_high_bit_depth else format_name)
    frame.make_writable()
    green, blue, red = get_plane_arrays(frame)[:3]
    pixels = np.dstack([red, green, blue])
    if is_high_bit_depth:
        # Pillow transforms only 8 bits, so interpolate between the two nearest levels.
        levels, remainders = np.divmod(pixels, 257)
        low, high = (
            _apply_transform(transform, np.minimum(levels + step, 255).astype(np.uint8)).astype(np.int32)
            for step in (0, 1)
        )
        converted = np.clip(257 * low + (high - low) * remainders, 0, 65535)
    else:
        converted = _apply_transform(transform, pixels)
    for channel, plane in enumerate((red, green, blue)):
        plane[:] = converted[..., channel]
    return frame
