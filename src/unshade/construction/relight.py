"""Mask-guided relighting: estimate a shadow's gain from the step in log colour across its edge."""

import numpy as np

from unshade.construction.metrics import compute_signed_distance
from unshade.core.gain_field import BLACK_OFFSET
from unshade.core.image_ops import LOG_OF_BYTE, gaussian_blur, to_uint8
from unshade.core.types import BoolMask, FloatArray, UInt8Array

REFERENCE_LENGTH = 480
"""Distances here are in pixels of an image whose longer dimension is this. `scale` converts them for larger ones."""
STEP_TOLERANCE = 0.3
"""A step that differs from the median by much more than this, in log gain, is a change of material."""
MAX_HIGHLIGHT_LOG_GAIN = 0.6
"""How much brighter than its surroundings a relit patch may become."""
DEEP_SHADOW_LOG_GAIN = 1.1
"""Above this gain, a shadow's own chroma is progressively replaced by that of its surroundings."""


def cancel_edge_step(input_image: UInt8Array, estimate: UInt8Array, mask: BoolMask, gain_scale: float) -> UInt8Array:
    """Cancel the colour step that remains across the edge of a shadow.

    Args:
        input_image: The (h, w, 3) RGB image with the shadow.
        estimate: The image to correct: a model's prediction, or `input_image` itself.
        mask: (h, w), true in shadow.
        gain_scale: The distance over which the gain may vary, as a fraction of the image's longer dimension.

    Returns:
        The relit image, or `estimate` if the shadow is nowhere darker than its surroundings.
    """
    scale = max(1.0, max(mask.shape) / REFERENCE_LENGTH)
    distance = compute_signed_distance(mask)
    # Sample outside the penumbra. The ramp still gives some weight to the centre of a thin shadow.
    sample_weights = np.where(np.abs(distance) < 10 * scale, np.minimum(np.abs(distance) / (5 * scale), 1) ** 3, 0)
    lit_weights = np.where(mask, 0, sample_weights)
    shadow_weights = np.where(mask, sample_weights, 0)

    def measure_step(log_image: FloatArray) -> FloatArray:
        lit_mean = _compute_local_mean(log_image, lit_weights, 5 * scale)
        return lit_mean - _compute_local_mean(log_image, shadow_weights, 5 * scale)

    log_input = LOG_OF_BYTE[input_image]
    log_estimate = LOG_OF_BYTE[estimate]
    input_step = measure_step(log_input)
    residual_step = input_step if estimate is input_image else measure_step(log_estimate)
    brightness_step = input_step.mean(2)
    # Where the outside is no brighter, the edge borders the occluder, and gives no information about the light.
    is_edge = (np.abs(distance) < 2 * scale) & (brightness_step > 0.05)
    if not is_edge.any():
        return estimate

    step_deviation = (brightness_step - np.median(brightness_step[is_edge])) / STEP_TOLERANCE
    confidence = np.where(is_edge, np.exp(-np.square(step_deviation)), 0)
    mean_step = np.average(residual_step[is_edge], 0, confidence[is_edge] + 1e-6).astype(np.float32)
    log_gain = _compute_local_mean(
        residual_step,
        confidence,
        gain_scale * max(mask.shape),
        prior=mean_step,
        prior_weight=0.1 * float(confidence.mean()) + 1e-6,
    )
    occlusion = refine_occlusion(log_input.mean(2), mask.astype(np.float32), scale)[..., None]
    log_surroundings = _compute_local_mean(
        log_estimate,
        lit_weights * gaussian_blur(confidence, 5 * scale),
        30 * scale,
        prior=log_estimate + log_gain,
        prior_weight=1e-5,
    )
    log_relit = log_estimate + occlusion * log_gain

    # An inaccurate mask includes lit pixels, which the gain would overexpose.
    excess = gaussian_blur(log_relit.mean(2), 2 * scale) - log_surroundings.mean(2) - MAX_HIGHLIGHT_LOG_GAIN
    log_relit -= occlusion * np.clip(excess, 0, np.maximum(log_gain.mean(2), 0))[..., None]
    # The chroma of a nearly black shadow is only noise.
    chroma_weight = np.clip((log_relit - log_input).mean(2, keepdims=True) - DEEP_SHADOW_LOG_GAIN, 0, 0.85)
    log_relit += chroma_weight * (_extract_chroma(log_surroundings) - _extract_chroma(log_relit))
    return to_uint8(255 * (np.exp(_suppress_halo(log_relit, distance, confidence, scale)) - BLACK_OFFSET))


def refine_occlusion(brightness: FloatArray, occlusion: FloatArray, scale: float) -> FloatArray:
    """Align the edges of an occlusion map with those of the image, by a guided filter.

    Args:
        brightness: The (h, w) guide, in log luminance.
        occlusion: (h, w), from 0 where lit to 1 in shadow.
        scale: The factor on the filter's sigmas.

    Returns:
        The refined (h, w) map, from 0 to 1.
    """
    mean_brightness = gaussian_blur(brightness, 3 * scale)
    mean_occlusion = gaussian_blur(occlusion, 3 * scale)
    variance = gaussian_blur(brightness * brightness, 3 * scale) - mean_brightness * mean_brightness
    covariance = gaussian_blur(brightness * occlusion, 3 * scale) - mean_brightness * mean_occlusion
    slope = np.minimum(covariance / (variance + 0.003), 0)
    intercept = mean_occlusion - slope * mean_brightness
    guide = gaussian_blur(brightness, 0.5 * scale)
    return np.asarray(np.clip(gaussian_blur(slope, 2 * scale) * guide + gaussian_blur(intercept, 2 * scale), 0, 1))


def _compute_local_mean(
    values: FloatArray,
    weights: FloatArray,
    sigma: float,
    *,
    prior: FloatArray | float = 0.0,
    prior_weight: float = 1e-6,
) -> FloatArray:
    """Return the weighted Gaussian mean of (h, w, 3) `values`, which tends to `prior` where `weights` are small."""
    sums = gaussian_blur(np.dstack([values * weights[..., None], weights]), sigma)
    return np.asarray((sums[..., :3] + prior_weight * prior) / (sums[..., 3:] + prior_weight), np.float32)


def _extract_chroma(log_image: FloatArray) -> FloatArray:
    return np.asarray(log_image - log_image.mean(2, keepdims=True))


def _suppress_halo(log_image: FloatArray, distance: FloatArray, confidence: FloatArray, scale: float) -> FloatArray:
    """Replace the penumbra's low frequencies with those of the pixels around it, and keep its texture."""
    penumbra = np.clip(2 - np.abs(distance) / (2.5 * scale), 0, 1)
    edge_density = gaussian_blur((np.abs(distance) < 2 * scale).astype(np.float32), 3 * scale)
    mean_confidence = np.clip(gaussian_blur(confidence, 3 * scale) / (edge_density + 1e-6), 0, 1)
    low_pass = gaussian_blur(log_image, 1.2 * scale)
    interpolated = _compute_local_mean(log_image, 1 - penumbra, 3.5 * scale, prior=low_pass, prior_weight=1e-3)
    return np.asarray(log_image + (penumbra * mean_confidence)[..., None] * (interpolated - low_pass))
