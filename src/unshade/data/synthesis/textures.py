"""Background textures for shadows to fall on. They have edges of their own, which the model must keep."""

import cv2
import numpy as np
from numpy.random import Generator

from unshade.core.gain_field import BLACK_OFFSET
from unshade.core.types import Array, FloatArray
from unshade.data.synthesis.augmentation import compute_mean_colour, transform_colours
from unshade.data.synthesis.shading import alpha_blend
from unshade.data.synthesis.silhouettes import sample_smooth_noise

TERRAIN_COLOURS = np.array(
    [(0.42, 0.5, 0.18), (0.33, 0.45, 0.2), (0.52, 0.5, 0.26), (0.48, 0.39, 0.29), (0.42, 0.4, 0.36)]
)
"""Sunlit RGB of two green grasses, dry grass, earth and gravel."""


def add_markings(rng: Generator, image: FloatArray, *, road_lines: bool = False) -> FloatArray:
    """Draw lines or text: edges of the surface itself, which a shadow may cross.

    Args:
        rng: The random generator.
        image: The surface.
        road_lines: If True, always draw lines, in a light colour.

    Returns:
        The image with the markings.
    """
    height, width = image.shape[:2]
    canvas = np.zeros((height, width), np.uint8)
    if road_lines or rng.random() < 0.5:
        for x0, y0, x1, y1 in (rng.uniform(-0.3, 1.3, (rng.integers(1, 5), 4)) * width).astype(int).tolist():
            cv2.line(canvas, (x0, y0), (x1, y1), (255,), int(rng.integers(1, 7)), cv2.LINE_AA)
    else:
        font_scale = np.exp(rng.uniform(-1.5, 0.3))
        top, left = (rng.uniform(0, 0.4, 2) * height).astype(int).tolist()
        for y in range(top, int(height * rng.uniform(0.5, 1.1)), int(32 * font_scale) + 2):
            text = "".join(rng.choice(list("abcdefghiklmnoprstuwEHRST1248    "), rng.integers(8, 40)))
            cv2.putText(canvas, text, (left, y), cv2.FONT_HERSHEY_SIMPLEX, font_scale, (255,), 1, cv2.LINE_AA)
    brightness = 0.85 if road_lines else rng.choice([0.1, 0.1, 0.85])
    colour = np.clip(brightness + rng.normal(0, 0.1, 3), 0.02, 1).astype(np.float32)
    return alpha_blend(image, np.tile(colour, (height, width, 1)), canvas * np.float32(rng.uniform(0.6, 1) / 255))


def add_inlay(rng: Generator, image: FloatArray, material: FloatArray) -> FloatArray:
    """Insert a chequerboard, scattered tiles or a single panel of another material, as dark as a shadow.

    Args:
        rng: The random generator.
        image: The surface.
        material: The inlay's texture, of the same size.

    Returns:
        The image with the inlay.
    """
    height, width = image.shape[:2]
    tile_size = np.exp(rng.uniform(2.0, 3.9))
    grid_shape = rng.integers(3, 14, 2)
    uniform_sample = rng.random()
    cells: Array
    if uniform_sample < 0.4:
        cells = np.indices(grid_shape.tolist()).sum(0) % 2
        stretch = rng.uniform(0.7, 1.3, 2)
    elif uniform_sample < 0.65:
        cells = rng.random(grid_shape) < 0.35
        stretch = rng.uniform((1, 0.5), (3, 1.2))
    else:
        cells = np.ones((1, 1))
        stretch = rng.uniform(20, 100, 2) / tile_size
    tile_width, tile_height = np.round(tile_size * stretch).tolist()
    tiles = cv2.resize(cells.astype(np.float32), None, fx=tile_width, fy=tile_height, interpolation=cv2.INTER_NEAREST)
    centre = np.array(tiles.shape[1::-1]) / 2
    transform = cv2.getRotationMatrix2D(centre.tolist(), rng.normal(0, rng.choice([5, 60])), 1)
    transform[:, 2] = transform[:, 2] + rng.uniform(0.2, 0.8, 2) * (width, height) - centre
    border_mode = cv2.BORDER_WRAP if cells.size > 1 and rng.random() < 0.4 else cv2.BORDER_CONSTANT
    alpha = np.asarray(cv2.warpAffine(tiles, transform, (width, height), borderMode=border_mode), np.float32)
    colour_ratio = (compute_mean_colour(image) + BLACK_OFFSET) / (compute_mean_colour(material) + BLACK_OFFSET)
    matching_gain = colour_ratio ** rng.uniform(0, 1 if cells.size > 1 else 0.5)
    gain = matching_gain * np.exp(-rng.uniform(0.2, 1.4) + rng.normal(0, 0.12, 3))
    return alpha_blend(image, transform_colours(material, np.diag(gain)), alpha)


