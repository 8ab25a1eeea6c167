"""Synthetic scenes with known content, for the behaviour metrics. Each is the same on every run."""

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from unshade.core.types import BoolMask, FloatArray, Size, UInt8Array
from unshade.data.synthesis.clip import SKYLIGHT
from unshade.data.synthesis.shading import alpha_blend, render_shadow
from unshade.data.synthesis.silhouettes import draw_person, project_silhouette, sample_foliage, sample_streaks
from unshade.data.synthesis.textures import sample_road_texture, sample_terrain_texture

CLIP_SIZE = (640, 480)
NOISE_SIGMA = 2.0
"""The sensor noise of a clip's frames, in 8-bit levels."""
FONT_SIZE = 16
ROAD_PLAN_SIZE = (960, 960)
"""The size of a road's top view. The road is its middle third."""
ARROW_OUTLINE = ((0, 0), (26, 80), (8, 80), (8, 200), (-8, 200), (-8, 80), (-26, 80))
ROAD_HORIZON = 0.25
"""The fraction of a road scene's height that is sky."""


def _apply_shadow(target: UInt8Array, occlusion: FloatArray) -> UInt8Array:
    return np.asarray(cv2.convertScaleAbs(render_shadow(target / np.float32(255), occlusion, SKYLIGHT), alpha=255))


def render_person_shadow(target: UInt8Array, x_fraction: float) -> tuple[UInt8Array, BoolMask]:
    """Cast a person's hard shadow on an image.

    Args:
        target: (h, w, 3) RGB.
        x_fraction: Where the shadow starts on the bottom edge, as a fraction of the width.

    Returns:
        The image with the shadow, and the shadow's mask.
    """
    height, width = target.shape[:2]
    person = draw_person(np.random.default_rng(0))
    projection = project_silhouette(person, (x_fraction * width, height), 1.1 * height, (width, height), (0.3, 0.85))
    occlusion = np.asarray(cv2.GaussianBlur((projection > 0.5).astype(np.float32), (0, 0), 1.0), np.float32)
    return _apply_shadow(target, occlusion), occlusion > 0.5


def render_page(size: Size) -> UInt8Array:
    """Fill a page with print of `FONT_SIZE` pixels, slightly blurred as by a lens.

    Args:
        size: The page's (width, height).

    Returns:
        (h, w, 3) RGB, with paper at level 225 and ink at level 30.
    """
    rng = np.random.default_rng(0)
    page = Image.new("RGB", size, (225, 225, 217))
    font = ImageFont.load_default(FONT_SIZE)
    for top in range(0, size[1], FONT_SIZE * 3 // 2):
        line = "".join(rng.choice(list("etaoinshrdlucmfw   "), 3 * size[0] // FONT_SIZE))
        ImageDraw.Draw(page).text((0, top), line, (30, 30, 30), font)
    return np.asarray(cv2.GaussianBlur(np.array(page), (0, 0), 0.6))


def _draw_lane_markings(seed: int) -> FloatArray:
    """Return the top view's alpha map of two edge lines, a dashed centre line, and an arrow or a zebra crossing."""
    rows, columns = np.indices(ROAD_PLAN_SIZE[::-1])
    offsets = np.abs(columns - 480)
    paint = ((np.abs(offsets - 148) < 4) | ((offsets < 4) & (rows % 160 < 90))).astype(np.uint8)
    if seed % 2:
        paint[720:840] = ((offsets < 140) & (offsets % 44 < 22))[720:840]
    else:
        cv2.fillPoly(paint, [np.array(ARROW_OUTLINE, np.int32) + np.array([552, 700], np.int32)], (1,))
    return np.asarray(paint, np.float32)


def _project_road_plan(top_view: FloatArray) -> FloatArray:
    """Return `top_view` as a car's forward camera sees it. Above the horizon it is zero."""
    width, height = CLIP_SIZE
    source_corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * ROAD_PLAN_SIZE
    corners = np.array([(0, ROAD_HORIZON), (1, ROAD_HORIZON), (2.1, 1), (-1.1, 1)]) * CLIP_SIZE
    homography = cv2.getPerspectiveTransform(source_corners.astype(np.float32), corners.astype(np.float32))
    projected = cv2.warpPerspective(top_view, homography, (width, height), borderMode=cv2.BORDER_REPLICATE)
    projected[: int(ROAD_HORIZON * height)] = 0
    return np.asarray(cv2.GaussianBlur(projected, (0, 0), 0.7), np.float32)


def render_road(seed: int) -> tuple[UInt8Array, UInt8Array, BoolMask, BoolMask]:
    """Render a marked road between verges, in the shade of trees or of poles.

    Args:
        seed: Selects the textures, the markings and the shadows.

    Returns:
        The image with the shadows, the image without them, the shadows' mask and the paint's mask, at `CLIP_SIZE`.
    """
    rng = np.random.default_rng(seed)
    asphalt = sample_road_texture(rng, *ROAD_PLAN_SIZE)
    asphalt *= np.float32(rng.uniform(0.35, 0.55) / asphalt.mean())
    plan = sample_terrain_texture(rng, asphalt)
    plan[:, 320:640] = asphalt[:, 320:640]
    paint = _draw_lane_markings(seed)
    plan = alpha_blend(plan, np.full_like(plan, 0.88), paint)
    target = np.asarray(cv2.convertScaleAbs(_project_road_plan(plan), alpha=255), np.uint8)
    target[: int(ROAD_HORIZON * len(target))] = (190, 210, 235)
    sample_shade = sample_streaks if seed % 4 == 3 else sample_foliage
    shade = np.asarray(cv2.resize(sample_shade(rng, 256, 256), ROAD_PLAN_SIZE), np.float32)
    occlusion = _project_road_plan(shade)
    return _apply_shadow(target, occlusion), target, occlusion > 0.5, _project_road_plan(paint) > 0.5
