"""Select a V4L2 camera's format, size and frame rate."""

import math
from fractions import Fraction
from functools import partial
from typing import Any

from unshade.errors import LiveError
from unshade.runtime.live.gst import Gst
from unshade.runtime.live.options import SourceOptions

CAMERA_CAPS = "video/x-raw;image/jpeg"
"""System memory only. From GStreamer 1.26, v4l2src also offers each raw mode as DMABuf, and lists that first."""
PREFERRED_WIDTH = 1920
PREFERRED_HEIGHT = 1080
PREFERRED_FPS = 60
MIN_SMOOTH_FPS = 24
MAX_CAMERA_FPS = 10000
RATE_TOLERANCE = 0.99
"""A mode reaches a requested rate if it has this fraction of it, as 29.97 FPS has of 30."""


def select_camera_caps(available_caps: Any, options: SourceOptions | None = None) -> Any:
    """Select a mode by frame rate up to `MIN_SMOOTH_FPS`, then pixel count up to 1080p, then frame rate, then raw.

    Args:
        available_caps: The `Gst.Caps` of every mode that the camera supports.
        options: A requested size comes first: the smallest mode that covers it. A requested rate replaces
            `MIN_SMOOTH_FPS`, and the slowest mode that reaches it is preferred.

    Returns:
        The fixed caps of the best mode.

    Raises:
        LiveError: If no mode is raw video or MJPEG in system memory.
    """
    options = options or SourceOptions()
    usable_caps = available_caps.intersect_full(Gst.Caps.from_string(CAMERA_CAPS), Gst.CapsIntersectMode.FIRST)
    modes = [_fixate_caps(usable_caps.copy_nth(index), options) for index in range(usable_caps.get_size())]
    if not modes:
        raise LiveError("the camera offers neither raw video nor MJPEG; use a GStreamer description")
    return max(modes, key=partial(_rank_mode, options=options))


def is_mjpeg(caps: Any) -> bool:
    """Check whether a mode needs a JPEG decoder.

    Args:
        caps: Fixed `Gst.Caps`.

    Returns:
        True if the media type is `image/jpeg`.
    """
    return bool(_copy_structure(caps).get_name() == "image/jpeg")


def _rank_mode(caps: Any, options: SourceOptions) -> tuple[float, ...]:
    structure = _copy_structure(caps)
    width = structure.get_int("width")[1]
    height = structure.get_int("height")[1]
    pixel_count = width * height
    _, numerator, denominator = structure.get_fraction("framerate")
    fps = numerator / (denominator or 1)
    sufficient_fps = min(fps, options.fps * RATE_TOLERANCE if options.fps else MIN_SMOOTH_FPS)
    tie_breakers = (-fps if options.fps else fps, not is_mjpeg(caps))
    if options.size:
        coverage = min(1, width / options.size[0], height / options.size[1])
        return coverage, -pixel_count, sufficient_fps, *tie_breakers
    size_rank = pixel_count if pixel_count <= PREFERRED_WIDTH * PREFERRED_HEIGHT else -pixel_count
    return sufficient_fps, size_rank, *tie_breakers


def _copy_structure(caps: Any) -> Any:
    """Return the only structure of `caps`. In gst-python 1.26.2, `get_structure` returns a wrapper with no methods."""
    return Gst.Structure.new_from_string(caps.to_string())


def _fixate_caps(caps: Any, options: SourceOptions) -> Any:
    structure = _copy_structure(caps)
    width, height = options.size or (PREFERRED_WIDTH, PREFERRED_HEIGHT)
    structure.fixate_field_nearest_int("width", width)
    structure.fixate_field_nearest_int("height", height)
    if options.fps:  # The nearest rate may be slower than the requested one.
        min_rate = Fraction(options.fps * RATE_TOLERANCE).limit_denominator(1000)
        rate_range = f"framerate=(fraction)[{min_rate.numerator}/{min_rate.denominator},{MAX_CAMERA_FPS}/1]"
        fast_modes = structure.intersect(Gst.Structure.new_from_string(f"{structure.get_name()},{rate_range}"))
        structure = structure if fast_modes is None else fast_modes
    structure.fixate_field_nearest_fraction("framerate", math.ceil(options.fps or PREFERRED_FPS), 1)
    return Gst.Caps.from_string(structure.to_string()).fixate()
