"""A manifest's images without targets, loaded into memory and sorted by how they are sampled."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from unshade.core.image_ops import to_uint8
from unshade.core.masks import check_mask_shape
from unshade.core.types import UInt8Array
from unshade.data.manifest import ManifestImage
from unshade.errors import ConfigError, DatasetError
from unshade.media.image_io import read_image, read_rgb
from unshade.media.mask_io import read_mask
from unshade.training.sampling.stored_images import UnpairedImage, resize_for_storage

DOCUMENT_GROUP = "documents"
CLOSE_UP_GROUPS = (DOCUMENT_GROUP, "faces")
"""The groups that get soft indoor shadows, and are never the background of a scene."""
MAX_ASPECT_RATIO = 1.9
"""A wider image is stored with more pixels, so that its height still fills a sample."""


class LoadedImage(NamedTuple):
    """A manifest's `row`, with its (h, w, 3) RGB `image` and the (h, w) alpha map of its `objects` in 0..255."""

    row: ManifestImage
    image: UInt8Array
    objects: UInt8Array


class RoadImage(NamedTuple):
    """An (h, w, 3) RGB `image`, the (h, w) `mask` of its road in 0..255, and whether it is known to be shadow-free."""

    image: UInt8Array
    mask: UInt8Array
    is_clean: bool


@dataclass(frozen=True, kw_only=True)
class ManifestStore:
    """A manifest's images. An image may be in several of the sequences.

    Attributes:
        clean_images: The shadow-free images, which are their own targets.
        backgrounds: Those that are not in `CLOSE_UP_GROUPS`, to render shadows and objects on.
        close_up_groups: The shadow-free images of each of `CLOSE_UP_GROUPS` that has any.
        unlabelled_images: The images to pseudo-label.
        roads: The images that have a road mask.
        cutouts: Objects, as RGBA cropped to their bounding boxes.
    """

    clean_images: Sequence[LoadedImage] = ()
    backgrounds: Sequence[UnpairedImage] = ()
    close_up_groups: Sequence[Sequence[UInt8Array]] = ()
    unlabelled_images: Sequence[LoadedImage] = ()
    roads: Sequence[RoadImage] = ()
    cutouts: Sequence[UInt8Array] = ()


def _load_mask(path: Path | None, image: UInt8Array) -> UInt8Array:
    """Return the mask in `path` at the size of `image`, or zeros if `path` is None."""
    height, width = image.shape[:2]
    if path is None:
        return np.zeros((height, width), np.uint8)
    mask = read_mask(path)
    try:
        check_mask_shape(mask, width, height)
    except ConfigError as error:
        raise DatasetError(f"{path}: does not have its image's aspect ratio") from error
    return np.asarray(cv2.resize(mask * np.uint8(255), (width, height), interpolation=cv2.INTER_AREA))


def _load_image(row: ManifestImage, working_pixels: int) -> tuple[LoadedImage, RoadImage | None]:
    image = read_rgb(row.input)
    aspect_ratio = max(image.shape[:2]) / min(image.shape[:2])
    image = resize_for_storage(image, round(working_pixels * np.clip(aspect_ratio / MAX_ASPECT_RATIO, 1, 3)))
    road = RoadImage(image, _load_mask(row.road, image), row.kind == "clean") if row.road else None
    return LoadedImage(row, image, _load_mask(row.objects, image)), road


def _load_cutout(row: ManifestImage) -> UInt8Array:
    pixels = np.atleast_3d(read_image(row.input).pixels)
    if pixels.shape[2] not in (2, 4) or not pixels[..., -1].any():
        raise DatasetError(f"{row.input}: a cutout needs an alpha channel that is opaque on the object")
    rgba = pixels if pixels.shape[2] == 4 else pixels[..., [0, 0, 0, 1]]
    return crop_to_alpha(to_uint8(rgba * (255 / np.iinfo(rgba.dtype).max)))


def crop_to_alpha(rgba: UInt8Array) -> UInt8Array:
    """Return a copy of the (h, w, 4) image `rgba`, cropped to the bounding box of its alpha channel."""
    left, top, width, height = cv2.boundingRect(np.ascontiguousarray(rgba[..., 3]))
    return rgba[top : top + height, left : left + width].copy()


def load_manifest_store(rows: Sequence[ManifestImage], working_pixels: int) -> ManifestStore:
    """Read every file of a manifest's rows.

    Args:
        rows: The rows that have no target.
        working_pixels: The number of pixels in the model's input.

    Returns:
        The resized images.

    Raises:
        DatasetError: If a mask does not fit its image, or a cutout has no alpha channel.
        MediaError: If a file cannot be read.
    """
    image_rows = [row for row in rows if row.kind != "cutout"]
    with ThreadPoolExecutor() as executor:
        cutouts = list(executor.map(_load_cutout, [row for row in rows if row.kind == "cutout"]))
        loaded = list(executor.map(lambda row: _load_image(row, working_pixels), image_rows))
    clean_images = [image for image, _ in loaded if image.row.kind == "clean"]
    close_up_groups = [[image for row, image, _ in clean_images if row.group == group] for group in CLOSE_UP_GROUPS]
    return ManifestStore(
        clean_images=clean_images,
        backgrounds=[
            UnpairedImage(image, np.zeros(objects.shape, np.uint8), objects)
            for row, image, objects in clean_images
            if row.group not in CLOSE_UP_GROUPS
        ],
        close_up_groups=[group for group in close_up_groups if group],
        unlabelled_images=[image for image, _ in loaded if image.row.kind == "unlabelled"],
        roads=[road for _, road in loaded if road],
        cutouts=cutouts,
    )
