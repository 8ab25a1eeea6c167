"""Settle a shot's brightness from the frames before and after each frame, which a file has and a camera does not."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unshade.core.gain_field import BLACK_OFFSET, GainField

LOOK_AHEAD_FRAMES = 12
"""The most frames after a frame that affect it."""
LEAD_IN_FRAMES = 48
"""After this many frames, a stream that started in mid-shot matches one that started earlier, to under 1%."""
MAX_SCALE = 1.5
MIN_LOG_GAIN = 0.002
"""Added to mean log gains before they are divided, so that a frame with no shadow has a scale of 1."""


class Level(NamedTuple):
    """A frame's brightness.

    Attributes:
        gain: The log of the ratio of the corrected frame's mean to the input's.
        brightness: The log of the corrected frame's mean.
        is_cut: Whether the frame is the first of a shot.
    """

    gain: float
    brightness: float
    is_cut: bool


def measure_level(gain_field: GainField, *, scale: float = 1.0, is_cut: bool = False) -> Level:
    """Measure a subsample of a gain field of NumPy arrays, with its gain multiplied by `scale`."""
    image = gain_field.image[:, 1::3, 1::3].clip(0, 1) + BLACK_OFFSET
    result = np.minimum(image * np.exp(scale * gain_field.gain[:, 1::3, 1::3]), 1 + BLACK_OFFSET)
    brightness = float(np.log(result.mean()))
    return Level(brightness - float(np.log(image.mean())), brightness, is_cut)


def compute_settled_gain(levels: Sequence[Level], index: int, radius: int) -> float:
    """Return the `Level.gain` that a frame has once the flicker around it is averaged out.

    Args:
        levels: The levels of consecutive frames.
        index: The frame's index in `levels`.
        radius: The number of frames on each side to use, if `levels` has them and they are in the same shot.
    """
    gains, brightnesses, cuts = np.array(levels).T
    # As in the causal filter, flicker is the part of a change that the gain and the output have in common.
    changes = np.diff(brightnesses, prepend=brightnesses[0])
    flicker = np.cumsum(np.diff(gains, prepend=gains[0]).clip(np.minimum(changes, 0), np.maximum(changes, 0)))
    shot_indices = np.cumsum(cuts)
    distances = np.abs(np.arange(len(levels)) - index) / (radius + 1)
    weights = np.where((shot_indices == shot_indices[index]) & (distances < 1), 1 + np.cos(np.pi * distances), 0)
    return float(gains[index] - flicker[index] + np.average(flicker, weights=weights))


def solve_scale(gain_field: GainField, level: Level, target_gain: float) -> float:
    """Return the factor on the log gain that changes `level.gain` to `target_gain`. Lit pixels stay unchanged."""
    target = max(target_gain, 0) + MIN_LOG_GAIN
    scale = min(target / (max(level.gain, 0) + MIN_LOG_GAIN), MAX_SCALE)
    return min(scale * target / (max(measure_level(gain_field, scale=scale).gain, 0) + MIN_LOG_GAIN), MAX_SCALE)
