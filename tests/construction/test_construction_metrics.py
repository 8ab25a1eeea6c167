import cv2
import numpy as np
import pytest

from unshade.construction.metrics import compute_triplet_statistics, measure_detail_change
from unshade.core.image_ops import to_uint8

from support.media import make_shadow_image, make_target_image
from support.tiny_models import make_shadow_mask


def test_blur_counts_as_lost_detail_and_noise_as_added_detail():
    input_image = make_shadow_image(320, 192)
    target = make_target_image(320, 192)
    mask = make_shadow_mask(320, 192)
    noise = cv2.GaussianBlur(np.random.default_rng(0).normal(0, 60, mask.shape), (0, 0), 1)[..., None]

    exact_change = measure_detail_change(input_image, target, mask)
    blur_change = measure_detail_change(input_image, cv2.GaussianBlur(target, (0, 0), 3), mask)
    noise_change = measure_detail_change(input_image, to_uint8(target + noise), mask)

    assert blur_change.lost > 4 * max(exact_change.lost, blur_change.added)
    assert noise_change.added > 4 * max(exact_change.added, noise_change.lost)


def test_lit_rmse_includes_only_pixels_outside_the_mask():
    input_image = np.full((40, 40, 3), 100, np.uint8)
    mask = np.tri(40, dtype=bool)
    target = np.where(mask[..., None], 200, input_image - 3).astype(np.uint8)
    assert compute_triplet_statistics(input_image, target, mask)["lit_rmse"] == pytest.approx(3)