def jitter_hue(rng: Generator, image: FloatArray) -> FloatArray:
    """Return `image` with a random hue rotation and saturation, which adds variety to a small dataset."""
    rotation, _ = cv2.Rodrigues(np.full(3, rng.uniform(-np.pi, np.pi) / np.sqrt(3)))
    saturation = rng.uniform(0.5, 1.8)
    return np.asarray(np.clip(cv2.transform(image, saturation * rotation + (1 - saturation) / 3), 0, 1), np.float32)


def sample_plain_texture(rng: Generator, width: int, height: int) -> FloatArray:
    """Return a `width` by `height` image of paper, a wall or a desk: a single colour, under slightly uneven light."""
    colour = (rng.uniform(0.45, 0.95) * (1 + rng.normal(0, 0.06, 3))).astype(np.float32)
    gradient = sample_smooth_noise(rng, width, height, 2)
    grain = sample_smooth_noise(rng, width, height, width // 2)
    brightness = 1 + 0.03 * gradient + 0.006 * grain
    return np.asarray(np.clip(brightness[..., None] * colour, 0, 1), np.float32)


def sample_road_texture(rng: Generator, width: int, height: int) -> FloatArray:
    """Return a `width` by `height` image of distant asphalt or concrete: nearly grey, with blotches and streaks."""
    colour = (rng.uniform(0.3, 0.8) * (1 + rng.normal(0, 0.03, 3))).astype(np.float32)
    streaks = cv2.resize(rng.standard_normal((3, int(rng.integers(6, 40))), dtype=np.float32), (width, height))
    blotches = sample_smooth_noise(rng, width, height, int(rng.integers(3, 24)))
    grain = sample_smooth_noise(rng, width, height, width // 2)
    weights = rng.uniform(0, (0.11, 0.035, 0.04)).astype(np.float32)
    brightness = 1 + weights[0] * streaks + weights[1] * blotches + weights[2] * grain
    return np.asarray(np.clip(cv2.merge([brightness * channel for channel in colour]), 0, 1), np.float32)


def sample_terrain_texture(rng: Generator, texture: FloatArray) -> FloatArray:
    """Sample patches of grass, earth or gravel, with a coarse grain.

    Args:
        rng: The random generator.
        texture: An image that modulates the brightness slightly, and sets the output's size.

    Returns:
        The terrain image.
    """
    height, width = texture.shape[:2]
    base_colours = TERRAIN_COLOURS[rng.integers(len(TERRAIN_COLOURS), size=2)]
    colours = base_colours * np.exp(rng.normal(0, 0.07, (2, 3)) + rng.normal(0, 0.2))
    grain = sum(
        sample_smooth_noise(rng, width, height, round(width / grain_size)) * np.float32(rng.uniform(0.03, 0.22))
        for grain_size in (1.2, rng.uniform(2, 5))
    )
    patch_alpha = np.clip(sample_smooth_noise(rng, width, height, int(rng.integers(3, 12))) + 2 * grain, 0, 1)
    patches = alpha_blend(np.full_like(texture, colours[0]), np.full_like(texture, colours[1]), patch_alpha)
    brightness = np.sqrt((texture[..., 1] + 0.1) / (texture[..., 1].mean() + 0.1)) * np.exp(grain)
    return np.asarray(np.minimum(patches * cv2.merge([brightness] * 3), 1), np.float32)


def sample_material_boundary(rng: Generator, width: int, height: int) -> FloatArray:
    """Return the (`height`, `width`) alpha map of a second material with a straight edge, such as a lawn by a path."""
    canvas = np.zeros((height, width), np.uint8)
    bottom_x, top_x = rng.uniform(-0.2, 0.7, 2)
    corners = np.array([(-1, 0), (top_x, 0), (bottom_x, 1), (-1, 1)])[:, :: rng.choice([1, 1, -1])]
    cv2.fillPoly(canvas, [(corners * (width, height)).astype(np.int32)], (255,), cv2.LINE_AA)
    return np.ascontiguousarray(canvas[:, :: rng.choice([1, -1])], np.float32) / 255
