"""Post-processing of the selected candidate: undo its colour shifts, and restore the input's lit pixels."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from unshade.construction.metrics import compute_signed_distance
from unshade.construction.records import RegionalCorrection
from unshade.core.frame import get_yuv_encoding
from unshade.core.image_ops import gaussian_blur, to_uint8
from unshade.core.types import BoolMask, FloatArray, UInt8Array

YCBCR = get_yuv_encoding("bt601", full_range=True)
MIN_RELIABLE_PIXELS = 64
MIN_RELIABLE_FRACTION = 0.05
"""The fraction of a region's pixels that must be reliable for it to get its own offset."""
MAD_TO_STANDARD_DEVIATION = 1.4826


def compute_margin(mask: BoolMask) -> float:
    """Estimate how far the penumbra may extend outside a mask.

    Args:
        mask: The shadow mask. Only its shape is used.

    Returns:
        The distance in pixels.
    """
    return max(3.0, 0.012 * max(mask.shape))


def _estimate_offset(differences: FloatArray) -> FloatArray:
    """Return the per-channel median of (n, 3) `differences`, without outliers beyond three standard deviations."""
    deviations = np.abs(differences - np.median(differences, 0))
    is_inlier = (deviations <= 3 * MAD_TO_STANDARD_DEVIATION * np.median(deviations, 0) + 1 / 255).all(1)
    return np.asarray(np.median(differences[is_inlier] if is_inlier.any() else differences, 0))


def correct_regions(
    input_image: UInt8Array, candidate: UInt8Array, mask: BoolMask, regions: NDArray[Any]
) -> tuple[UInt8Array, RegionalCorrection]:
    """Shift each region of `candidate` by a constant in YCbCr, so that its reliable pixels match `input_image`.

    A pixel is reliable if it is outside the penumbra and is not clipped. A region takes the global offset if it has
    too few of them, or if its own offset fits no better.

    Args:
        input_image: The (h, w, 3) RGB image with the shadow.
        candidate: The proposed target, of the same shape.
        mask: (h, w), true in shadow.
        regions: (h, w) integer labels from 0.

    Returns:
        The corrected image, and a record of the correction.
    """
    is_unclipped = np.maximum(input_image, candidate).max(2) < 255
    is_reliable = (compute_signed_distance(mask) < -compute_margin(mask)) & is_unclipped
    if is_reliable.sum() < MIN_RELIABLE_PIXELS:
        return candidate, {"global_offset": None, "local_regions": 0}
    difference_map: FloatArray = np.asarray(
        cv2.transform(input_image.astype(np.float32) - candidate, YCBCR.from_rgb / 255)
    )
    differences = difference_map[is_reliable]
    blurred_differences = gaussian_blur(difference_map, 2.0)[is_reliable]
    labels = regions[is_reliable]
    region_areas = np.bincount(regions.ravel())

    global_offset = _estimate_offset(differences[:: 1 + len(differences) // 50_000])
    offsets = np.tile(global_offset, (len(region_areas), 1))
    local_region_count = 0
    for label, pixel_count in enumerate(np.bincount(labels)):
        if pixel_count >= max(MIN_RELIABLE_PIXELS, MIN_RELIABLE_FRACTION * region_areas[label]):
            indices = np.flatnonzero(labels == label)[:: 1 + pixel_count // 10_000]
            local_offset = _estimate_offset(differences[indices])
            local_error = np.abs(blurred_differences[indices] - local_offset).mean()
            global_error = np.abs(blurred_differences[indices] - global_offset).mean()
            if local_error < global_error:
                offsets[label] = local_offset
                local_region_count += 1
    rgb_shift = gaussian_blur((offsets @ YCBCR.to_rgb.T * 255).astype(np.float32)[regions], 1.0)
    record = RegionalCorrection(global_offset=global_offset.round(2).tolist(), local_regions=local_region_count)
    return to_uint8(candidate + rgb_shift), record


def restore_lit_pixels(input_image: UInt8Array, target: UInt8Array, mask: BoolMask) -> UInt8Array:
    """Blend from `target` near the shadow to `input_image` away from it.

    Args:
        input_image: The (h, w, 3) image with the shadow.
        target: The shadow-free image, of the same shape.
        mask: (h, w), true in shadow.

    Returns:
        An image that equals `target` within one `compute_margin` of `mask`, and `input_image` from two margins away.
    """
    target_weight = np.clip(2 + compute_signed_distance(mask) / compute_margin(mask), 0, 1)[..., None]
    return to_uint8(input_image + target_weight * (target.astype(np.float32) - input_image))
