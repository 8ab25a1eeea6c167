"""Samples that are drawn from a manifest's rows."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from unshade.data.manifest import ManifestImage, read_manifest
from unshade.data.synthesis.road_markings import add_road_markings, add_worn_markings
from unshade.errors import ConfigError, DatasetError
from unshade.training.presets import PRESETS
from unshade.training.recipe import SampleWeights, Stage
from unshade.training.sampling.dataset import BatchDataset
from unshade.training.sampling.image_store import load_image_store
from unshade.training.sampling.layers import LayerSampler
from unshade.training.sampling.manifest_store import load_manifest_store
from unshade.training.sampling.roads import composite_on_road
from unshade.training.sampling.sampler import Sampler
from unshade.training.sampling.stored_images import PseudoPair
from unshade.training.sampling.weighted_pool import WeightedPool

SEEDS = st.integers(0, 10**6)
WORKING_PIXELS = 96 * 64
ZERO_WEIGHTS = SampleWeights(real=0, on_ground=0, on_photos=0, scenes=0, unchanged=0, labelled=0, road_markings=0.65)


@pytest.fixture(scope="module")
def store(manifest_path):
    pairs, images = read_manifest(manifest_path)
    return replace(
        load_image_store(pairs, [], [], WORKING_PIXELS), manifest=load_manifest_store(images, WORKING_PIXELS)
    )


def draw_sample(store, sample_type, seed, size=(96, 64)):
    return Sampler(store, replace(ZERO_WEIGHTS, **{sample_type: 1}), size, np.random.default_rng(seed)).draw_sample()


def test_documents_faces_and_unlabelled_images_are_not_backgrounds(store):
    assert [pair.group for pair in store.ground_pairs] == ["ground"]
    ((_, label_uncertainty, objects),) = store.backgrounds
    assert not label_uncertainty.any()
    assert (objects > 127).mean() == pytest.approx(30 * 30 / (160 * 96), abs=0.01)
    assert [road.is_clean for road in store.manifest.roads] == [True, False]
    assert [cutout.shape for cutout in store.cutouts] == [(30, 30, 4)]


@pytest.mark.parametrize("sample_type", ["on_roads", "on_worn_paint", "on_close_ups", "real_plain", "scenes"])
@given(seed=SEEDS, size=st.sampled_from([(32, 32), (96, 64), (64, 160)]))
def test_sample_is_in_range_and_its_shadow_never_brightens(store, sample_type, seed, size):
    sample = draw_sample(store, sample_type, seed, size)
    assert sample.input.shape == sample.target.shape == (*size[::-1], 3)
    assert all(array.dtype == np.float32 and array.min() >= 0 for array in sample)
    assert sample.input.mean() <= sample.target.mean() + 0.005


@given(SEEDS)
def test_clean_image_is_its_own_target_at_full_weight(store, seed):
    sample = draw_sample(store, "unchanged", seed)
    assert np.array_equal(sample.input, sample.target)
    assert (sample.loss_weight == 1).all()


def test_labelled_image_has_its_own_loss_weight(store):
    image = store.backgrounds[0].image
    pair = PseudoPair(image, image, np.full(image.shape[:2], 245, np.uint8))
    sample = draw_sample(replace(store, round_pairs=WeightedPool([(pair, 1)])), "labelled", 0)
    assert sample.loss_weight == pytest.approx(10 / 255, abs=0.005)


def test_road_shade_stays_below_the_horizon(store):
    samples = [composite_on_road(LayerSampler(store, (96, 64), np.random.default_rng(seed))) for seed in range(30)]
    darkening = np.mean([(sample.target - sample.input).mean((1, 2)) for sample in samples], 0)
    assert darkening[:8].max() < 0.2 * darkening[-16:].mean()
    assert any(np.array_equal(sample.input, sample.target) for sample in samples)


@given(SEEDS)
def test_road_markings_only_brighten_asphalt(seed):
    asphalt = np.full((64, 96, 3), 0.15, np.float32)
    painted = add_road_markings(np.random.default_rng(seed), asphalt)
    assert painted.min() >= 0.149
    assert 0.15 < painted.max() <= 1


def test_group_weights_set_the_frequencies(store):
    pool = replace(store, group_weights={"pair/documents": 3}).pair_pool
    rng = np.random.default_rng(0)
    counts = Counter(pool.sample_item(rng).group for _ in range(2000))
    assert counts["documents"] / 2000 == pytest.approx(0.75, abs=0.03)
    assert not replace(store, group_weights={"clean/streets": 0, "clean/faces": 0}).clean_pool
    with pytest.raises(ConfigError, match="every pair a weight of 0"):
        draw_sample(replace(store, group_weights={"pair/ground": 0, "pair/documents": 0}), "real_plain", 0)


def test_square_model_gets_resized_samples(store):
    recipe = replace(PRESETS["pf-mf-small"], stages=(Stage(1.0, (64, 64), 2),))
    batch = BatchDataset(store, recipe, 1)[0]
    assert [tensor.shape for tensor in batch] == [(2, 3, 64, 64)] * 2 + [(2, 1, 64, 64)] * 2


def test_opaque_cutout_and_mask_of_another_shape_are_named(manifest_path, tmp_path):
    image_path = manifest_path.with_name("clean-0.png")
    with pytest.raises(DatasetError, match=r"clean-0\.png: a cutout needs an alpha channel"):
        load_manifest_store([ManifestImage(kind="cutout", input=image_path)], WORKING_PIXELS)
    Image.new("L", (50, 50)).save(tmp_path / "square.png")
    with pytest.raises(DatasetError, match=r"square\.png: does not have its image's aspect ratio"):
        load_manifest_store([ManifestImage(kind="clean", input=image_path, road=tmp_path / "square.png")], 4096)


@given(SEEDS)
def test_worn_markings_brighten_only_the_road(seed):
    image = np.full((96, 128, 3), 0.2, np.float32)
    road_alpha = np.zeros((96, 128), np.float32)
    road_alpha[60:] = 1
    result = add_worn_markings(np.random.default_rng(seed), image, road_alpha, 30)
    assert np.array_equal(result[:60], image[:60])
    assert result.min() >= image.min()
    assert result.max() > 0.205
