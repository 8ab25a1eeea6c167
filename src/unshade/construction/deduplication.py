"""Find duplicate images, and group cases into scenes so that no scene is in both splits."""

import hashlib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from unshade.construction.metrics import compute_log_luminance
from unshade.core.image_ops import dilate_mask, gaussian_blur
from unshade.core.types import BoolMask, FloatArray, UInt8Array

THUMBNAIL_SIZE = (48, 48)
SAME_SCENE_CORRELATION = 0.5
"""Two images show the same scene if the correlation of their `structure` vectors is above this."""
DUPLICATE_RMSE = 3.0
"""Two images are duplicates if the RMSE between their thumbnails, in 8-bit levels, is below this."""
BLOCK_ROWS = 512
"""The rows of the correlation matrix that are computed at a time."""


@dataclass(frozen=True)
class ImageDescriptor:
    """A summary of an image that does not depend on its size or compression.

    Attributes:
        thumbnail: RGB pixels at `THUMBNAIL_SIZE`.
        structure: The thumbnail's high frequencies, away from the shadow's edge, as a unit vector.
    """

    thumbnail: UInt8Array
    structure: FloatArray


def compute_descriptor(image: UInt8Array, mask: BoolMask) -> ImageDescriptor:
    """Describe an image for `group_duplicates`.

    Args:
        image: (h, w, 3) RGB.
        mask: (h, w), true in shadow.

    Returns:
        The descriptor.
    """
    thumbnail = np.asarray(cv2.resize(image, THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA), np.uint8)
    occlusion = cv2.resize(mask * np.uint8(255), THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
    is_edge = dilate_mask(occlusion > 0, 3) & dilate_mask(occlusion < 255, 3)
    log_luma = compute_log_luminance(thumbnail)
    detail = np.where(is_edge, 0, log_luma - gaussian_blur(log_luma, 1.0))
    structure = np.tanh(detail / (np.abs(detail).mean() + 1e-3)).ravel()
    return ImageDescriptor(thumbnail, structure / (np.linalg.norm(structure) + 1e-6))


def group_duplicates(
    descriptors: Sequence[ImageDescriptor], group_keys: Sequence[Hashable]
) -> tuple[dict[int, int], NDArray[Any]]:
    """Find the duplicates among some cases, and group the cases into scenes.

    Args:
        descriptors: Each case's descriptor. Similar cases are in the same scene.
        group_keys: A key for each case. Cases with equal keys are in the same scene too.

    Returns:
        The index of each duplicate's original, by the duplicate's index; and for each case, the index of the first
        case of its scene.
    """
    first_indices: dict[Hashable, int] = {}
    edges = [(index, first_indices.setdefault(key, index)) for index, key in enumerate(group_keys)]
    duplicates: dict[int, int] = {}
    for later, earlier in _find_similar_pairs(descriptors):
        edges.append((later, earlier))
        thumbnail = descriptors[later].thumbnail
        rmse = cv2.norm(thumbnail, descriptors[earlier].thumbnail) / thumbnail.size**0.5
        if rmse < DUPLICATE_RMSE and later not in duplicates and earlier not in duplicates:
            duplicates[later] = earlier
    graph = coo_array((np.ones(len(edges)), tuple(zip(*edges, strict=True))), (len(descriptors),) * 2)
    _, labels = connected_components(graph, directed=False)
    return duplicates, np.unique(labels, return_index=True)[1][labels]


def _find_similar_pairs(descriptors: Sequence[ImageDescriptor]) -> Iterator[tuple[int, int]]:
    """Yield the (later, earlier) indices of each pair of descriptors that show the same scene."""
    structures = np.array([descriptor.structure for descriptor in descriptors])
    first_indices: dict[bytes, int] = {}
    for start in range(0, len(descriptors), BLOCK_ROWS):
        stop = start + BLOCK_ROWS
        for index, correlations in enumerate(structures[start:stop] @ structures[:stop].T, start):
            # A flat image has no structure, so equal thumbnails match too.
            equal_index = first_indices.setdefault(descriptors[index].thumbnail.tobytes(), index)
            matches = {*np.flatnonzero(correlations[:index] > SAME_SCENE_CORRELATION), equal_index} - {index}
            yield from ((index, int(match)) for match in sorted(matches))


def assign_split(scene: str, test_fraction: float) -> str:
    """Assign a scene to a split by the hash of its name, so that other scenes do not affect it.

    Args:
        scene: The scene's name.
        test_fraction: The probability of the test split, from 0 to 1.

    Returns:
        "train" or "test".
    """
    return "test" if int(hashlib.sha256(scene.encode()).hexdigest()[:8], 16) < test_fraction * 16**8 else "train"
