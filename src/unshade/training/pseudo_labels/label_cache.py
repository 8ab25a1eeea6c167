"""Store pseudo-labels in a run's directory, since computing them takes about a second per image."""

import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from unshade.core.atomic import atomic_output
from unshade.core.types import UInt8Array
from unshade.training.sampling.stored_images import UnpairedImage
from unshade.training.training_data import hash_contents

LABELS_FILENAME = "labels.npz"


def _compute_fingerprint(images: Sequence[UInt8Array], key: str) -> str:
    return hash_contents(image.tobytes() for image in images) + key


def save_labels(path: Path, images: Sequence[UInt8Array], labels: Sequence[UnpairedImage], key: str = "") -> None:
    """Write pseudo-labels, as a five-channel array for each image.

    The channels are the target minus the image (mostly zero), the label uncertainty, and the foreground alpha.

    Args:
        path: The file to write.
        images: The original images.
        labels: The result of labelling each image.
        key: Identifies whatever else the labels depend on.
    """
    arrays = [
        np.dstack([label.image - image, label.label_uncertainty, label.foreground])
        for image, label in zip(images, labels, strict=True)
    ]
    with atomic_output(path) as partial_path:
        np.savez_compressed(partial_path, *arrays, fingerprint=_compute_fingerprint(images, key))


def load_labels(path: Path, images: Sequence[UInt8Array], key: str = "") -> list[UnpairedImage] | None:
    """Read pseudo-labels that `save_labels` wrote.

    Args:
        path: The file to read.
        images: The original images.
        key: The key that the file must have been written with.

    Returns:
        The label of each image, or None if the file is missing or corrupt, or has other images or another key.
    """
    with suppress(EOFError, KeyError, OSError, ValueError, zipfile.BadZipFile, zlib.error), np.load(path) as archive:
        if archive["fingerprint"] == _compute_fingerprint(images, key):
            arrays = (archive[f"arr_{index}"] for index in range(len(images)))
            return [
                UnpairedImage(image + array[..., :3], array[..., 3].copy(), array[..., 4].copy())
                for image, array in zip(images, arrays, strict=True)
            ]
    return None
