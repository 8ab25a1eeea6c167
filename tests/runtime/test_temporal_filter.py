"""The temporal filter, on gain fields with known flicker."""

import numpy as np
import pytest

from unshade.core.gain_field import BLACK_OFFSET, GainField
from unshade.runtime.ops.numpy_ops import NumpyOps
from unshade.runtime.pipeline.temporal_filter import FilterState, filter_gain_field

STRIPES = np.full((3, 64, 64), 0.5, np.float32) + np.float32(0.02) * (-1) ** (np.arange(64, dtype=np.float32) // 4)
SHIFTED_STRIPES = np.roll(STRIPES, 4, axis=2)


def filter_gain_step(image, previous_weight=1, previous_motion=0):
    """Return the filtered mean gain when the gain rises from 0 on `STRIPES` to 0.1 on `image`."""
    matte = np.ones((64, 64), np.float32)
    previous = GainField(STRIPES, np.zeros_like(STRIPES), matte)
    current = GainField(image, np.full_like(STRIPES, 0.1), matte)
    state = FilterState(previous, np.float32(previous_motion), None)
    return filter_gain_field(NumpyOps(None, None, None), current, state, np.float32(previous_weight))[0].gain.mean()


def test_brightness_flicker_is_suppressed_in_moving_image():
    assert filter_gain_step(SHIFTED_STRIPES) < 0.03


def test_new_shadow_is_corrected_without_lag():
    shadow_image = (SHIFTED_STRIPES + BLACK_OFFSET) * np.exp(np.float32(-0.1)) - BLACK_OFFSET
    assert filter_gain_step(shadow_image) == pytest.approx(0.1, abs=0.005)


def test_previous_field_is_ignored_when_its_weight_is_zero():
    assert filter_gain_step(STRIPES, previous_weight=0) == pytest.approx(0.1)


def test_sudden_change_is_a_cut_but_sustained_motion_is_not():
    image = STRIPES + 2 * (SHIFTED_STRIPES - STRIPES)
    assert filter_gain_step(image, previous_motion=0.01) == pytest.approx(0.1)
    assert filter_gain_step(image, previous_motion=0.07) < 0.03
    assert filter_gain_step(image / 2, previous_motion=0.5) == pytest.approx(0.1)
