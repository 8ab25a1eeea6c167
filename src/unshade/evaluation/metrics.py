"""Image quality metrics. They use no torch, so that `eval` runs on the core install."""

import math

import cv2
import numpy as np

from unshade.core.image_ops import dilate_mask
from unshade.core.types import BoolMask, FloatArray, UInt8Array

LEGACY_SIZE = (256, 256)
SSIM_WINDOW_SIZE = 7
SSIM_C1 = (0.01 * 255) ** 2
SSIM_C2 = (0.03 * 255) ** 2
_LEVELS = np.arange(256) / 255
SRGB_TO_LINEAR = np.where(_LEVELS > 0.04045, ((_LEVELS + 0.055) / 1.055) ** 2.4, _LEVELS / 12.92).astype(np.float32)
"""A lookup table, indexed by 8-bit level."""
LINEAR_TO_XYZ = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
) / np.array([[0.95047], [1], [1.08883]])
"""From linear sRGB to XYZ, relative to the D65 white point."""
CUBE_ROOTS_TO_LAB = np.array([[0.0, 116, 0, -16], [500, -500, 0, 0], [0, 200, -200, 0]])


def mse_to_psnr(mse: float) -> float:
    """Convert a mean squared error to a peak signal-to-noise ratio.

    Args:
        mse: The error, in squared 8-bit levels.

    Returns:
        The PSNR in dB, at most 100.
    """
    return 10 * math.log10(255**2 / max(mse, 255**2 * 1e-10))


def compute_psnr(result: UInt8Array, target: UInt8Array) -> float:
    """Compute the peak signal-to-noise ratio.

    Args:
        result: An 8-bit image.
        target: The reference, of the same shape.

    Returns:
        The PSNR in dB, which is 100 for equal images.
    """
    return mse_to_psnr(float(np.mean(np.square(result.astype(np.float32) - target), dtype=np.float64)))


def compute_ssim_map(result: UInt8Array, target: UInt8Array) -> FloatArray:
    """Compute the structural similarity in a uniform 7x7 window, as scikit-image does.

    Args:
        result: An (h, w, 3) image.
        target: The reference, of the same shape.

    Returns:
        The (h, w, 3) SSIM. The values within three pixels of the border are not valid.
    """

    def box_blur(values: FloatArray) -> FloatArray:
        return np.asarray(cv2.blur(values, (SSIM_WINDOW_SIZE, SSIM_WINDOW_SIZE)))

    x = result.astype(np.float32)
    y = target.astype(np.float32)
    mean_x = box_blur(x)
    mean_y = box_blur(y)
    bessel_factor = SSIM_WINDOW_SIZE**2 / (SSIM_WINDOW_SIZE**2 - 1)
    # Each denominator is its numerator plus a squared difference, since a² + b² = 2ab + (a - b)².
    twice_mean_product = 2 * mean_x * mean_y
    squared_mean_difference = np.square(mean_x - mean_y)
    difference_variance = (box_blur(np.square(x - y)) - squared_mean_difference) * bessel_factor
    luminance_term = twice_mean_product + SSIM_C1
    structure_term = (2 * box_blur(x * y) - twice_mean_product) * bessel_factor + SSIM_C2
    denominator = (luminance_term + squared_mean_difference) * (structure_term + difference_variance)
    return np.asarray(luminance_term * structure_term / denominator)


def to_lab(image: UInt8Array) -> FloatArray:
    """Convert sRGB to CIELAB. OpenCV's own conversion interpolates, with errors of some tenths of a unit.

    Args:
        image: (h, w, 3) sRGB.

    Returns:
        (h, w, 3) L*, a* and b*.
    """
    xyz = np.asarray(cv2.transform(cv2.LUT(image, SRGB_TO_LINEAR), LINEAR_TO_XYZ))
    cube_roots = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
    return np.asarray(cv2.transform(cube_roots, CUBE_ROOTS_TO_LAB))


def compute_edge_bands(mask: BoolMask) -> tuple[BoolMask, BoolMask]:
    """Find the pixels from 4 to 7 pixels away from a shadow's edge, which avoids the penumbra.

    Args:
        mask: (h, w), true in shadow.

    Returns:
        The band inside the shadow, and the band outside it.
    """
    inner_band = dilate_mask(~mask, 15) & ~dilate_mask(~mask, 7)
    outer_band = dilate_mask(mask, 15) & ~dilate_mask(mask, 7)
    return inner_band, outer_band


def compute_cdd(
    result: UInt8Array, input_image: UInt8Array, inner_band: BoolMask, outer_band: BoolMask
) -> float | None:
    """Compute the colour distribution difference (CDD) across a shadow's edge.

    Args:
        result: The (h, w, 3) image from which `inner_band` is sampled.
        input_image: The (h, w, 3) image from which `outer_band` is sampled.
        inner_band: (h, w), true just inside the edge.
        outer_band: (h, w), true just outside the edge.

    Returns:
        1000 times the mean squared difference of the bands' cumulative histograms; None if either band is empty.
    """
    if not (inner_band.any() and outer_band.any()):
        return None
    difference = _compute_cumulative_histograms(result, inner_band) - _compute_cumulative_histograms(
        input_image, outer_band
    )
    return 1000 * float(np.square(difference).mean())


def _compute_cumulative_histograms(image: UInt8Array, region: BoolMask) -> FloatArray:
    histograms = [cv2.calcHist([image], [channel], region.view(np.uint8), [256], [0, 256]) for channel in range(3)]
    return np.asarray(np.array([histogram.cumsum(dtype=float) for histogram in histograms]) / np.count_nonzero(region))
