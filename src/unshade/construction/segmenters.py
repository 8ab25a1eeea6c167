"""Class-agnostic segmentation, for the regional colour correction."""

import threading
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from unshade.construction.metrics import fit_size
from unshade.core.types import UInt8Array
from unshade.errors import require_extra
from unshade.models.errors import PretrainedModelError

Segmenter = Callable[[UInt8Array], NDArray[Any]]
"""Maps an (h, w, 3) RGB image to (h, w) integer labels from 0."""
MAX_SEGMENTATION_LENGTH = 320
"""An image with a greater width or height is downsampled first."""


def open_segmenter(name: str) -> Segmenter:
    """Load a segmenter.

    Args:
        name: "felzenszwalb", which needs no download, or a SAM model's name or directory.

    Returns:
        A thread-safe segmenter for images of any size.

    Raises:
        PretrainedModelError: If the SAM model cannot be loaded.
        MissingDependencyError: If a SAM model is named, and the `train` extra is not installed.
    """
    segmenter = _segment_felzenszwalb if name == "felzenszwalb" else _SamSegmenter(name)

    def segment_downsampled(image: UInt8Array) -> NDArray[Any]:
        size = fit_size(image.shape, MAX_SEGMENTATION_LENGTH)
        labels = segmenter(np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA))).astype(np.uint16)
        return cv2.resize(labels, image.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)

    return segment_downsampled


def _segment_felzenszwalb(image: UInt8Array) -> NDArray[Any]:
    from skimage import segmentation

    return np.asarray(segmentation.felzenszwalb(image, scale=300, sigma=1.0, min_size=image.size // 600))


class _SamSegmenter:
    """Segment Anything, prompted by a grid of points. Where masks overlap, the smallest gives the label."""

    def __init__(self, name: str) -> None:
        with require_extra("train"):
            import torch
            import transformers

        try:
            self._pipeline = transformers.pipeline(
                "mask-generation", name, device=0 if torch.cuda.is_available() else -1
            )
        except Exception as error:  # The hub's, the HTTP client's and the loader's errors have no narrower base.
            raise PretrainedModelError(name, "segmenter", error) from error
        self._lock = threading.Lock()

    def __call__(self, image: UInt8Array) -> NDArray[Any]:
        with self._lock:
            masks = self._pipeline(Image.fromarray(image), points_per_crop=8, points_per_batch=16)["masks"]
        labels = np.zeros(image.shape[:2], np.uint16)
        for label, mask in enumerate(sorted(map(np.asarray, masks), key=np.count_nonzero, reverse=True), 1):
            labels[mask] = label
        return labels
