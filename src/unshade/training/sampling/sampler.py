"""Draw training samples: real pairs and synthetic shadows, cropped and augmented."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import cv2
import numpy as np
from numpy.random import Generator

from unshade.core.gain_field import MATTE_RAMP
from unshade.core.image_ops import gaussian_blur
from unshade.core.types import FloatArray, Size
from unshade.data.synthesis.augmentation import (
    augment_blur_and_noise,
    augment_colour,
    expose_for_shade,
    transform_colours,
)
from unshade.data.synthesis.objects import project_object_shadow, sample_camera
from unshade.data.synthesis.shading import add_penumbra, render_random_shadow, sample_sunlit_depth
from unshade.data.synthesis.textures import add_markings, sample_plain_texture
from unshade.errors import ConfigError
from unshade.training.recipe import SampleWeights
from unshade.training.sampling.image_store import ImageStore, compute_log_gain, compute_luma
from unshade.training.sampling.layers import LayerSampler
from unshade.training.sampling.roads import composite_on_road
from unshade.training.sampling.scenes import RawSample, composite_on_ground, composite_on_image
from unshade.training.sampling.stored_images import PseudoPairGroups

SMALL_SHADOW_FRACTION = 0.15
"""A shadow on less than this fraction of a sample gets a higher loss weight, or the model would not learn it."""
THIN_SHADOW_WINDOW = 31
"""A thin shadow, which fills little of a square window of this size, also gets a higher loss weight."""
MAX_LOSS_WEIGHT = 3.0
OBJECT_LOSS_WEIGHT = 0.3
"""The extra loss weight of a composited object, which must not be brightened with its attached shadow."""
CLOSE_UP_ATTEMPT_COUNT = 5
Item = TypeVar("Item")


class Sample(NamedTuple):
    """A training sample, as float32.

    Attributes:
        input: (h, w, 3) RGB in 0..1, with the shadow.
        target: (h, w, 3) RGB in 0..1, without it.
        matte: (h, w), from 0 (lit) to 1 (shadow).
        loss_weight: (h, w) in 0..`MAX_LOSS_WEIGHT`.
    """

    input: FloatArray
    target: FloatArray
    matte: FloatArray
    loss_weight: FloatArray


class Sampler:
    """Draws samples from an image store.

    Args:
        store: The source images.
        weights: The relative frequency of each sample type.
        size: The (width, height) of every sample.
        rng: The only source of randomness.
    """

    def __init__(self, store: ImageStore, weights: SampleWeights, size: Size, rng: Generator) -> None:
        self._store = store
        self._weights = weights
        self._rng = rng
        self._layers = LayerSampler(store, size, rng, road_marking_probability=weights.road_markings)

    def draw_sample(self) -> Sample:
        """Return an augmented sample of a random type."""
        raw_sample = self._draw_raw_sample()
        input_image, target = augment_colour(self._rng, raw_sample.input, raw_sample.target)
        matte = np.clip((compute_luma(compute_log_gain(input_image, target)) - MATTE_RAMP[0]) / MATTE_RAMP[1], 0, 1)
        local_fraction = cv2.blur(matte, (THIN_SHADOW_WINDOW, THIN_SHADOW_WINDOW))
        inverse_area = np.maximum(SMALL_SHADOW_FRACTION / (matte.mean() + 1e-3), 1 / (local_fraction + 0.1))
        shadow_weight = matte * np.clip(np.sqrt(inverse_area), 1, MAX_LOSS_WEIGHT)
        label_weight = 1 - raw_sample.label_uncertainty * (1 - self._weights.photo_trust)
        loss_weight = np.maximum(shadow_weight, label_weight + OBJECT_LOSS_WEIGHT * raw_sample.object_alpha)
        loss_weight *= raw_sample.label_weight
        return Sample(*augment_blur_and_noise(self._rng, input_image, target), matte, loss_weight)

    def _draw_raw_sample(self) -> RawSample:
        weights = self._weights
        distilled_pairs = self._store.distilled_pairs
        pseudo_labelled_pairs = self._store.pseudo_labelled_pairs
        manifest = self._store.manifest
        sample_types: tuple[tuple[float, Callable[[], RawSample]], ...] = (
            (weights.real, lambda: RawSample(*self._layers.sample_real_pair())),
            (weights.on_ground, self._draw_shadow_on_background),
            (weights.on_photos, self._draw_shadow_on_image),
            (weights.scenes, self._draw_scene),
            (weights.unchanged, self._draw_unchanged_image),
            (weights.taught if distilled_pairs else 0.0, lambda: self._draw_pseudo_pair(distilled_pairs)),
            (weights.labelled if pseudo_labelled_pairs else 0.0, lambda: self._draw_pseudo_pair(pseudo_labelled_pairs)),
            (weights.labelled if self._store.round_pairs else 0.0, self._draw_round_pair),
            (weights.real_plain if self._store.pair_pool else 0.0, self._draw_plain_pair),
            (weights.on_roads if manifest.roads else 0.0, self._draw_shadow_on_road),
            (weights.on_close_ups if manifest.close_up_groups else 0.0, self._draw_shadow_on_close_up),
            (weights.on_worn_paint if manifest.roads else 0.0, self._draw_worn_paint),
        )
        frequencies = np.array([weight for weight, _ in sample_types])
        if not frequencies.any():
            raise ConfigError("mix.groups: gives every pair a weight of 0, and mix has no other sample type")
        _, draw_function = sample_types[int(self._rng.choice(len(sample_types), p=frequencies / frequencies.sum()))]
        return draw_function()

    def _draw_shadow_on_background(self) -> RawSample:
        layers = self._layers
        rng = self._rng
        if rng.random() < 0.22:  # Indoors, lamps and windows are wide sources, so a hand's shadow on a page is soft.
            if rng.random() < 0.7:
                target = add_markings(rng, sample_plain_texture(rng, *layers.size))
            else:
                target = layers.sample_background()
            blurred = cv2.GaussianBlur(layers.sample_occlusion(), (0, 0), rng.uniform(2, 14))
            input_image = render_random_shadow(rng, target, np.asarray(blurred, np.float32), 0.35)
        else:
            background = layers.sample_background()
            occlusion = layers.sample_occlusion()
            typical_depth = float(rng.choice([0.35, 0.5, sample_sunlit_depth(rng)]))
            input_image, target = layers.render_pair(background, occlusion, typical_depth)
        return RawSample(*expose_for_shade(rng, input_image, target))

    def _draw_shadow_on_image(self) -> RawSample:
        """Render the shadow of an unpaired image's foreground object, or of an off-screen object."""
        layers = self._layers
        rng = self._rng
        image, label_uncertainty, foreground = layers.sample_unpaired_image()
        camera = sample_camera(rng)
        left, top, width, height = cv2.boundingRect((foreground > 0.5).view(np.uint8))
        if width and top + height < 0.97 * len(image) and rng.random() < 0.7:
            silhouette = foreground[top : top + height, left : left + width]
            base = (left + width / 2, top + height)
            occlusion = project_object_shadow(rng, silhouette, base, height, layers.size, camera)
            occlusion = add_penumbra(rng, occlusion, 4.0) * (1 - foreground)
            typical_depth = sample_sunlit_depth(rng) * 0.8
        else:
            occlusion = layers.sample_occlusion()
            if rng.random() < 0.3:
                occlusion = camera.warp_to_ground_plane(occlusion) * (1 - camera.sample_sky_alpha(rng, *layers.size))
            if rng.random() < 0.5:
                occlusion = occlusion * (1 - foreground)
            typical_depth = 0.45
        return RawSample(*layers.render_pair(image, occlusion, typical_depth), label_uncertainty)

    def _draw_shadow_on_road(self) -> RawSample:
        return composite_on_road(self._layers) or self._draw_shadow_on_image()

    def _draw_worn_paint(self) -> RawSample:
        return composite_on_road(self._layers, has_worn_paint=True) or self._draw_shadow_on_image()

    def _draw_shadow_on_close_up(self) -> RawSample:
        """Render the soft shadow of indoor light across the middle of a document or a face."""
        layers = self._layers
        rng = self._rng
        width, height = layers.size
        (target,) = layers.crop_images(self._select_item(self._store.manifest.close_up_groups), upright=True)
        for _ in range(CLOSE_UP_ATTEMPT_COUNT):
            occlusion = layers.sample_occlusion()
            if 0.1 < occlusion[height // 6 : -height // 6, width // 4 : -width // 4].mean() < 0.75:
                break
        sigma = width * np.exp(rng.uniform(np.log(0.003), np.log(0.06)))
        images = (render_random_shadow(rng, target, gaussian_blur(occlusion, sigma), 0.45), target)
        return RawSample(*(expose_for_shade(rng, *images) if rng.random() < 0.3 else images))

    def _draw_plain_pair(self) -> RawSample:
        pair = self._store.pair_pool.sample_item(self._rng)
        input_image, target = self._layers.crop_images(pair.input, pair.target)
        return RawSample(input_image, transform_colours(target, np.diag(pair.exposure_gain)))

    def _draw_round_pair(self) -> RawSample:
        pair = self._store.round_pairs.sample_item(self._rng)
        input_image, target, label_uncertainty = self._layers.crop_images(*pair, upright=True)
        return RawSample(input_image, target, label_weight=1 - label_uncertainty)

    def _draw_scene(self) -> RawSample:
        return composite_on_image(self._layers) if self._rng.random() < 0.18 else composite_on_ground(self._layers)

    def _draw_unchanged_image(self) -> RawSample:
        if self._store.clean_pool:
            (image,) = self._layers.crop_images(self._store.clean_pool.sample_item(self._rng), upright=True)
            return RawSample(image, image)
        image, label_uncertainty, _ = self._layers.sample_unpaired_image()
        return RawSample(image, image, label_uncertainty)

    def _draw_pseudo_pair(self, groups: PseudoPairGroups) -> RawSample:
        return RawSample(*self._layers.sample_view(*self._select_item(groups), upright=True))

    def _select_item(self, groups: Sequence[Sequence[Item]]) -> Item:
        """Return a random item of a random group."""
        group = groups[int(self._rng.integers(len(groups)))]
        return group[int(self._rng.integers(len(group)))]
