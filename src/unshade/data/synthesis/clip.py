"""A synthetic video that needs no data: shadows that move over paving, seen by a panning camera."""

import cv2
import numpy as np
from numpy.random import Generator

from unshade.core.types import FloatArray, UInt8Array
from unshade.data.synthesis.shading import render_shadow
from unshade.data.synthesis.silhouettes import draw_person, draw_tree, project_silhouette, sample_smooth_noise

FRAME_RATE = 30
"""Frames per second."""
PERIOD_FRAMES = 150
"""The number of frames after which the motion repeats."""
SKYLIGHT = np.array([0.15, 0.19, 0.28], np.float32)
"""The fraction of each channel's linear light that remains in full shadow."""


def _draw_paving(rng: Generator, width: int, height: int) -> FloatArray:
    """Return an image of stone slabs, with joints and grain."""
    slab_height = max(4, height // 5)
    rows, columns = np.mgrid[:height, :width]
    columns = columns + rows // slab_height % 2 * slab_height
    colours = rng.normal(1, 0.035, (height // slab_height + 1, width // slab_height + 3, 1)) * (0.7, 0.63, 0.55)
    slabs = colours.astype(np.float32)[rows // slab_height, columns // (2 * slab_height)]
    joints = np.minimum(rows % slab_height, columns % (2 * slab_height)) < max(1, slab_height // 30)
    grain = sum(sample_smooth_noise(rng, width, height, max(2, width // scale)) for scale in (3, 9, 40)) * 0.025
    paving = slabs * (1 + grain - 0.35 * cv2.blur(joints.astype(np.float32), (3, 3)))[..., None]
    return np.asarray(np.clip(paving, 0, 1), np.float32)


class SyntheticClip:
    """Renders the shadows of a walking person and of a tree.

    Args:
        width: The frame width, in pixels.
        height: The frame height, in pixels.
        seed: Determines the paving and the silhouettes.
    """

    def __init__(self, width: int, height: int, seed: int = 0) -> None:
        self.width = width
        self.height = height
        self.seed = seed
        rng = np.random.default_rng(seed)
        self._background = _draw_paving(rng, width + width // 8, height)
        self._tree = draw_tree(rng)

    def render_frame(self, index: int, *, shadows: bool = True) -> UInt8Array:
        """Render a frame.

        Args:
            index: The frame's index.
            shadows: If False, render the shadow-free target.

        Returns:
            (height, width, 3) uint8 RGB.
        """
        phase = 2 * np.pi * index / PERIOD_FRAMES
        pan_offset = round((1 + np.sin(phase)) / 2 * (self.width // 8))
        frame = self._background[:, pan_offset : pan_offset + self.width]
        if shadows:
            frame = render_shadow(frame, self._render_occlusion(phase, pan_offset), SKYLIGHT)
        return np.asarray(cv2.convertScaleAbs(frame, alpha=255), np.uint8)

    def _render_occlusion(self, phase: float, pan_offset: int) -> FloatArray:
        width = 640
        height = max(1, width * self.height // self.width)
        person = draw_person(np.random.default_rng(self.seed), stride=0.1 + 0.07 * np.sin(5 * phase))
        person_base = (width * (0.35 - 0.2 * np.cos(phase)), height * 1.05)
        person_shadow = project_silhouette(person, person_base, height * 0.95, (width, height), (0.25, 0.95))
        tree_base = (width * (1.08 - pan_offset / self.width), height * 1.1)
        tree_tip_offset = (-0.3 + 0.02 * np.sin(3 * phase), 1)
        tree_shadow = project_silhouette(self._tree, tree_base, height, (width, height), tree_tip_offset)
        occlusion = np.maximum(cv2.GaussianBlur(person_shadow, (0, 0), 1.5), cv2.GaussianBlur(tree_shadow, (0, 0), 3))
        return np.asarray(cv2.resize(occlusion, (self.width, self.height)), np.float32)
