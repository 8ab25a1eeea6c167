"""Load a pair's pixels: the input, the target, and a mask that is either read or derived."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from unshade.core.image_ops import LOG_OF_BYTE
from unshade.core.types import BoolMask, FloatArray, UInt8Array
from unshade.data.datasets import Pair
from unshade.errors import DatasetError
from unshade.media.image_io import read_rgb
from unshade.media.mask_io import read_mask

MIN_SHADOW_LOG_GAIN = 0.12
"""The smallest log gain, beyond the pair's difference in exposure, that counts as a shadow."""


def derive_mask(input_image: UInt8Array, target: UInt8Array) -> BoolMask:
    """Derive a shadow mask by Otsu's threshold on the ratio of two images.

    Args:
        input_image: (h, w, 3) RGB, with the shadow.
        target: (h, w, 3) RGB, without it.

    Returns:
        An (h, w) mask that is True where `target` is clearly brighter than `input_image`.
    """
    kernel_size = 2 * max(1, round(max(input_image.shape) / 320)) + 1
    log_gain = _compute_blurred_log_luma(target, kernel_size) - _compute_blurred_log_luma(input_image, kernel_size)
    log_gain -= np.clip(np.quantile(log_gain[::4, ::4], 0.15), -0.25, 0.25)
    # The two classes have less variance as a fraction of blocked light than as a log gain.
    occlusion = cv2.medianBlur((255 - 255 * np.exp(-np.maximum(log_gain, 0))).astype(np.uint8), kernel_size)
    threshold, _ = cv2.threshold(occlusion, 0, 1, cv2.THRESH_OTSU)
    return np.asarray(occlusion > np.clip(threshold, 255 * (1 - np.exp(-MIN_SHADOW_LOG_GAIN)), 110))


def _compute_blurred_log_luma(image: UInt8Array, kernel_size: int) -> FloatArray:
    luma = cv2.blur(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (kernel_size, kernel_size))
    return np.asarray(cv2.LUT(luma, LOG_OF_BYTE), np.float32)


def adjust_colours(input_image: UInt8Array, target: UInt8Array, mask: BoolMask) -> UInt8Array:
    """Apply ISTD+'s colour correction to a target.

    Args:
        input_image: (h, w, 3) RGB, with the shadow.
        target: (h, w, 3) RGB, without it.
        mask: (h, w), True in shadow.

    Returns:
        `target`, with the gain and offset for each channel that best fit the lit pixels of `input_image`.
    """
    if mask.all():
        return target
    lit_target = target[~mask].astype(np.float64)
    lit_input = input_image[~mask].astype(np.float64)
    centred = lit_target - lit_target.mean(0)
    gain = ((centred * lit_input).mean(0) + 1e-6) / (np.square(centred).mean(0) + 1e-6)  # A flat channel keeps gain 1.
    lookup_table = (np.arange(256)[:, None] - lit_target.mean(0)) * gain + lit_input.mean(0)
    return np.asarray(cv2.LUT(target, np.clip(lookup_table.round(), 0, 255).astype(np.uint8)[:, None]))


@dataclass(frozen=True)
class Triplet:
    """A pair's pixels.

    Attributes:
        input: (h, w, 3) RGB, with the shadow.
        target: (h, w, 3) RGB, without it.
        explicit_mask: The dataset's (h, w) mask. If it is None, `mask` is derived from the images.
    """

    input: UInt8Array
    target: UInt8Array
    explicit_mask: BoolMask | None = None

    @cached_property
    def mask(self) -> BoolMask:
        """The (h, w) mask, True in shadow."""
        return derive_mask(self.input, self.target) if self.explicit_mask is None else self.explicit_mask

    def adjust_target_colours(self) -> "Triplet":
        """Return a copy whose target has ISTD+'s colour correction."""
        return Triplet(self.input, adjust_colours(self.input, self.target, self.mask), self.mask)


def read_triplet(pair: Pair) -> Triplet:
    """Read a pair's files.

    Args:
        pair: The paths.

    Returns:
        The pixels, with the target's colours adjusted if `pair.adjust_colours` is set.

    Raises:
        DatasetError: If the files differ in size.
        MediaError: If a file cannot be read.
    """
    triplet = Triplet(read_rgb(pair.input), read_rgb(pair.target), read_mask(pair.mask) if pair.mask else None)
    height, width = triplet.input.shape[:2]
    for path, pixels in ((pair.target, triplet.target), (pair.mask, triplet.explicit_mask)):
        if pixels is not None and pixels.shape[:2] != (height, width):
            raise DatasetError(
                f"{pair.input}: is {width}x{height}, but {path} is {pixels.shape[1]}x{pixels.shape[0]}; "
                "they must be the same shape"
            )
    return triplet.adjust_target_colours() if pair.adjust_colours else triplet


def check_pairs(pairs: Sequence[Pair]) -> None:
    """Read every file, so that errors are reported before a long job starts.

    Args:
        pairs: The pairs to read. Their pixels are discarded.

    Raises:
        DatasetError: If a pair's files differ in size.
        MediaError: If a file cannot be read.
    """
    with ThreadPoolExecutor() as executor:
        for _ in executor.map(lambda pair: read_triplet(pair).input.shape, pairs):
            pass
