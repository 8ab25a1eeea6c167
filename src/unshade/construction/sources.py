"""Turn directories of images and masks into cases: pairing, cropping and loading."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from unshade.construction.deduplication import ImageDescriptor, compute_descriptor
from unshade.construction.interfaces import Case, ExcludedError
from unshade.construction.metrics import fit_size
from unshade.construction.names import build_case_name
from unshade.construction.settings import Settings
from unshade.core.image_ops import resize_bicubic
from unshade.core.masks import check_mask_shape, resize_mask
from unshade.core.types import BoolMask, FloatArray, UInt8Array
from unshade.errors import DatasetError, UnshadeError
from unshade.media.file_types import IMAGE_SUFFIXES, list_files
from unshade.media.image_io import read_rgb
from unshade.media.mask_io import find_mask_path, read_mask

MIN_IMAGE_LENGTH = 32
MIN_VALID_FRACTION = 0.5
NO_SHADOW_REASON = "its mask is all lit"
Window = tuple[int, int, int]
"""A square crop's left, top and size. It must stay a plain tuple, since its `repr` is part of a case's identity."""


@dataclass(frozen=True)
class Source:
    """The files of an input.

    Attributes:
        relative_path: The image's path in the input directory. A video's frame has the video's path and its index.
        image_path: The image's file.
        mask_path: The mask's file.
        video_path: For a frame, the video's path in the input directory.
    """

    relative_path: Path
    image_path: Path
    mask_path: Path
    video_path: Path | None = None

    @property
    def name(self) -> str:
        """The name of the uncropped case."""
        return build_case_name(self.relative_path)


@dataclass(frozen=True)
class CaseSpec:
    """A `Case` whose pixels are not loaded. `scene` is empty until all cases have been compared."""

    name: str
    identity: str
    source: Source
    window: Window | None
    pixel_count: int
    descriptor: ImageDescriptor
    scene: str = ""


def find_sources(image_directory: Path, mask_directory: Path) -> list[Source]:
    """Pair each image with the mask that has the same stem.

    Args:
        image_directory: The directory to search recursively. Any masks below it are skipped.
        mask_directory: The masks' directory. If it is `image_directory`, their stems end in "_mask".

    Returns:
        A source for each image.

    Raises:
        DatasetError: If a directory is missing, there are no images, or two images would have the same case name.
        MediaError: If an image has no mask.
    """
    for directory in (image_directory, mask_directory):
        if not directory.is_dir():
            raise DatasetError(f"{directory}: no such directory")
    image_paths = list_files(image_directory, IMAGE_SUFFIXES, nested=True)
    image_root = image_directory.resolve()
    mask_root = mask_directory.resolve()
    if mask_root == image_root:
        image_paths = [path for path in image_paths if not path.stem.endswith("_mask")]
    elif not image_root.is_relative_to(mask_root):
        image_paths = [path for path in image_paths if not path.resolve().is_relative_to(mask_root)]
    if not image_paths:
        raise DatasetError(f"{image_directory}: contains no images")
    sources = []
    for path in image_paths:
        relative_path = path.relative_to(image_directory)
        sources.append(Source(relative_path, path, find_mask_path(path, mask_directory, relative_path)))
    check_unique_names(sources)
    return sources


def check_unique_names(sources: Sequence[Source]) -> None:
    """Check that no two sources have the same case name, in any letter case.

    Args:
        sources: The sources.

    Raises:
        DatasetError: For the first source whose name is repeated.
    """
    name_counts = Counter(source.name.casefold() for source in sources)
    for source in sources:
        if name_counts[source.name.casefold()] > 1:
            raise DatasetError(
                f"{source.image_path}: has the same stem as another image, so their outputs would collide"
            )


def plan_cases(source: Source, settings: Settings) -> list[CaseSpec]:
    """List the cases of a source.

    Args:
        source: The image and its mask.
        settings: Provides `crop`, `crops` and `max_side`.

    Returns:
        The whole image; or its best windows, if it is larger than `settings.crop`.

    Raises:
        ExcludedError: If the source is unreadable or too small, or lacks shadow or lit pixels.
    """
    image, mask = _read_source(source)
    if min(mask.shape) < MIN_IMAGE_LENGTH:
        raise ExcludedError(f"its width or height is under {MIN_IMAGE_LENGTH} pixels")
    digest = hashlib.sha256(source.image_path.read_bytes() + source.mask_path.read_bytes()).hexdigest()[:16]
    windows: Sequence[Window | None] = [None]
    if settings.crop and min(mask.shape) >= settings.crop and max(mask.shape) > settings.crop:
        # Satellite images mark missing data with pure black.
        windows = list(select_windows(np.asarray(image.any(2)), mask, settings.crop))[: settings.crops]
        if not windows:
            raise ExcludedError(f"no crop has both shadow and lit pixels, and is {MIN_VALID_FRACTION:.0%} valid")
    specs = []
    for window in windows:
        case_image, case_mask = _crop_and_resize(image, mask, window, settings.max_side)
        check_mask(case_mask)
        name = build_case_name(source.relative_path, "" if window is None else "_{}_{}".format(*window))
        identity = f"{digest} {window} {case_mask.shape}"
        specs.append(
            CaseSpec(name, identity, source, window, case_mask.size, compute_descriptor(case_image, case_mask))
        )
    return specs


def load_case(spec: CaseSpec, settings: Settings) -> Case:
    """Read a case's pixels.

    Args:
        spec: An item from `plan_cases`.
        settings: The settings that it was planned with.

    Returns:
        The case.

    Raises:
        ExcludedError: If the source is no longer readable.
    """
    image, mask = _read_source(spec.source)
    return Case(spec.name, spec.identity, *_crop_and_resize(image, mask, spec.window, settings.max_side))


def check_mask(mask: BoolMask) -> None:
    """Check that a mask has both shadow and lit pixels.

    Args:
        mask: (h, w), true in shadow.

    Raises:
        ExcludedError: If it is uniform.
    """
    if mask.all() or not mask.any():
        raise ExcludedError("its mask is all shadow" if mask.any() else NO_SHADOW_REASON)


def select_windows(is_valid: BoolMask, mask: BoolMask, size: int) -> Iterator[Window]:
    """Select square windows that do not overlap, and have both shadow and lit pixels.

    Args:
        is_valid: (h, w), false where the image has no data.
        mask: (h, w), true in shadow.
        size: The windows' width and height, at most those of `mask`.

    Yields:
        The windows, by decreasing valid fraction. Among ties, the shadow fraction nearest to 0.5 comes first.
    """
    # The stride is at most a quarter of a window.
    axes = [
        np.linspace(0, length - size, 1 + math.ceil(4 * (length - size) / size)).astype(int) for length in mask.shape
    ]
    tops, lefts = (grid.ravel() for grid in np.meshgrid(*axes, indexing="ij"))
    bottoms = tops + size
    rights = lefts + size

    def compute_fractions(region: BoolMask) -> FloatArray:
        integral = cv2.integral(region.astype(np.uint8))
        counts = integral[bottoms, rights] - integral[tops, rights] - integral[bottoms, lefts] + integral[tops, lefts]
        return np.asarray(np.divide(counts, size**2))

    valid_fractions = compute_fractions(is_valid)
    shadow_fractions = compute_fractions(mask & is_valid)
    is_mixed = (shadow_fractions > 0.005) & (shadow_fractions < 0.95 * valid_fractions)
    is_available = (valid_fractions >= MIN_VALID_FRACTION) & is_mixed
    for index in np.lexsort((np.abs(shadow_fractions - 0.5), -valid_fractions.round(2))):
        if is_available[index]:
            yield int(lefts[index]), int(tops[index]), size
            is_available &= (np.abs(lefts - lefts[index]) >= size) | (np.abs(tops - tops[index]) >= size)


def _read_source(source: Source) -> tuple[UInt8Array, BoolMask]:
    try:
        image = read_rgb(source.image_path)
        mask = read_mask(source.mask_path)
        check_mask_shape(mask, image.shape[1], image.shape[0])
    except UnshadeError as error:
        # The message is stored in the dataset, which must not contain local paths.
        message = str(error).replace(str(source.image_path), "the image").replace(str(source.mask_path), "its mask")
        raise ExcludedError(message) from error
    return image, resize_mask(mask, (image.shape[1], image.shape[0])) > 0


def _crop_and_resize(
    image: UInt8Array, mask: BoolMask, window: Window | None, max_length: int
) -> tuple[UInt8Array, BoolMask]:
    if window:
        left, top, length = window
        image = image[top : top + length, left : left + length].copy()
        mask = mask[top : top + length, left : left + length]
    size = fit_size(mask.shape, max_length)
    return resize_bicubic(image, size), resize_mask(mask, size) > 0
