"""A causal temporal filter that reduces flicker in a gain field."""

from typing import NamedTuple

import numpy as np

from unshade.core.gain_field import BLACK_OFFSET, GainField
from unshade.core.types import Array
from unshade.runtime.ops.base import ArrayOps

EMA_DECAY = 0.75
"""The weight of the previous gain field where the image has not changed."""
MOTION_THRESHOLD = np.float32(0.03)
"""The local brightness change, in 0..1, at which the previous gain field's weight falls to 0."""
BRIGHTNESS_DECAY = 0.9
"""The fraction of the model's flicker in mean brightness that is removed, even where the image moves."""
SCENE_CUT_THRESHOLDS = (0.06, 0.12)
"""The range of the mean brightness change, in 0..1, that is a cut. Within it, a cut is twice the previous change."""


class FilterState(NamedTuple):
    """The result of `filter_gain_field`, which is also its state.

    Attributes:
        gain_field: The filtered gain field.
        motion: A scalar: the image's mean change since the previous frame.
        continuity: A scalar: 0 on the first frame of a shot, and 1 on the others.
    """

    gain_field: GainField
    motion: Array
    continuity: Array


def _measure_motion(
    red: Array, green: Array, blue: Array, previous_red: Array, previous_green: Array, previous_blue: Array
) -> tuple[Array]:
    """Return the largest change of a channel."""
    motion = abs(red - previous_red)
    motion = motion + (abs(green - previous_green) - motion).clip(0, 9)
    return (motion + (abs(blue - previous_blue) - motion).clip(0, 9),)


def _blend_values(current: Array, previous: Array, motion: Array, weight: Array) -> tuple[Array]:
    return (current + weight * (MOTION_THRESHOLD - motion).clip(0, 1) * (previous - current),)


def filter_gain_field(ops: ArrayOps, current: GainField, state: FilterState, state_weight: Array) -> FilterState:
    """Average a gain field with the previous one in static regions. Moving regions use `current` with no lag.

    It has no data-dependent branch, so that it can be traced into a graph.

    Args:
        ops: The implementation for the fields' arrays.
        current: The model's prediction for this frame.
        state: This function's result for the previous frame.
        state_weight: A scalar: 1 if `state` is valid, and 0 otherwise.

    Returns:
        The filtered gain field, with the image of `current`.
    """
    previous = state.gain_field
    channels = [image[index] for image in (current.image, previous.image) for index in range(3)]
    (motion,) = ops.map_pixels(_measure_motion, channels)
    mean_motion = ops.mean(motion)
    cut_threshold = (2 * state.motion).clip(*SCENE_CUT_THRESHOLDS)
    continuity = state_weight * ((cut_threshold - mean_motion) * 1e6).clip(0, 1)
    motion = ops.box_blur(motion, 5)
    weights = ops.create_constant(np.full((3, 1), EMA_DECAY / MOTION_THRESHOLD, np.float32)) * continuity
    (gain,) = ops.map_pixels(_blend_values, (current.gain, previous.gain, motion), weights)
    matte = ops.map_pixels(_blend_values, (current.matte, previous.matte, motion), weights[:1])[0][0]
    # A shadow that appears or disappears changes the gain but not the output. A change in both is flicker.
    brightness, mean_gain = _measure_brightness(ops, current.image, gain)
    previous_brightness, previous_mean_gain = _measure_brightness(ops, previous.image, previous.gain)
    brightness_change = brightness - previous_brightness
    flicker = ops.maximum(mean_gain - previous_mean_gain, brightness_change.clip(-9, 0))
    flicker = ops.minimum(flicker, brightness_change.clip(0, 9))
    correction = BRIGHTNESS_DECAY * continuity * flicker / ops.mean(matte).clip(0.05, 1)
    return FilterState(
        GainField(current.image, gain - matte * correction, matte), state_weight * mean_motion, continuity
    )


def _measure_brightness(ops: ArrayOps, image: Array, gain: Array) -> tuple[Array, Array]:
    """Return the corrected image's mean log brightness and the mean log gain, both from subsampled green."""
    mean_gain = ops.mean(gain[1, ::4, ::4])
    log_brightness = ops.log(image[1, ::4, ::4].clip(0, 1) + BLACK_OFFSET)
    return ops.mean(log_brightness) + mean_gain, mean_gain
