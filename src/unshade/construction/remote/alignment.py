"""Fit an image of any shape to the edit service's size limits, and align the reply with the original."""

import math

import cv2
import numpy as np

from unshade.construction.metrics import compute_log_luminance, fit_size
from unshade.core.image_ops import dilate_mask, gaussian_blur, resize_bicubic
from unshade.core.types import BoolMask, FloatArray, UInt8Array

# The service's limits on an image's size.
LENGTH_MULTIPLE = 16
MAX_LENGTH = 3840
MAX_ASPECT_RATIO = 3
MIN_PIXELS = 655_360
MAX_PIXELS = 8_294_400

MIN_DISPLACEMENT_PIXELS = 0.3
MAX_DISPLACEMENT_FRACTION = 0.06
"""An estimated displacement above this fraction of the image's longer dimension is treated as a failed estimate."""
MIN_CORRELATION = 0.5
PYRAMID_LENGTHS = (160, 640)
ECC_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 40, 1e-5)


class Canvas:
    """A size that the service accepts. The scaled image is at the top left, and its reflection pads the rest.

    Args:
        width: The original image's width.
        height: The original image's height.

    Attributes:
        size: The canvas's (width, height).
    """

    def __init__(self, width: int, height: int) -> None:
        padded_width = max(width, height / MAX_ASPECT_RATIO)
        padded_height = max(height, width / MAX_ASPECT_RATIO)
        area = padded_width * padded_height
        scale = min(
            max(1, math.sqrt(MIN_PIXELS / area)),
            MAX_LENGTH / max(padded_width, padded_height),
            math.sqrt(0.97 * MAX_PIXELS / area),  # The margin allows for rounding up.
        )
        column_count = math.ceil(padded_width * scale / LENGTH_MULTIPLE - 1e-9)
        row_count = math.ceil(padded_height * scale / LENGTH_MULTIPLE - 1e-9)
        min_count = math.ceil(max(column_count, row_count) / MAX_ASPECT_RATIO)
        self.size = (LENGTH_MULTIPLE * max(column_count, min_count), LENGTH_MULTIPLE * max(row_count, min_count))
        self._original_size = (width, height)
        self._content_width = min(self.size[0], max(1, round(width * scale)))
        self._content_height = min(self.size[1], max(1, round(height * scale)))

    def embed_image(self, image: UInt8Array) -> UInt8Array:
        """Scale and pad an image to the canvas.

        Args:
            image: An RGB image or an 8-bit mask.

        Returns:
            An image of the canvas's `size`.
        """
        content = resize_bicubic(image, (self._content_width, self._content_height))
        right_padding = self.size[0] - self._content_width
        bottom_padding = self.size[1] - self._content_height
        return np.asarray(cv2.copyMakeBorder(content, 0, bottom_padding, 0, right_padding, cv2.BORDER_REFLECT))

    def extract_image(self, reply_image: UInt8Array) -> UInt8Array:
        """Invert `embed_image`.

        Args:
            reply_image: The edited canvas, at any size.

        Returns:
            The image without the padding, at its original size.
        """
        content = resize_bicubic(reply_image, self.size)[: self._content_height, : self._content_width]
        return resize_bicubic(content, self._original_size)


def estimate_affine(original: UInt8Array, edited: UInt8Array, ignored: BoolMask | None = None) -> FloatArray:
    """Estimate how an editor has shifted or stretched an image.

    Args:
        original: The (h, w, 3) RGB image that was sent.
        edited: The result, of the same shape.
        ignored: (h, w), true where the content was meant to change.

    Returns:
        The (2, 3) matrix from coordinates in `original` to those in `edited`. It is the identity if the displacement
        is negligible or the estimate is unreliable.
    """
    height, width = original.shape[:2]
    max_displacement = MAX_DISPLACEMENT_FRACTION * max(height, width)
    identity = np.eye(2, 3, dtype=np.float32)
    original_detail = _extract_detail(original)
    edited_detail = _extract_detail(edited)
    weights = np.ones((height, width), np.uint8) if ignored is None else (~dilate_mask(ignored, 15)).astype(np.uint8)

    shift, _ = cv2.phaseCorrelate(original_detail * weights, edited_detail * weights)
    matrix: FloatArray = np.eye(2, 3)
    if max(map(abs, shift)) < max_displacement:
        matrix[:, 2] = shift
    for max_length in PYRAMID_LENGTHS:
        size = fit_size(original.shape, max_length)
        template = cv2.resize(original_detail, size, interpolation=cv2.INTER_AREA)
        moving_image = cv2.resize(edited_detail, size, interpolation=cv2.INTER_AREA)
        level_mask = cv2.resize(weights, size, interpolation=cv2.INTER_AREA)
        scale_x = size[0] / width
        scale_y = size[1] / height
        to_level = np.array([[scale_x, 0, (scale_x - 1) / 2], [0, scale_y, (scale_y - 1) / 2], [0, 0, 1]])
        from_level = np.linalg.inv(to_level)
        initial_matrix = (to_level @ np.vstack([matrix, (0, 0, 1)]) @ from_level)[:2].astype(np.float32)
        try:
            correlation, level_matrix = cv2.findTransformECC(
                template, moving_image, initial_matrix, cv2.MOTION_AFFINE, ECC_CRITERIA, level_mask, 3
            )
        except cv2.error:  # It does not converge on an image with no texture.
            return identity
        matrix = (from_level @ np.vstack([level_matrix, (0, 0, 1)]) @ to_level)[:2].astype(np.float32)

    corners = [[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]]
    displacement = np.abs((matrix - identity) @ corners).max()
    if correlation > MIN_CORRELATION and MIN_DISPLACEMENT_PIXELS < displacement < max_displacement:
        return matrix
    return identity


def _extract_detail(image: UInt8Array) -> FloatArray:
    log_luma = compute_log_luminance(image)
    return np.asarray(log_luma - gaussian_blur(log_luma, max(log_luma.shape) / 40))


def warp_affine(image: UInt8Array, matrix: FloatArray, *, inverse: bool = False) -> UInt8Array:
    """Apply an affine transform, with bicubic interpolation and replicated borders.

    Args:
        image: An RGB image or an 8-bit mask.
        matrix: The result of `estimate_affine`.
        inverse: Whether to map from the edited image's coordinates back to the original's.

    Returns:
        An image of the same shape.
    """
    flags = cv2.INTER_CUBIC | (cv2.WARP_INVERSE_MAP if inverse else 0)
    return np.asarray(cv2.warpAffine(image, matrix, image.shape[1::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE))
