"""Metrics that single-image PSNR misses: flicker, temporal lag, halos, faded print and aspect ratio."""

from collections.abc import Sequence
from statistics import fmean

import cv2
import numpy as np

from unshade.core.gain_field import GainField
from unshade.core.image_ops import LOG_OF_BYTE, dilate_mask, resize_bicubic, to_uint8
from unshade.core.pixel_formats import wrap_frame
from unshade.core.types import UInt8Array
from unshade.data.triplets import Triplet
from unshade.evaluation.metrics import compute_psnr
from unshade.evaluation.perception import count_feature_matches, measure_flow_error, measure_road_edges
from unshade.evaluation.scenes import CLIP_SIZE, NOISE_SIGMA, render_page, render_person_shadow
from unshade.runtime.ops.numpy_ops import NumpyOps
from unshade.runtime.pipeline.downsample import downsample_frame
from unshade.runtime.pipeline.upsample import apply_gain_field
from unshade.runtime.remover import Remover
from unshade.runtime.statistics import StageTimer

CLIP_FRAME_COUNT = 10
PAN_PIXELS_PER_FRAME = 3
HALO_FRAME_SIZE = (1920, 1080)
HALO_BAND_WIDTH = 17
"""The width in pixels of the band around a shadow's edge."""
PRINT_BAND_WIDTH = 25
ASPECT_RATIOS = {"portrait": 9 / 16, "square": 1.0, "wide": 16 / 9}


def measure_behaviour(remover: Remover, triplets: Sequence[Triplet]) -> dict[str, float]:
    """Measure a model on synthetic clips, synthetic shadows and crops that are made from some triplets.

    Args:
        remover: A model that needs no mask.
        triplets: At least one triplet with a target.

    Returns:
        Each metric by its key in the report: a mean over `triplets`, or a score on a fixed page or on fixed roads.
    """
    rows = [
        _measure_flicker(remover, triplet)
        | _measure_temporal_lag(remover, triplet, triplets[index - 1])
        | _measure_halo(remover, triplet)
        | _measure_crop_gains(remover, triplet)
        | count_feature_matches(remover, triplet)
        | measure_flow_error(remover, triplet)
        for index, triplet in enumerate(triplets)
    ]
    means = {name: fmean(row[name] for row in rows) for name in rows[0]}
    return means | {"print_contrast_percent": measure_print_contrast(remover)} | measure_road_edges(remover)


def measure_print_contrast(remover: Remover) -> float:
    """Measure the contrast that thin print keeps within 12 pixels of a hard shadow edge, at 1080p.

    Args:
        remover: A model that needs no mask.

    Returns:
        The result's Weber contrast between ink and paper, as a percentage of the shadow-free page's.
    """
    page = render_page(HALO_FRAME_SIZE)
    frame, mask = render_person_shadow(page, 0.4)
    band = dilate_mask(mask, PRINT_BAND_WIDTH) & dilate_mask(~mask, PRINT_BAND_WIDTH)
    is_ink = band & (page[..., 1] < 130)
    is_paper = band & (page[..., 1] > 215)

    def compute_contrast(image: UInt8Array) -> float:
        return float(1 - image[is_ink, 1].mean() / image[is_paper, 1].mean())

    return 100 * compute_contrast(remover.remove(frame)) / compute_contrast(page)


def _measure_flicker(remover: Remover, triplet: Triplet) -> dict[str, float]:
    """Return the mean change of a scene point's gain between frames, on a pan with sensor noise."""
    width, height = CLIP_SIZE
    pan_distance = CLIP_FRAME_COUNT * PAN_PIXELS_PER_FRAME
    scene = resize_bicubic(triplet.input, (width + pan_distance, height))
    rng = np.random.default_rng(0)
    stream = remover.stream()
    log_gains = []
    for left in range(0, pan_distance, PAN_PIXELS_PER_FRAME):
        frame = to_uint8(scene[:, left : left + width] + rng.normal(0, NOISE_SIGMA, (height, width, 3)))
        log_gain = (LOG_OF_BYTE[stream.process(frame)] - LOG_OF_BYTE[frame]).mean(2)
        log_gains.append(cv2.blur(log_gain[:, pan_distance - left : width - left], (3, 3)))
    return {"flicker_percent": 100 * float(np.abs(np.diff(log_gains[2:], axis=0)).mean())}


def _measure_temporal_lag(remover: Remover, triplet: Triplet, previous_triplet: Triplet) -> dict[str, float]:
    """Return the PSNR that the temporal filter loses, on the first frame after a cut and on a moving shadow."""
    target = resize_bicubic(triplet.target, CLIP_SIZE)
    stream = remover.stream()
    stream.process(resize_bicubic(previous_triplet.input, CLIP_SIZE))
    losses_db = []
    for frame_index in range(CLIP_FRAME_COUNT):
        frame, _ = render_person_shadow(target, 0.3 + 0.012 * frame_index)
        losses_db.append(compute_psnr(remover.remove(frame), target) - compute_psnr(stream.process(frame), target))
    return {"cut_loss_db": losses_db[0], "trail_loss_db": fmean(losses_db[1:])}


def _measure_halo(remover: Remover, triplet: Triplet) -> dict[str, float]:
    """Return the RMSE around a hard shadow edge, with guided and with bilinear upsampling of the gain field."""
    target = resize_bicubic(triplet.target, HALO_FRAME_SIZE)
    frame, mask = render_person_shadow(target, 0.4)
    info = remover.backend.info
    ops = NumpyOps(info, remover.backend.run, StageTimer())
    bilinear_result = frame.copy()
    planes = wrap_frame([bilinear_result], "rgb")
    model_input = downsample_frame(ops, planes, info.get_input_size(*HALO_FRAME_SIZE))
    hint = np.zeros_like(model_input[None, :1]) if info.takes_hint else None
    gain, matte = ops.run_batched(model_input[None], hint, 0)
    apply_gain_field(ops, GainField(model_input, gain[0], matte[0, 0]), planes, follow_edges=False)
    band = dilate_mask(mask, HALO_BAND_WIDTH) & dilate_mask(~mask, HALO_BAND_WIDTH)

    def compute_band_rmse(result: UInt8Array) -> float:
        return 255 * 10 ** (-compute_psnr(result[band], target[band]) / 20)

    return {
        "rim_rmse": compute_band_rmse(remover.remove(frame)),
        "bilinear_rim_rmse": compute_band_rmse(bilinear_result),
    }


def _measure_crop_gains(remover: Remover, triplet: Triplet) -> dict[str, float]:
    """Return the PSNR gain on the largest central crop of each aspect ratio."""
    height, width = triplet.input.shape[:2]
    gains_db = {}
    for name, ratio in ASPECT_RATIOS.items():
        left = max(0, round(width - height * ratio) // 2)
        top = max(0, round(height - width / ratio) // 2)
        crop = np.s_[top : height - top, left : width - left]
        input_image = triplet.input[crop]
        target = triplet.target[crop]
        gains_db[f"{name}_gain_db"] = compute_psnr(remover.remove(input_image), target) - compute_psnr(
            input_image, target
        )
    return gains_db
