"""The metrics of a single image, by the native or the legacy protocol."""

from typing import Any, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from unshade.core.image_ops import dilate_mask
from unshade.core.types import BoolMask, UInt8Array
from unshade.evaluation.metrics import SSIM_WINDOW_SIZE, compute_cdd, compute_ssim_map, mse_to_psnr, to_lab
from unshade.evaluation.reports import ImageMetrics, RegionMetrics

LIT_MARGIN = 7
"""The distance from the mask, in pixels, beyond which a result should equal its input."""


def _compute_masked_mean(values: NDArray[Any], region: BoolMask) -> float:
    return float(np.mean(cv2.mean(values, region.view(np.uint8))[:3]))


def compute_reference_metrics(result: UInt8Array, target: UInt8Array, mask: BoolMask, *, legacy: bool) -> ImageMetrics:
    """Compare a result with its target.

    Args:
        result: (h, w, 3) RGB.
        target: The shadow-free image, of the same shape.
        mask: (h, w), true in shadow.
        legacy: Whether to follow the papers. A region's PSNR and SSIM are then those of the whole image with the other
            region zeroed, and `lab_rmse` is the mean absolute error summed over the channels.

    Returns:
        `psnr`, `ssim`, `mae` and `lab_rmse` over the whole image, and again under `shadow` and `lit`.
    """
    absolute_error = cv2.absdiff(result, target)
    squared_error = np.square(absolute_error, dtype=np.float32)
    lab_difference = to_lab(result) - to_lab(target)
    lab_error = np.abs(lab_difference) if legacy else np.square(lab_difference)
    ssim_map = compute_ssim_map(result, target)
    whole_image = np.ones_like(mask)
    border = SSIM_WINDOW_SIZE // 2
    has_valid_ssim = np.zeros_like(mask)
    has_valid_ssim[border:-border, border:-border] = True

    def score_region(region: BoolMask) -> RegionMetrics:
        if not region.any():
            return {}
        mse = _compute_masked_mean(squared_error, region)
        if legacy:
            mse *= float(region.mean())
            if region is whole_image:
                region_ssim_map = ssim_map
            else:
                region_ssim_map = compute_ssim_map(
                    *(np.where(region[..., None], image, 0) for image in (result, target))
                )
            ssim = _compute_masked_mean(region_ssim_map, has_valid_ssim)
            lab_rmse = 3 * _compute_masked_mean(lab_error, region)
        else:
            valid_region = region & has_valid_ssim
            ssim = _compute_masked_mean(ssim_map, valid_region if valid_region.any() else region)
            lab_rmse = _compute_masked_mean(lab_error, region) ** 0.5
        mae = _compute_masked_mean(absolute_error, region)
        return {"psnr": mse_to_psnr(mse), "ssim": ssim, "mae": mae, "lab_rmse": lab_rmse}

    return cast(ImageMetrics, {**score_region(whole_image), "shadow": score_region(mask), "lit": score_region(~mask)})


def compute_no_reference_metrics(
    result: UInt8Array, input_image: UInt8Array, mask: BoolMask | None, edge_bands: tuple[BoolMask, BoolMask]
) -> ImageMetrics:
    """Compute the metrics that need no target.

    Args:
        result: (h, w, 3) RGB.
        input_image: The image with the shadow, of the same shape.
        mask: (h, w), true in shadow; or None if the pair has only an annotation of the edges.
        edge_bands: The bands inside and outside the shadow's edge.

    Returns:
        Those of `cdd`, `shadow_gain` and `lit_psnr` whose regions are not empty.
    """
    metrics: ImageMetrics = {}
    if (cdd := compute_cdd(result, input_image, *edge_bands)) is not None:
        metrics["cdd"] = cdd
    if mask is None:
        return metrics
    if mask.any():
        input_brightness = _compute_masked_mean(input_image, mask)
        metrics["shadow_gain"] = (_compute_masked_mean(result, mask) + 1e-3) / (input_brightness + 1e-3)
    is_lit = ~dilate_mask(mask, 2 * LIT_MARGIN + 1)
    if is_lit.any():
        squared_error = cv2.norm(result, input_image, cv2.NORM_L2SQR, is_lit.view(np.uint8))
        metrics["lit_psnr"] = mse_to_psnr(squared_error / (3 * np.count_nonzero(is_lit)))
    return metrics
