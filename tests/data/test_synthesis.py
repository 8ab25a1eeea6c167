import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unshade.data.synthesis.augmentation import (
    MAX_TARGET_MEAN,
    augment_blur_and_noise,
    augment_colour,
    expose_for_shade,
)
from unshade.data.synthesis.objects import GroundCamera, render_objects
from unshade.data.synthesis.shading import perturb_edge, render_shadow
from unshade.data.synthesis.silhouettes import sample_foliage
from unshade.data.synthesis.textures import add_inlay, jitter_hue

from support.media import make_target_image

SEEDS = st.integers(0, 10**6)


@given(SEEDS)
def test_augmentation_keeps_equal_images_equal(seed):
    rng = np.random.default_rng(seed)
    image = make_target_image(64, 48) / np.float32(255)
    assert np.array_equal(*augment_blur_and_noise(rng, *augment_colour(rng, image, image)))


@given(SEEDS, st.floats(0.1, 0.6))
def test_exposing_for_shade_keeps_the_shadow_depth_and_limits_the_target_mean(seed, level):
    lit_image = np.full((8, 8, 3), level, np.float32)
    input_image, target = expose_for_shade(np.random.default_rng(seed), lit_image * np.float32(0.4), lit_image)
    assert input_image / target == pytest.approx(0.4, abs=1e-5)
    assert level - 1e-6 <= target.mean() <= MAX_TARGET_MEAN


@given(SEEDS)
def test_edge_perturbation_changes_only_the_edge(seed):
    rng = np.random.default_rng(seed)
    occlusion = np.zeros((32, 32), np.float32)
    occlusion[:, 16:] = 1
    is_changed = perturb_edge(rng, occlusion, rng.random((32, 32, 3), np.float32)) != occlusion
    assert np.flatnonzero(is_changed.any(0)).tolist() == [15, 16]


@given(SEEDS)
def test_inlay_replaces_part_of_the_background_with_the_material(seed):
    red = np.full((128, 160, 3), (0.6, 0, 0), np.float32)
    blue = np.full((128, 160, 3), (0, 0, 0.6), np.float32)
    result = add_inlay(np.random.default_rng(seed), red, blue)
    assert result[..., 0].max() == pytest.approx(0.6, abs=1e-4)
    assert (result[..., 2] > 0)[result[..., 0] < 0.59].all()
    assert result[..., 0].min() < 0.01


@given(SEEDS)
def test_dense_foliage_occludes_most_but_not_all_pixels(seed):
    assert 0.6 < sample_foliage(np.random.default_rng(seed), 160, 128, dense=True).mean() < 0.97


def compute_centroid_x(weights):
    return np.average(np.arange(weights.shape[1]), weights=weights.sum(0))


def test_objects_use_cutouts_and_have_attached_shadows_in_the_sun_direction():
    red_cutout = np.full((40, 20, 4), (255, 0, 0, 255), np.uint8)
    blue_texture = np.full((128, 128, 3), (0, 0, 1), np.float32)
    camera = GroundCamera(horizon=0.0, foreshortening=0.5, shadow_tip_offset=(1.5, -0.2))
    red_fractions = []
    shadow_offsets = []
    for seed in range(20):
        image, alpha, occlusion = render_objects(np.random.default_rng(seed), camera, [red_cutout], blue_texture)
        is_opaque = alpha > 0.9
        red_fractions.append((image[is_opaque].argmax(1) == 0).mean() if is_opaque.any() else 0)
        assert (cv2.dilate(alpha, np.ones((5, 5))) * occlusion).any()
        shadow_offsets.append(compute_centroid_x(occlusion) - compute_centroid_x(alpha))
    assert np.mean(red_fractions) > 0.5
    assert np.median(shadow_offsets) > 5


@pytest.mark.parametrize("occlusion", [1, 1 + 1e-6])
def test_darkest_shadow_is_black_and_finite(occlusion):
    image = np.full((4, 4, 3), 0.5, np.float32)
    with np.errstate(all="raise"):
        result = render_shadow(image, np.full((4, 4), occlusion, np.float32), np.full(3, 1e-9, np.float32))
    assert ((result >= 0) & (result < 1 / 255)).all()


@given(SEEDS)
def test_hue_jitter_keeps_greys_and_the_channel_mean(seed):
    image = np.array([[(0.3, 0.3, 0.3), (0.5, 0.4, 0.3)]], np.float32)
    grey, colour = jitter_hue(np.random.default_rng(seed), image)[0]
    assert grey == pytest.approx(0.3, abs=1e-5)
    assert colour.mean() == pytest.approx(0.4, abs=1e-5)
    assert colour.std() > 0.04
