from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from unshade.data.datasets import find_pairs
from unshade.training.recipe import Recipe, SampleWeights, Stage
from unshade.training.sampling.dataset import BatchDataset
from unshade.training.sampling.image_store import ImageStore, load_image_store
from unshade.training.sampling.layers import LayerSampler
from unshade.training.sampling.sampler import Sampler
from unshade.training.sampling.scenes import composite_on_ground, composite_on_image
from unshade.training.sampling.stored_images import RealPair, UnpairedImage

from support.media import make_shadow_image, make_target_image
from support.tiny_models import make_shadow_mask

SEEDS = st.integers(0, 10**6)
FOREGROUND = cv2.circle(np.zeros((96, 160), np.uint8), (80, 40), 25, 255, -1)
PAIR = RealPair(
    make_shadow_image(), make_target_image(), np.ones(3, np.float32), make_shadow_mask().astype(np.uint8) * 255
)
STORE = ImageStore([PAIR], [UnpairedImage(make_target_image(), 255 - FOREGROUND, FOREGROUND)])
ZERO_WEIGHTS = SampleWeights(real=0, on_ground=0, on_photos=0, scenes=0, unchanged=0)


@pytest.mark.parametrize("sample_type", ["on_ground", "on_photos", "scenes"])
@given(seed=SEEDS, size=st.sampled_from([(32, 32), (96, 64), (64, 160)]))
def test_synthetic_shadow_never_brightens_and_has_full_loss_weight(sample_type, seed, size):
    weights = replace(ZERO_WEIGHTS, **{sample_type: 1})
    sample = Sampler(STORE, weights, size, np.random.default_rng(seed)).draw_sample()
    assert sample.input.shape == sample.target.shape == (*size[::-1], 3)
    assert sample.input.mean() <= sample.target.mean() + 0.002
    assert (sample.loss_weight >= np.maximum(sample.matte, weights.photo_trust) - 1e-5).all()


@pytest.mark.parametrize("transform_images", [LayerSampler.crop_images, LayerSampler.downscale_and_tile])
@given(seed=SEEDS, upright=st.booleans())
def test_transformed_images_fill_the_sample_and_stay_aligned(transform_images, seed, upright):
    layers = LayerSampler(STORE, (96, 64), np.random.default_rng(seed))
    image, negative = transform_images(layers, PAIR.input, 255 - PAIR.input, upright=upright)
    assert image.shape == (64, 96, 3)
    assert image + negative == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("composite_scene", [composite_on_ground, composite_on_image])
@given(seed=SEEDS)
def test_composited_object_is_unchanged_in_the_target_and_has_no_label_uncertainty(composite_scene, seed):
    sample = composite_scene(LayerSampler(STORE, (96, 64), np.random.default_rng(seed)))
    is_opaque = sample.object_alpha > 0.999
    assert np.abs(sample.input - sample.target)[is_opaque].max(initial=0) < 0.002
    assert np.where(is_opaque, sample.label_uncertainty, 0).max() < 0.002


@given(SEEDS, st.integers(0, 3))
def test_batches_are_in_range_and_depend_only_on_seed_and_step(image_store, seed, step):
    recipe = Recipe(stages=(Stage(0.5, (64, 64), 4), Stage(1.0, (96, 64), 2)), seed=seed)
    batches = BatchDataset(image_store, recipe, 4)
    for tensor, repeated, max_value in zip(batches[step], batches[step], (1, 1, 1, 3), strict=True):
        assert tensor.dtype == torch.float32
        assert tensor.shape[2:] == ((64, 64) if step < 2 else (64, 96))
        assert 0 <= tensor.min() <= tensor.max() <= max_value
        assert torch.equal(tensor, repeated)


def test_target_exposure_is_matched_on_lit_pixels(dataset, tmp_path):
    pair = find_pairs(dataset)[0]
    Image.open(pair.target).point(lambda level: level * 0.9).save(tmp_path / "dim.png")
    (real_pair,) = load_image_store([replace(pair, target=tmp_path / "dim.png")], [], [], 160 * 96).pairs
    assert real_pair.exposure_gain == pytest.approx([1 / 0.9] * 3, rel=0.02)
