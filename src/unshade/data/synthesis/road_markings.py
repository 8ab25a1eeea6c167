"""Wide road markings. Without them, a model takes white paint in shade for a patch of sunlight, and erases it."""

import cv2
import numpy as np
from numpy.random import Generator

from unshade.core.types import FloatArray, UInt8Array
from unshade.data.synthesis.shading import alpha_blend

STENCIL_SIZE = 128
WHITE_PAINT = (1, 1, 0.98)
YELLOW_PAINT = (1, 0.85, 0.3)


def _sample_stencil(rng: Generator) -> UInt8Array:
    """Return the mask of an arrow, a zebra crossing, a wide line or three letters."""
    stencil = np.zeros((STENCIL_SIZE, STENCIL_SIZE), np.uint8)
    centre = STENCIL_SIZE // 2
    uniform_sample = rng.random()
    if uniform_sample < 0.35:
        shaft, head, neck = rng.integers((5, 20, 35), (14, 40, 65)).tolist()
        right_side = np.array([(0, 2), (head, neck), (shaft, neck), (shaft, STENCIL_SIZE - 2)])
        outline = np.concatenate([right_side, right_side[::-1] * (-1, 1)]) + np.array([centre, 0])
        cv2.fillPoly(stencil, [outline.astype(np.int32)], (255,))
    elif uniform_sample < 0.6:
        period = int(rng.integers(16, 44))
        stencil[int(rng.integers(2, 50)) : -2, np.arange(STENCIL_SIZE) % period > period // 2] = 255
    elif uniform_sample < 0.8:
        stencil[2:-2, centre : centre + int(rng.integers(5, 22))] = 255
    else:
        text = "".join(rng.choice(list("STOPBUSLW305"), 3))
        cv2.putText(stencil, text, (2, 80), cv2.FONT_HERSHEY_SIMPLEX, 1.9, (255,), 7)
    return stencil


def add_road_markings(rng: Generator, image: FloatArray) -> FloatArray:
    """Paint one to three markings, at random sizes and angles.

    Args:
        rng: The random generator.
        image: A top-down view of a surface, whose texture shows through the paint.

    Returns:
        The image with the markings.
    """
    height, width = image.shape[:2]
    centre = STENCIL_SIZE // 2
    canvas = np.zeros((height, width), np.uint8)
    for _ in range(rng.integers(1, 4)):
        scale = width / STENCIL_SIZE * np.exp(rng.uniform(-1.6, -0.1))
        transform = cv2.getRotationMatrix2D((centre, centre), rng.normal(0, rng.choice([12, 90])), scale)
        transform[:, 2] = transform[:, 2] + rng.uniform(0.1, 0.9, 2) * (width, height) - centre
        canvas = np.maximum(canvas, cv2.warpAffine(_sample_stencil(rng), transform, (width, height)))
    colour = np.array(YELLOW_PAINT if rng.random() < 0.2 else WHITE_PAINT) * rng.uniform(0.72, 1.0)
    paint = np.minimum(colour * (0.85 + 0.3 * image), 1, dtype=np.float32)
    return alpha_blend(image, paint, canvas * np.float32(rng.uniform(0.55, 1) / 255))


def add_worn_markings(rng: Generator, image: FloatArray, road_alpha: FloatArray, horizon_y: float) -> FloatArray:
    """Paint one to three faint markings in perspective. They are warmer than asphalt, as a patch of sunlight is.

    Args:
        rng: The random generator.
        image: A view along a road.
        road_alpha: (height, width), 1 on the road, which must have a pixel above 0.9.
        horizon_y: The horizon's row, above all of the road.

    Returns:
        The image with the markings.
    """
    height, width = road_alpha.shape
    road_pixels = np.argwhere(road_alpha > 0.9)
    sides = np.array([-1, 1, 1, -1])
    ends = np.array([-1, -1, 1, 1])
    stencil_corners = (np.column_stack([sides, ends]) + 1).astype(np.float32) * (STENCIL_SIZE / 2)
    for y, x in rng.choice(road_pixels, rng.integers(1, 4)):
        depth = max(y - horizon_y, 1)
        y_offsets = ends * depth * rng.uniform(0.12, 0.45)
        lean = (x - width * rng.uniform(0.35, 0.65)) / depth
        x_offsets = lean * y_offsets + sides * rng.uniform(0.12, 0.6) * (depth + y_offsets)
        corners = np.column_stack([x + x_offsets, y + y_offsets]).astype(np.float32)
        transform = cv2.getPerspectiveTransform(stencil_corners, 2 * corners)
        stencil = cv2.warpPerspective(_sample_stencil(rng), transform, (2 * width, 2 * height))
        alpha = cv2.GaussianBlur(cv2.resize(stencil, (width, height)) / np.float32(255), (0, 0), rng.uniform(0.3, 0.9))
        wear = rng.uniform(0, 0.6) * cv2.resize(rng.random((24, 32), np.float32), (width, height))
        warmth = rng.uniform(-0.03, 0.2)
        contrast = np.exp(rng.uniform(-1.1, 0.5)) * np.array([1 + warmth, 1, 1 - warmth])
        image = np.minimum(image * (1 + (alpha * road_alpha * (1 - wear))[..., None] * contrast), 1, dtype=np.float32)
    return image
