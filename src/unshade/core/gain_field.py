"""The gain field: a model's prediction for a frame, at the model's input size."""

from dataclasses import dataclass

from unshade.core.types import Array

BLACK_OFFSET = 0.02
"""A gain field maps an image in 0..1 to `(image + BLACK_OFFSET) * exp(gain) - BLACK_OFFSET`."""
MATTE_RAMP = (0.05, 0.12)
"""The log gain at which a matte starts to rise from 0, and the further gain over which it reaches 1."""


@dataclass(frozen=True)
class GainField:
    """A per-pixel illumination correction.

    Attributes:
        image: (3, h, w) the downsampled RGB frame that was the model's input, in 0..1.
        gain: (3, h, w) the log gain of each colour channel.
        matte: (h, w) from 0 (lit) to 1 (shadow).
    """

    image: Array
    gain: Array
    matte: Array
