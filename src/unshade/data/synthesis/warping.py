"""A cubic affine warp with a reflected or wrapped border."""

import cv2
import numpy as np

from unshade.core.types import Array

KERNEL_MARGIN = 3
"""Source pixels that the cubic kernel may read beyond a sample position."""


def warp_cubic(image: Array, transform: Array, size: tuple[int, int], border_mode: int) -> Array:
    """Warp an image with cubic interpolation.

    With `INTER_CUBIC`, OpenCV 5's `BORDER_REFLECT` and `BORDER_WRAP` produce streaks for samples more than one image
    size outside the source. The source is therefore padded explicitly. Other modes and interpolations are correct.

    Args:
        image: The (h, w) or (h, w, channels) source.
        transform: The (2, 3) affine matrix from source to output coordinates.
        size: The output's (width, height).
        border_mode: An OpenCV border constant.

    Returns:
        The warped image, with the dtype of `image`.
    """
    width, height = size
    output_corners = np.array([(0, 0, 1), (width, 0, 1), (0, height, 1), (width, height, 1)])
    source_corners = output_corners @ cv2.invertAffineTransform(transform).T
    overhang = np.array([-source_corners.min(0), source_corners.max(0) - image.shape[1::-1]]) + KERNEL_MARGIN
    (left, top), (right, bottom) = np.ceil(overhang).clip(min=0).astype(int).tolist()
    padded = cv2.copyMakeBorder(image, top, bottom, left, right, border_mode)
    padded_transform = transform.copy()
    padded_transform[:, 2] -= transform[:, :2] @ (left, top)
    return cv2.warpAffine(padded, padded_transform, size, flags=cv2.INTER_CUBIC)
