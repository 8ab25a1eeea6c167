"""Render a shadow from an occlusion map."""

import cv2
import numpy as np
from numpy.random import Generator

from unshade.core.types import FloatArray
from unshade.data.synthesis.augmentation import compute_mean_colour
from unshade.data.synthesis.silhouettes import sample_smooth_noise

GAMMA = 2.2


def add_penumbra(rng: Generator, occlusion: FloatArray, max_sigma: float) -> FloatArray:
    """Blur a shadow's edge by an amount that varies over the image.

    Args:
        rng: The random generator.
        occlusion: The occlusion map.
        max_sigma: The upper bound of the blur's base sigma, in pixels.

    Returns:
        The blurred map, or in a quarter of calls `occlusion` itself.
    """
    height, width = occlusion.shape
    if rng.random() < 0.25:  # In a downsampled frame, a shadow's edge can be as sharp as an object's.
        return occlusion
    sigma = np.exp(rng.uniform(np.log(0.35), np.log(max_sigma)))
    narrow_blur = cv2.GaussianBlur(occlusion, (0, 0), sigma * 0.8)
    wide_blur = cv2.GaussianBlur(occlusion, (0, 0), sigma * rng.uniform(1, 2))
    blend_weight = np.clip(0.5 + 0.5 * sample_smooth_noise(rng, width, height, 2), 0, 1)
    return np.asarray(narrow_blur + (wide_blur - narrow_blur) * blend_weight, np.float32)


def perturb_edge(rng: Generator, occlusion: FloatArray, background: FloatArray) -> FloatArray:
    """Make a shadow's edge follow the texture: on grass or gravel, bright bumps are lit and hollows are not.

    Args:
        rng: The random generator.
        occlusion: The occlusion map.
        background: The image that the shadow falls on.

    Returns:
        The occlusion map, changed only at the edge.
    """
    local_contrast = np.log((background[..., 1] + 0.05) / (cv2.blur(background[..., 1], (5, 5)) + 0.05))
    blurred = np.asarray(cv2.blur(occlusion, (3, 3)), np.float32)
    perturbation = local_contrast * blurred * (1 - blurred) * np.float32(rng.uniform(0, 12))
    return np.asarray(np.clip(occlusion - perturbation, 0, 1))


def sample_sunlit_depth(rng: Generator) -> float:
    """Return a `typical_depth` for a camera that exposes for sunlight, in which shadows are often nearly black."""
    return 1.0 if rng.random() < 0.65 else 1.8


def _sample_ambient_light(rng: Generator, typical_depth: float) -> FloatArray:
    """Return the fraction of each channel's linear light that remains in full shadow: sky-blue, neutral or tinted."""
    depth = rng.triangular(0.1, typical_depth, typical_depth + 1.5)
    blueness = rng.uniform(0.02, 0.26) if rng.random() < 0.65 else rng.normal(-0.02, 0.07)
    tint = 1 + blueness * np.array([0.65, 0, -1.1]) + rng.normal(0, 0.025, 3)
    return np.asarray(np.exp(-GAMMA * depth * tint), np.float32)


def render_shadow(image: FloatArray, occlusion: FloatArray, ambient: FloatArray, contrast: float = 0.0) -> FloatArray:
    """Block the direct light where `occlusion` is 1.

    Args:
        image: The lit scene.
        occlusion: The occlusion map.
        ambient: (3,) or (h, w, 3), the fraction of linear light that remains in full shadow.
        contrast: How much more the camera's tone curve darkens dark tones than bright tones.

    Returns:
        The image with the shadow.
    """
    illumination = 1 - np.asarray(cv2.merge([occlusion] * 3), np.float32) * (1 - ambient)
    illumination = np.maximum(illumination, 1e-6)  # In the darkest shadows it rounds to 0 or below, which has no log.
    return np.asarray(image * np.exp(np.log(illumination) * ((1 + contrast * (0.5 - image)) / GAMMA)), np.float32)


def render_random_shadow(
    rng: Generator,
    image: FloatArray,
    occlusion: FloatArray,
    typical_depth: float = 0.5,
    ambient_occlusion: FloatArray | float = 0.0,
) -> FloatArray:
    """Render a shadow with a random colour and a random, spatially varying depth.

    Args:
        rng: The random generator.
        image: The lit scene.
        occlusion: The occlusion map.
        typical_depth: The mode of the depth's distribution. A depth is the log gain that removes the shadow.
        ambient_occlusion: In 0..1. It deepens the shadow where a nearby object also blocks the sky.

    Returns:
        The image with the shadow.
    """
    height, width = occlusion.shape
    noise = sample_smooth_noise(rng, width, height, int(rng.integers(2, 6)))
    depth_scale = 1 + noise * np.float32(rng.uniform(0, 0.14))
    log_ambient = np.log(_sample_ambient_light(rng, typical_depth))
    if rng.random() < 0.6:  # In a shadow, flare desaturates a surface's colour, and interreflection saturates it.
        log_colour = np.log(compute_mean_colour(image, (occlusion > 0.5).view(np.uint8)).astype(np.float32) + 0.05)
        colour_shift = (log_colour - log_colour.mean()) * log_ambient.mean() * rng.uniform(-0.45, 0.7)
        log_ambient = np.minimum(log_ambient + colour_shift, -0.1)
    log_ambient_map = cv2.merge([(depth_scale + ambient_occlusion) * channel for channel in log_ambient])
    return render_shadow(image, occlusion, np.exp(np.asarray(log_ambient_map, np.float32)), rng.uniform(0, 0.7))


def flatten_texture(rng: Generator, image: FloatArray, occlusion: FloatArray) -> FloatArray:
    """Reduce the texture in a shadow: without direct light, grass and gravel lose their own small shadows.

    Args:
        rng: The random generator.
        image: The lit scene.
        occlusion: The occlusion map.

    Returns:
        `image`, partly blurred where it is occluded.
    """
    blurred = np.asarray(cv2.blur(image, (5, 5)), np.float32)
    return alpha_blend(image, blurred, occlusion * np.float32(rng.uniform(0.2, 0.75)))


def alpha_blend(background: FloatArray, foreground: FloatArray, alpha: FloatArray) -> FloatArray:
    """Return the image `foreground` blended over the image `background` by the (h, w) map `alpha`."""
    return np.asarray(cv2.blendLinear(foreground, background, alpha, 1 - alpha), np.float32)
