"""Render the shade of trees, poles and walls on real roads, over painted markings."""

import cv2
import numpy as np

from unshade.core.types import FloatArray
from unshade.data.synthesis.objects import GroundCamera
from unshade.data.synthesis.road_markings import add_worn_markings
from unshade.data.synthesis.shading import add_penumbra, alpha_blend, render_random_shadow, sample_sunlit_depth
from unshade.data.synthesis.silhouettes import sample_foliage, sample_streaks
from unshade.training.sampling.layers import LayerSampler
from unshade.training.sampling.scenes import RawSample

MIN_ROAD_ROW_FRACTION = 1 / 16
"""A crop is used only if the road appears in this fraction of its rows."""
FULL_SHADE_PROBABILITY = 0.14
WORN_FULL_SHADE_PROBABILITY = 0.72
"""A road with worn markings is mostly wholly in shade, where they are hardest to tell from sunlight."""


def _paint_road(layers: LayerSampler, camera: GroundCamera, image: FloatArray, road_alpha: FloatArray) -> FloatArray:
    paint = camera.warp_to_ground_plane(layers.add_markings(np.zeros_like(image), road_lines=True))
    paint_level = paint.max(2)
    colour = paint / (paint_level[..., None] + 1e-3) * np.float32(layers.rng.uniform(0.6, 1))
    return alpha_blend(image, np.maximum(image, colour), np.minimum(paint_level / 0.7, 1) * road_alpha)


def _sample_top_view_occlusion(layers: LayerSampler) -> FloatArray:
    rng = layers.rng
    uniform_sample = rng.random()
    if uniform_sample < 0.56:
        return add_penumbra(rng, sample_foliage(rng, *layers.size, dense=rng.random() < 0.3), 3.0)
    if uniform_sample < 0.68:
        return add_penumbra(rng, sample_streaks(rng, *layers.size), 3.0)
    return layers.sample_occlusion()


def _shade_whole_road(
    rng: np.random.Generator, image: FloatArray, road_alpha: FloatArray, horizon_y: float
) -> FloatArray:
    """Darken the road and its surroundings to a bluish shade, and leave the sky and other bright areas."""
    is_ground = np.clip((np.arange(len(image)) - horizon_y + rng.uniform(0, 60)) / 25, 0, 1)[:, None]
    is_bright = np.clip((image.mean(2) - 0.6) * 3, 0, 1)
    alpha = np.maximum(is_ground * (1 - is_bright), cv2.GaussianBlur(road_alpha, (0, 0), 2))
    level = np.clip(rng.uniform(0.12, 0.4) / (image[road_alpha > 0.9].mean() + 1e-3), 0.25, 1)
    blueness = rng.uniform(0, 0.18)
    factors = level * np.array([1 - blueness, 1, 1 + blueness])
    return np.asarray(np.clip(image * (1 + alpha[..., None] * (factors - 1)), 0, 1), np.float32)


def composite_on_road(layers: LayerSampler, *, has_worn_paint: bool = False) -> RawSample | None:
    """Render shade in perspective on the road pixels of a manifest's image.

    Args:
        layers: The source of layers and of randomness. Its store must have road images.
        has_worn_paint: Whether the markings are faint, and the road is more often wholly in shade.

    Returns:
        A sample, or None if the random crop has too little road. Where the whole road is shaded, no lit road shows
        how bright it would be, so the target is the input.
    """
    rng = layers.rng
    width, height = layers.size
    road = layers.store.manifest.roads[int(rng.integers(len(layers.store.manifest.roads)))]
    target, road_alpha = layers.crop_images(road.image, road.mask, upright=True)
    road_rows = np.flatnonzero(road_alpha.mean(1) > 0.03)
    if len(road_rows) < MIN_ROAD_ROW_FRACTION * height or road_alpha.max() <= 0.9:
        return None
    camera = GroundCamera(float(np.clip(road_rows[0] / height - 0.03, 0.02, 0.8)), rng.uniform(0.12, 0.5), (1, 1))
    label_uncertainty = 0.0 if road.is_clean else 1 - 0.5 * road_alpha
    if has_worn_paint:
        horizon_y = road_rows[0] - 0.03 * height
        target = add_worn_markings(rng, target, road_alpha, horizon_y)
        if rng.random() < WORN_FULL_SHADE_PROBABILITY:
            shaded = _shade_whole_road(rng, target, road_alpha, horizon_y)
            return RawSample(shaded, shaded, label_uncertainty)
    elif rng.random() < 0.5:
        target = _paint_road(layers, camera, target, road_alpha)
    if not has_worn_paint and rng.random() < FULL_SHADE_PROBABILITY:
        shaded = render_random_shadow(rng, target, np.ones_like(road_alpha), 0.3)
        shaded = alpha_blend(target, shaded, np.maximum(road_alpha, np.float32(rng.uniform(0.5, 1))))
        return RawSample(shaded, shaded, label_uncertainty)
    ground_alpha = road_alpha
    if rng.random() < 0.6:  # Shade continues beyond the kerb.
        kernel = np.ones((1, int(width * rng.uniform(0.05, 0.5)) | 1), np.uint8)
        ground_alpha = np.asarray(cv2.GaussianBlur(cv2.dilate(road_alpha, kernel), (0, 0), 2), np.float32)
    if rng.random() < 0.5:  # Shadow-free images are mostly overcast, and a sunlit road is brighter.
        target = np.minimum(target * np.float32(1 + rng.uniform(0, 0.7) * max(0, 1 - 1.3 * float(target.mean()))), 1)
    occlusion = np.clip(camera.warp_to_ground_plane(_sample_top_view_occlusion(layers)) * ground_alpha, 0, 1)
    return RawSample(*layers.render_pair(target, occlusion, 0.8 * sample_sunlit_depth(rng)), label_uncertainty)
