import numpy as np
import pytest

from unshade.core.masks import binarise_mask
from unshade.data.triplets import adjust_colours, derive_mask
from unshade.evaluation.metrics import compute_psnr

from support.media import make_shadow_image, make_target_image
from support.tiny_models import make_shadow_mask


def test_colour_adjustment_inverts_a_gain_and_an_offset():
    input_image = make_shadow_image()
    target = make_target_image()
    shifted_target = (target * (0.8, 0.9, 1.1) + (12, -5, 3)).clip(0, 255).round().astype(np.uint8)
    assert compute_psnr(adjust_colours(input_image, shifted_target, (input_image != target).any(2)), target) > 45


def test_exposure_change_is_not_a_shadow():
    assert not derive_mask((make_target_image() * 0.85).astype(np.uint8), make_target_image()).any()


@pytest.mark.parametrize("shadow_value", [1, 255, 65535, (128, 0, 0), (255, 255, 255, 255)])
def test_mask_accepts_any_shadow_value(shadow_value):
    dtype = np.uint16 if shadow_value == 65535 else np.uint8
    pixels = np.squeeze(np.where(make_shadow_mask()[..., None], shadow_value, 0)).astype(dtype)
    assert np.array_equal(binarise_mask(pixels), make_shadow_mask())
