"""The paper's metrics: Retinex-LoG for a candidate, and section 4's statistics for a triplet."""

import cv2
import numpy as np

from unshade.construction.interfaces import DetailChange
from unshade.core.gain_field import BLACK_OFFSET
from unshade.core.image_ops import dilate_mask, gaussian_blur
from unshade.core.types import BoolMask, FloatArray, Size, UInt8Array

ILLUMINATION_SIGMA = 15.0
LAPLACIAN_SIGMA = 1.2
EDGE_BAND_WIDTH = 11
HISTOGRAM_BINS = 8


def compute_log_luminance(image: UInt8Array) -> FloatArray:
    """Compute the logarithm of an image's luma.

    Args:
        image: (h, w, 3) RGB.

    Returns:
        (h, w) values of log(luma + `BLACK_OFFSET`), for luma from 0 to 1.
    """
    return np.log(cv2.cvtColor(image.astype(np.float32), cv2.COLOR_RGB2GRAY) / 255 + BLACK_OFFSET)


def fit_size(shape: tuple[int, ...], max_length: int) -> Size:
    """Limit an image's size, at the same aspect ratio.

    Args:
        shape: The array's shape, which starts with (height, width).
        max_length: The limit on the width and the height. A smaller image is not upsampled.

    Returns:
        (width, height).
    """
    height, width = shape[:2]
    scale = min(1.0, max_length / max(height, width))
    return max(1, round(width * scale)), max(1, round(height * scale))


def compute_signed_distance(mask: BoolMask) -> FloatArray:
    """Compute each pixel's distance from the edge of a mask.

    Args:
        mask: (h, w), true in shadow.

    Returns:
        (h, w) distances in pixels: positive in the shadow, and negative outside it.
    """
    inside_distance = cv2.distanceTransform(mask.astype(np.uint8), cv2.DIST_L2, 5)
    outside_distance = cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, 5)
    return np.where(mask, inside_distance - 0.5, 0.5 - outside_distance)


def _compute_retinex_log(image: UInt8Array) -> FloatArray:
    """Return equation 1: the absolute Laplacian of Gaussian of the log luma, less its smooth illumination."""
    log_luma = compute_log_luminance(image)
    reflectance = log_luma - gaussian_blur(log_luma, ILLUMINATION_SIGMA)
    return np.asarray(np.abs(cv2.Laplacian(gaussian_blur(reflectance, LAPLACIAN_SIGMA), cv2.CV_32F)))


def measure_detail_change(input_image: UInt8Array, candidate: UInt8Array, mask: BoolMask) -> DetailChange:
    """Compute equation 2, the Retinex-LoG discrepancy, away from the shadow's edge.

    Args:
        input_image: The (h, w, 3) RGB image with the shadow.
        candidate: The proposed target, of the same shape.
        mask: (h, w), true in shadow.

    Returns:
        The discrepancy, with its lost and added parts.
    """
    is_valid = ~(dilate_mask(mask, EDGE_BAND_WIDTH) & dilate_mask(~mask, EDGE_BAND_WIDTH))
    selection = is_valid if is_valid.any() else ...
    input_response = _compute_retinex_log(input_image)[selection]
    candidate_response = _compute_retinex_log(candidate)[selection]
    scale = max(float(np.percentile(input_response, 95)), 1e-3)
    change = np.minimum(candidate_response / scale, 1) - np.minimum(input_response / scale, 1)
    lost = float(np.maximum(-change, 0).mean())
    added = float(np.maximum(change, 0).mean())
    return DetailChange(lost + added, lost, added)


def _compute_colour_histogram(image: UInt8Array, region: BoolMask) -> FloatArray:
    counts = cv2.calcHist([image], [0, 1, 2], region.astype(np.uint8), [HISTOGRAM_BINS] * 3, [0, 256] * 3)
    return np.asarray(counts / region.sum())


def compute_triplet_statistics(input_image: UInt8Array, target: UInt8Array, mask: BoolMask) -> dict[str, float]:
    """Compute the statistics of section 4.

    Args:
        input_image: The (h, w, 3) RGB image with the shadow.
        target: The shadow-free image, of the same shape.
        mask: (h, w), true in shadow. It must have both shadow and lit pixels.

    Returns:
        The shadow's coverage and centre, as fractions of the image; its chi-squared contrast; the median and the
        median absolute deviation of its log gain; and the RMSE of the lit pixels, in 8-bit levels.
    """
    shadow_histogram = _compute_colour_histogram(input_image, mask)
    lit_histogram = _compute_colour_histogram(input_image, ~mask)
    chi_squared_terms = np.square(shadow_histogram - lit_histogram) / (shadow_histogram + lit_histogram + 1e-12)
    log_gain = (compute_log_luminance(target) - compute_log_luminance(input_image))[mask]
    rows, columns = np.nonzero(mask)
    return {
        "coverage": float(mask.mean()),
        "centre_x": float(columns.mean() + 0.5) / mask.shape[1],
        "centre_y": float(rows.mean() + 0.5) / mask.shape[0],
        "contrast": float(chi_squared_terms.sum() / 2),
        "correction": float(np.median(log_gain)),
        "correction_mad": float(np.median(np.abs(log_gain - np.median(log_gain)))),
        "lit_rmse": float(np.sqrt(np.square(cv2.absdiff(target, input_image)[~mask], dtype=np.float64).mean())),
    }
