"""Composite scenes for training: a ground plane, objects on it, their shadows, and a backdrop."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from unshade.core.types import FloatArray
from unshade.data.synthesis.augmentation import compute_mean_colour, expose_for_shade, transform_colours
from unshade.data.synthesis.objects import GroundCamera, ObjectLayer, render_objects, sample_camera
from unshade.data.synthesis.shading import add_penumbra, alpha_blend, sample_sunlit_depth
from unshade.data.synthesis.silhouettes import sample_foliage, sample_streaks
from unshade.data.synthesis.textures import (
    sample_material_boundary,
    sample_road_texture,
    sample_terrain_texture,
)
from unshade.training.sampling.layers import LayerSampler


class RawSample(NamedTuple):
    """A sample before augmentation and loss weighting. All values are in 0..1.

    Attributes:
        input: (h, w, 3) RGB, with the shadow.
        target: (h, w, 3) RGB, without it.
        label_uncertainty: (h, w), the likelihood that a pixel of `target` is still in shadow.
        object_alpha: (h, w), the alpha map of the composited objects.
        label_weight: (h, w), a factor of the loss weight, for a target that a model predicted.
    """

    input: FloatArray
    target: FloatArray
    label_uncertainty: FloatArray | float = 0.0
    object_alpha: FloatArray | float = 0.0
    label_weight: FloatArray | float = 1.0


def _sample_ground_texture(layers: LayerSampler) -> FloatArray:
    """Return a top-down view of one or two materials."""
    rng = layers.rng
    uniform_sample = rng.random()
    if uniform_sample < 0.3:
        texture = layers.add_markings(sample_road_texture(rng, *layers.size), road_lines=True)
    elif uniform_sample < 0.55:
        texture = sample_terrain_texture(rng, layers.sample_background())
    else:
        texture = layers.sample_background()
    if rng.random() < 0.45:
        texture = alpha_blend(texture, layers.sample_background(), sample_material_boundary(rng, *layers.size))
    return texture


def _add_offscreen_shadows(layers: LayerSampler, camera: GroundCamera, occlusion: FloatArray) -> FloatArray:
    rng = layers.rng
    is_sun_low = abs(camera.shadow_tip_offset[0]) > 1.2
    if rng.random() < (0.7 if is_sun_low else 0.1):
        occlusion = np.maximum(occlusion, add_penumbra(rng, sample_streaks(rng, *layers.size), 4.0))
    if rng.random() < 0.4:
        if rng.random() < 0.4:
            top_view = add_penumbra(rng, sample_foliage(rng, *layers.size), 3.0)
        else:
            top_view = layers.sample_occlusion()
        occlusion = np.maximum(occlusion, camera.warp_to_ground_plane(top_view))
    return occlusion


def _sample_ambient_occlusion(rng: Generator, object_alpha: FloatArray) -> FloatArray:
    """Return the fraction of the sky that objects block from the ground near them."""
    return np.asarray(cv2.blur(object_alpha, (15, 21), anchor=(7, 14)) * rng.uniform(0, 1.2), np.float32)


def _sample_objects(layers: LayerSampler, camera: GroundCamera) -> ObjectLayer:
    texture, _, _ = layers.sample_unpaired_image()
    objects = render_objects(layers.rng, camera, layers.store.cutouts, texture)
    return objects._replace(occlusion=add_penumbra(layers.rng, objects.occlusion, 2.5))


def composite_on_ground(layers: LayerSampler) -> RawSample:
    """Composite objects on a ground plane in perspective: beside a real shadow, under trees, or in the open.

    Args:
        layers: The source of layers and of randomness.

    Returns:
        A sample whose target has the objects, but no shadows.
    """
    rng = layers.rng
    camera = sample_camera(rng)
    uniform_sample = rng.random()
    foreground, object_alpha, occlusion = _sample_objects(layers, camera)
    typical_depth = sample_sunlit_depth(rng)
    real_input = None
    if uniform_sample < 0.2:
        real_input, texture = layers.sample_real_pair()
    elif uniform_sample < 0.32:
        if rng.random() < 0.7:
            texture = sample_terrain_texture(rng, layers.sample_background())
        else:
            texture = _sample_ground_texture(layers)
        canopy = add_penumbra(rng, sample_foliage(rng, *layers.size, dense=True), 3.0)
        occlusion = np.maximum(occlusion, camera.warp_to_ground_plane(canopy))
        typical_depth = 0.5
    else:
        texture = _sample_ground_texture(layers)
        occlusion = _add_offscreen_shadows(layers, camera, occlusion)
    if rng.random() < 0.25:  # Tint objects with the ground's hue, so that colour alone does not identify a shadow.
        tint = compute_mean_colour(texture) * rng.uniform(0.7, 2.2)
        foreground = transform_colours(foreground, 0.25 * np.eye(3) + np.outer(tint, [0.25] * 3))
    input_image, target = layers.render_pair(
        camera.warp_to_ground_plane(texture), occlusion, typical_depth, _sample_ambient_occlusion(rng, object_alpha)
    )
    if real_input is not None:
        input_image = np.minimum(input_image, camera.warp_to_ground_plane(real_input))
    input_image, target = expose_for_shade(rng, input_image, target)
    label_uncertainty: FloatArray | float = 0.0
    foreground_alpha = object_alpha
    if camera.horizon:
        backdrop, backdrop_uncertainty, _ = layers.sample_unpaired_image()
        sky_alpha = camera.sample_sky_alpha(rng, *layers.size)
        foreground = alpha_blend(foreground, backdrop, sky_alpha * (1 - object_alpha))
        foreground_alpha = np.maximum(object_alpha, sky_alpha)
        label_uncertainty = backdrop_uncertainty * sky_alpha * (1 - object_alpha)
    return RawSample(
        alpha_blend(input_image, foreground, foreground_alpha),
        alpha_blend(target, foreground, foreground_alpha),
        label_uncertainty,
        object_alpha,
    )


def composite_on_image(layers: LayerSampler) -> RawSample:
    """Composite objects on an unpaired image, in which their shadows are only some of the dark regions.

    Args:
        layers: The source of layers and of randomness.

    Returns:
        A sample whose target has the objects, but not their shadows.
    """
    rng = layers.rng
    image, label_uncertainty, foreground_alpha = layers.sample_unpaired_image()
    objects = _sample_objects(layers, sample_camera(rng))
    input_image, target = layers.render_pair(
        image,
        objects.occlusion * (1 - foreground_alpha),
        sample_sunlit_depth(rng),
        _sample_ambient_occlusion(rng, objects.alpha),
    )
    return RawSample(
        alpha_blend(input_image, objects.image, objects.alpha),
        alpha_blend(target, objects.image, objects.alpha),
        label_uncertainty * (1 - objects.alpha),
        objects.alpha,
    )
