"""HDR10's mastering display and content light levels, which encoders take as text."""

import av
import numpy as np

from unshade.media.encoders import EncoderConfig
from unshade.media.source_log import get_source_logger

MASTERING_DISPLAY_FORMAT = "G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({9},{8})"
PARAMETER_NAMES = {
    "libx264": ("x264-params", "mastering-display", "cll"),
    "libx265": ("x265-params", "master-display", "max-cll"),
    "libsvtav1": ("svtav1-params", "mastering-display", "content-light"),
}
"""For each encoder: the option that takes parameters, and the parameters for the display and the light levels."""

logger = get_source_logger(__name__)


def add_hdr_levels(encoder: EncoderConfig, frame: av.VideoFrame) -> dict[str, str]:
    """Add a frame's HDR10 metadata to an encoder's settings.

    Args:
        encoder: the encoder. If it cannot store the metadata, a warning is logged.
        frame: the source's first frame.

    Returns:
        A copy of `encoder.settings`, with the mastering display and content light levels that `frame` has.
    """
    settings = dict(encoder.settings)
    display = frame.side_data.get("MASTERING_DISPLAY_METADATA")
    light = frame.side_data.get("CONTENT_LIGHT_LEVEL")
    if display is None and light is None:
        return settings
    if encoder.name not in PARAMETER_NAMES:
        logger.warning("its HDR mastering levels are not kept; `codec=hevc` would keep them")
        return settings
    option, display_key, light_key = PARAMETER_NAMES[encoder.name]
    parameters = list(filter(None, [settings.get(option)]))
    if display is not None:
        # Red, green, blue and white as x and y, then the minimum and maximum luminance: ten fractions.
        numerators, denominators = np.frombuffer(bytes(display), np.int32, 20).reshape(10, 2).T
        values = numerators / np.maximum(denominators, 1)
        fixed_point = (values * ([50_000] * 8 + [10_000] * 2)).round().astype(int)
        levels = values if encoder.name == "libsvtav1" else fixed_point
        parameters.append(f"{display_key}={MASTERING_DISPLAY_FORMAT.format(*levels)}")
    if light is not None:
        parameters.append("{}={},{}".format(light_key, *np.frombuffer(bytes(light), np.uint32, 2)))
    return settings | {option: ":".join(parameters)}
