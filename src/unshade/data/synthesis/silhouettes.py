"""Random silhouettes of occluders.

Each `draw_*` function returns the (`CANVAS_SIZE`, `CANVAS_SIZE`) alpha map of an upright object, whose base is on the
bottom edge.
"""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from unshade.core.types import FloatArray, Size

CANVAS_SIZE = 128
Stroke = tuple[list[tuple[float, float]], float]
"""A polyline's (x, y) points and its thickness, as fractions of `CANVAS_SIZE`."""


def sample_smooth_noise(rng: Generator, width: int, height: int, cell_count: int) -> FloatArray:
    """Sample low-frequency noise, by upsampling a coarse Gaussian grid.

    Args:
        rng: The random generator.
        width: The output's width.
        height: The output's height.
        cell_count: The number of grid cells along x.

    Returns:
        (height, width) noise, with a standard deviation of about 1.
    """
    grid = rng.standard_normal((max(2, cell_count * height // width), cell_count), dtype=np.float32)
    return np.asarray(cv2.resize(grid, (width, height), interpolation=cv2.INTER_CUBIC), np.float32)


def _draw_strokes(strokes: list[Stroke]) -> FloatArray:
    """Draw polylines with round caps."""
    canvas = np.zeros((CANVAS_SIZE, CANVAS_SIZE), np.uint8)
    for points, thickness in strokes:
        polyline = np.round(np.array(points) * CANVAS_SIZE).astype(np.int32)
        cv2.polylines(
            canvas,
            [polyline],
            isClosed=False,
            color=(255,),
            thickness=max(1, round(thickness * CANVAS_SIZE)),
            lineType=cv2.LINE_AA,
        )
    return canvas.astype(np.float32) / 255


def draw_person(rng: Generator, stride: float | None = None) -> FloatArray:
    """Draw a person.

    Args:
        rng: The random generator.
        stride: Each foot's distance from the centre line, as a fraction of the canvas. None selects it at random.

    Returns:
        The alpha map.
    """
    if stride is None:
        stride = rng.uniform(0.03, 0.18)
    thickness = rng.uniform(0.8, 1.35)
    strokes = [([(0.5, 0.08), (0.5, 0.1)], 0.11), ([(0.5, 0.26), (0.5, 0.5)], 0.18 * thickness)]
    for sign in (-1, 1):
        elbow_offset = rng.uniform(0.1, 0.2)
        hand_y = rng.uniform(0.25, 0.55)
        arm = [(0.5 + sign * 0.07, 0.22), (0.5 + sign * elbow_offset, 0.38), (0.5 + sign * elbow_offset * 1.3, hand_y)]
        leg = [(0.5 + sign * 0.04, 0.52), (0.52 + sign * stride * 0.7, 0.75), (0.5 + sign * stride, 0.97)]
        strokes += [(arm, 0.045 * thickness), (leg, 0.07 * thickness)]
    return _draw_strokes(strokes)


def draw_vehicle(rng: Generator) -> FloatArray:
    """Draw a body and a cabin on two wheels."""
    half_width = rng.uniform(0.22, 0.38)
    roof_y = rng.uniform(0.4, 0.58)
    body = [([(0.5 - half_width, y), (0.5 + half_width, y)], 0.16) for y in (0.72, 0.84)]
    cabin = [([(0.5 - half_width * 0.6, y), (0.5 + half_width * 0.6, y)], 0.18) for y in (roof_y, 0.62)]
    wheels = [([(x, 0.92), (x, 0.93)], 0.14) for x in (0.5 - half_width * 0.8, 0.5 + half_width * 0.8)]
    return _draw_strokes(body + cabin + wheels)


def draw_tree(rng: Generator) -> FloatArray:
    """Draw a trunk with a leafy crown."""
    clumps = [([(x, y), (x, y + 0.02)], rng.uniform(0.12, 0.3)) for x, y in rng.uniform(0.2, 0.7, (9, 2))]
    crown = _draw_strokes(clumps) * np.clip(2 * sample_smooth_noise(rng, CANVAS_SIZE, CANVAS_SIZE, 28) + 2, 0, 1)
    return np.maximum(crown, _draw_strokes([([(0.5, 1.0), (0.48, 0.5)], rng.uniform(0.03, 0.1))]))


def draw_bars(rng: Generator) -> FloatArray:
    """Draw posts and bars, as in a sign, a fence, a chair or a bicycle."""
    thickness = rng.uniform(0.02, 0.09)
    posts = [([(x, 1.0), (x, rng.uniform(0.05, 0.5))], thickness) for x in rng.uniform(0.1, 0.9, rng.integers(1, 5))]
    bars = [
        ([(x0, y0), (x1, y1)], thickness * rng.uniform(0.6, 2.5)) for x0, y0, x1, y1 in rng.uniform(0.1, 0.9, (3, 4))
    ]
    return _draw_strokes(posts + bars[: rng.integers(4)])


def draw_block(rng: Generator) -> FloatArray:
    """Draw a box, a cup or a ball."""
    base_radius = rng.uniform(0.12, 0.45)
    top_radius = rng.uniform(0.12, 0.45)
    top_y = rng.uniform(0.05, 0.55)
    if rng.random() < 0.35:
        return _draw_strokes([([(0.5, 0.65), (0.5, rng.uniform(0.4, 0.65))], 0.7)])
    corners = [(0.5 - base_radius, 1), (0.5 + base_radius, 1), (0.5 + top_radius, top_y), (0.5 - top_radius, top_y)]
    canvas = np.zeros((CANVAS_SIZE, CANVAS_SIZE), np.uint8)
    cv2.fillPoly(canvas, [(np.array(corners) * CANVAS_SIZE).astype(np.int32)], (255,), cv2.LINE_AA)
    return canvas.astype(np.float32) / 255


def draw_bottle(rng: Generator) -> FloatArray:
    """Draw a solid of revolution: a bottle, a vase or a bollard."""
    knots = rng.uniform(0.35, 1, (rng.integers(3, 9), 1)) * rng.uniform(0.12, 0.35) * CANVAS_SIZE
    rows = np.arange(CANVAS_SIZE)[:, None]
    radius = cv2.resize(knots, (1, CANVAS_SIZE), interpolation=cv2.INTER_CUBIC) * (0.6 + 0.4 * rows / CANVAS_SIZE)
    taper = np.sqrt(np.minimum(np.minimum(rows, CANVAS_SIZE - rows) / 10, 1))
    return np.asarray(np.clip(radius * taper - np.abs(np.arange(CANVAS_SIZE) - CANVAS_SIZE / 2), 0, 1), np.float32)


DRAW_FUNCTIONS: tuple[Callable[[Generator], FloatArray], ...] = (
    draw_person,
    draw_person,
    draw_vehicle,
    draw_vehicle,
    draw_tree,
    draw_bars,
    draw_block,
    draw_bottle,
)
"""Sampled uniformly, so a repeated entry is twice as frequent."""


def sample_silhouette(rng: Generator) -> FloatArray:
    """Return the alpha map of a random upright object."""
    return DRAW_FUNCTIONS[rng.integers(len(DRAW_FUNCTIONS))](rng)


def sample_foliage(rng: Generator, width: int, height: int, *, dense: bool = False) -> FloatArray:
    """Sample the dappled shadow of leaves.

    Args:
        rng: The random generator.
        width: The output's width.
        height: The output's height.
        dense: If True, leave only small lit spots instead of large lit areas.

    Returns:
        The occlusion map.
    """
    leaves = sample_smooth_noise(rng, width, height, int(rng.integers(12, 36))) * rng.uniform(0.2, 0.9)
    canopy = sample_smooth_noise(rng, width, height, int(rng.integers(3, 7))) - rng.uniform(-0.6, 0.7)
    if dense:
        canopy += 0.5 - np.quantile((leaves + canopy)[::4, ::4], rng.uniform(0.15, 0.4))
    return np.clip((leaves + canopy) * np.float32(rng.uniform(1.5, 6)), 0, 1)


def sample_streaks(rng: Generator, width: int, height: int) -> FloatArray:
    """Return a (`height`, `width`) occlusion map of the long, thin, tapering shadows of a low sun."""
    canvas = np.zeros((height, width), np.uint8)
    mean_angle = rng.normal(0, 9)
    for _ in range(rng.integers(1, 10)):
        centre = (rng.uniform(-0.1, 1.1) * width, rng.uniform(0, 1) * height)
        axes = (rng.uniform(40, 220), np.exp(rng.triangular(0.9, 1.6, 2.9)))
        angle = mean_angle + rng.normal(0, 1.5)
        cv2.ellipse(canvas, (centre, axes, angle), (min(255, rng.uniform(150, 400)),), -1, cv2.LINE_AA)
    noise = sample_smooth_noise(rng, width, height, int(rng.integers(8, 24))) * np.float32(rng.uniform(0, 0.3))
    blurred = cv2.blur(canvas, (int(rng.integers(1, 25)), 3)).astype(np.float32) / 255
    return np.asarray(np.clip(blurred * (1.15 + noise), 0, 1), np.float32)


def sample_offscreen_occluder(rng: Generator, width: int, height: int) -> FloatArray:
    """Return the (`height`, `width`) occlusion map of off-screen leaves, a wall, or an object at any size and angle."""
    uniform_sample = rng.random()
    if uniform_sample < 0.2:
        return sample_foliage(rng, width, height)
    if uniform_sample < 0.35:
        canvas = np.zeros((height, width), np.uint8)
        corners = (rng.uniform(-0.5, 0.5, (6, 2)) * 1.6 + rng.uniform(0, 1, 2)) * (width, height)
        cv2.fillPoly(canvas, [cv2.convexHull(corners.astype(np.int32))], (255,), cv2.LINE_AA)
        return canvas.astype(np.float32) / 255
    if uniform_sample < 0.72:  # Upright, as objects are, so that the model cannot distinguish the two by shape alone.
        base_x, base_y = rng.uniform((0.15, 0.7), (0.85, 1.15)) * (width, height)
        tip_offset = (rng.normal(0, 0.2), rng.uniform(0.7, 1))
        occlusion = project_silhouette(
            sample_silhouette(rng), (base_x, base_y), height * rng.uniform(0.3, 1.2), (width, height), tip_offset
        )
        return np.clip((occlusion - 0.5) * np.float32(rng.uniform(1, 2)) + 0.5, 0, 1)
    scale = width / CANVAS_SIZE * np.exp(rng.uniform(-1.0, 0.7))
    transform = cv2.getRotationMatrix2D((CANVAS_SIZE / 2, CANVAS_SIZE / 2), rng.uniform(0, 360), scale)
    transform[:, 2] = transform[:, 2] + rng.uniform(0.15, 0.85, 2) * (width, height) - CANVAS_SIZE / 2
    return np.asarray(cv2.warpAffine(sample_silhouette(rng), transform, (width, height)), np.float32)


def project_silhouette(
    silhouette: FloatArray,
    base: tuple[float, float],
    object_height: float,
    size: Size,
    tip_offset: tuple[float, float] = (0, 1),
) -> FloatArray:
    """Scale, shear and position an upright object, with antialiasing.

    Args:
        silhouette: The object's (h, w) alpha map, or its (h, w, 4) RGBA image.
        base: The (x, y) of the object's bottom centre in the output, in pixels.
        object_height: The object's height in the output, in pixels.
        size: The output's (width, height).
        tip_offset: The position of the object's top, as (rightwards, upwards) in units of `object_height`. (0, 1)
            keeps it upright; any other value projects it onto the ground, as its shadow.

    Returns:
        An array of `size`, with the channels of `silhouette`.
    """
    height, width = silhouette.shape[:2]
    offset_x, offset_y = tip_offset
    scale = object_height / height
    transform = np.array(
        [
            [scale, -offset_x * scale, base[0] - scale * width / 2 + offset_x * object_height],
            [0, offset_y * scale, base[1] - offset_y * object_height],
        ]
    )
    sigma_y = 0.4 / max(scale * min(1.0, abs(offset_y)), 0.1)
    blurred = cv2.GaussianBlur(silhouette, (0, 0), max(0.3, 0.4 / scale), sigmaY=sigma_y)
    return np.asarray(cv2.warpAffine(blurred, transform, size), np.float32)
