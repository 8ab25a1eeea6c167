"""Camera and codec effects, applied identically to a sample's input and target."""

import math

import cv2
import numpy as np
from numpy.random import Generator

from unshade.core.gain_field import BLACK_OFFSET
from unshade.core.types import Array, FloatArray

MAX_TARGET_MEAN = 0.68
"""The mean level beyond which a target is not brightened, since real images are rarely that overexposed."""


def compute_mean_colour(image: FloatArray, mask: Array = None) -> FloatArray:
    """Compute the mean of each channel.

    Args:
        image: The image.
        mask: (h, w) uint8 that selects the pixels, or None for all.

    Returns:
        The (3,) mean, as float64.
    """
    return np.array(cv2.mean(image, mask)[:3])


def transform_colours(image: FloatArray, matrix: Array) -> FloatArray:
    """Multiply each pixel by a colour matrix.

    Args:
        image: The image.
        matrix: The (3, 3) matrix.

    Returns:
        The transformed image, with values above 1 clipped.
    """
    return np.asarray(np.minimum(cv2.transform(image, matrix), 1, dtype=np.float32))


def expose_for_shade(rng: Generator, input_image: FloatArray, target: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Set exposure and white balance partly from the input, so that lit areas of a mostly shaded image are very bright.

    Args:
        rng: The random generator.
        input_image: The image with the shadow.
        target: The image without it.

    Returns:
        The input and the target, multiplied by the same gain.
    """
    ground_mask = (target[..., 1] > 0).view(np.uint8)  # A warped ground plane is black above its horizon.
    input_mean = compute_mean_colour(input_image, ground_mask) + BLACK_OFFSET
    target_mean = compute_mean_colour(target, ground_mask) + BLACK_OFFSET
    gain = (target_mean / input_mean) ** rng.uniform(0, 1)
    gain /= max(1.0, gain.mean() / max(1.0, MAX_TARGET_MEAN / target_mean.mean()))
    return transform_colours(input_image, np.diag(gain)), transform_colours(target, np.diag(gain))


def augment_colour(rng: Generator, input_image: FloatArray, target: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Randomly change exposure, white balance, saturation, black level and gamma.

    Args:
        rng: The random generator.
        input_image: The image with the shadow.
        target: The image without it.

    Returns:
        The input and the target, with the same change.
    """
    if rng.random() < 0.3:
        return input_image, target
    saturation = 0.0 if rng.random() < 0.03 else rng.uniform(0.65, 1.4)
    matrix = saturation * np.eye(3) + (1 - saturation) / 3
    # The wide range runs from dusk to clipped highlights.
    log_exposure = rng.uniform(-1.0, 0.65) if rng.random() < 0.15 else rng.uniform(-0.3, 0.2)
    matrix *= np.exp(log_exposure + rng.normal(0, 0.05, (3, 1)) * saturation)
    if rng.random() < 0.16:  # Lamplight, or shade under a blue sky.
        warmth = rng.uniform(-0.15, 0.55)
        if saturation > 0:
            matrix *= np.exp(warmth * np.array([[0.2], [-0.3], [-1.3]]))
    black_level = rng.uniform(-0.05, 0.08) if rng.random() < 0.3 else 0.0
    matrix = np.hstack([matrix * (1 - black_level), np.full((3, 1), black_level)])
    gamma = np.float32(math.exp(rng.uniform(-0.2, 0.25)))

    def augment_image(image: FloatArray) -> FloatArray:
        return np.asarray(np.exp(np.log(np.clip(cv2.transform(image, matrix), 1e-4, 1, dtype=np.float32)) * gamma))

    return augment_image(input_image), augment_image(target)


def augment_blur_and_noise(
    rng: Generator, input_image: FloatArray, target: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Randomly blur or sharpen, and add sensor noise or JPEG artefacts.

    Args:
        rng: The random generator.
        input_image: The image with the shadow.
        target: The image without it.

    Returns:
        The input and the target. Both get the input's noise, so that the model is not trained to remove it.
    """
    images: list[Array] = [input_image, target]
    uniform_sample = rng.random()
    if rng.random() < 0.26:
        sigma = rng.uniform(0.6, 1.3)
        sharpening = float(rng.choice([-1, rng.uniform(0.2, 0.9)]))
        images = [
            cv2.addWeighted(image, 1 + sharpening, cv2.GaussianBlur(image, (0, 0), sigma), -sharpening, 0)
            for image in images
        ]
    noise: FloatArray | float = 0.0
    if uniform_sample < 0.2:
        noise = rng.standard_normal((*target.shape[:2], 1), dtype=np.float32) * np.float32(rng.uniform(0, 0.01))
    elif uniform_sample < 0.35:
        jpeg_options = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(55, 95))]
        _, encoded = cv2.imencode(".jpg", cv2.convertScaleAbs(images[0], alpha=255), jpeg_options)
        noise = np.multiply(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR)), 1 / 255, dtype=np.float32) - images[0]
    return np.clip(images[0] + noise, 0, 1), np.clip(images[1] + noise, 0, 1)
