"""Guided upsampling: apply a gain field to a full-size frame, in the frame's colour encoding.

Each sample changes by `slope * sample + offset`. Both maps are computed at the gain field's size and then upsampled, so
the full-size work is one multiply-add in any encoding. The terms that depend on other planes are part of the offset.
`unshade.models.gain_field.apply_gain` is the equivalent for training, in RGB and with no edge guidance.
"""

import numpy as np

from unshade.core.frame import Frame
from unshade.core.gain_field import BLACK_OFFSET, GainField
from unshade.core.types import Array
from unshade.runtime.ops.base import ONE, AffineMaps, ArrayOps

EDGE_VARIANCE = np.float32(2e-3)
"""The local variance of brightness, in 0..1, above which an edge is hard and the image guides the upsampling."""
TEXTURE_WEIGHT = np.float32(4)
"""How strongly the corrected image's texture reduces the damping. Texture hides a halo, and damping would blur it."""
NOISE_SUPPRESSION = np.float32(0.1)
"""Fine detail in deep shadow is mostly noise. With this value, gains of 2 and 8 amplify it only 1.8 and 4.7 times."""
MIN_RESTORED_DAMPING = np.float32(0.02)
"""Below this damping, no detail is restored, so that most of the frame needs no median. From twice this, all is."""
_BLACK_OFFSET = np.float32(BLACK_OFFSET)
_EPSILON = np.float32(1e-6)


def _compute_products(brightness: Array, factor: Array) -> tuple[Array, ...]:
    change = (brightness + _BLACK_OFFSET) * (factor - ONE)
    return change, brightness * brightness, brightness * change, change * change


def _compute_edge_damping(
    factor: Array,
    mean_factor: Array,
    mean_brightness: Array,
    mean_change: Array,
    mean_square: Array,
    mean_product: Array,
    mean_square_change: Array,
) -> tuple[Array, Array]:
    """Return the fractions of the plain slope that a step keeps, and that finer detail gets in addition.

    Along a shadow's edge the frame is sharper than the gain field, so an undamped gain leaves a bright line beside a
    dark one. As in a guided filter, a local regression of the change on the brightness estimates how much of the
    image's variance is due to the edge. The damping is zero where the gain is uniform.
    """
    variance = (mean_square - mean_brightness * mean_brightness).clip(0, 1)
    covariance = mean_product - mean_brightness * mean_change
    output_variance = variance + covariance + covariance + mean_square_change - mean_change * mean_change
    texture_penalty = TEXTURE_WEIGHT * output_variance.clip(0, 9)
    denominator = (variance + EDGE_VARIANCE * EDGE_VARIANCE / (variance + _EPSILON) + texture_penalty) * mean_factor
    damping = (((mean_factor - ONE) * variance - covariance) / denominator).clip(0, 1)
    noise_weight = ONE / (ONE + NOISE_SUPPRESSION * (factor - ONE))
    restored = damping * (damping / MIN_RESTORED_DAMPING - ONE).clip(0, 1)
    return (ONE - damping) * noise_weight, restored * noise_weight


def _compute_coefficients(
    red: Array,
    green: Array,
    blue: Array,
    red_factor: Array,
    green_factor: Array,
    blue_factor: Array,
    step_fraction: Array,
    detail_fraction: Array,
    red_weight: Array,
    green_weight: Array,
    blue_weight: Array,
    red_response: Array,
    green_response: Array,
    blue_response: Array,
    black: Array,
    has_detail: Array,
) -> tuple[Array, Array, Array]:
    """Return one plane's `AffineMaps`. Factors of 1 give exactly 0 for each."""
    red_excess = red_factor - ONE
    green_excess = green_factor - ONE
    blue_excess = blue_factor - ONE
    plain_slope = ONE + red_response * red_excess + green_response * green_excess + blue_response * blue_excess
    slope = plain_slope * step_fraction - ONE
    sample = red_weight * red + green_weight * green + blue_weight * blue + black
    change = (
        red_weight * ((red + _BLACK_OFFSET) * red_excess)
        + green_weight * ((green + _BLACK_OFFSET) * green_excess)
        + blue_weight * ((blue + _BLACK_OFFSET) * blue_excess)
    )
    return slope, change - slope * sample, (plain_slope * detail_fraction * has_detail).clip(0, 1000)


def apply_gain_field(ops: ArrayOps, gain_field: GainField, frame: Frame, *, follow_edges: bool = True) -> list[Array]:
    """Correct a frame with a gain field of any size.

    Args:
        ops: The implementation for the frame's arrays.
        gain_field: The correction.
        frame: The full-size frame.
        follow_edges: Whether to suppress halos along shadow edges, and noise in deep shadow.

    Returns:
        The corrected samples of each of `frame.buffers`, which may be the frame's own, modified in place.
    """
    image = [gain_field.image[index] for index in range(3)]
    all_factors = ops.exp(gain_field.gain)
    factors = [all_factors[index] for index in range(3)]
    if follow_edges:
        moments = (factors[1], image[1], *ops.map_pixels(_compute_products, (image[1], factors[1])))
        fractions = ops.map_pixels(_compute_edge_damping, (factors[1], *(ops.box_blur(part, 3) for part in moments)))
    else:
        zeros = 0 * image[0]
        fractions = (zeros + 1, zeros)
    # Subsampled chroma has no fine detail.
    has_detail = np.array([[plane.shape == frame.planes[0].shape] for plane in frame.planes], np.float32)
    encoder = frame.encoding.encoder
    parameters = ops.concatenate([encoder[:, :-1], ops.create_constant(has_detail)], 1)
    maps = AffineMaps(*ops.map_pixels(_compute_coefficients, (*image, *factors, *fractions), parameters))
    return ops.apply_affine(frame, maps, encoder[:, encoder.shape[1] - 1])
