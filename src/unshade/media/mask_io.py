"""Read shadow masks from one image, from a directory with an image for each frame, or from a video."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unshade.core.masks import MaskSource, binarise_mask
from unshade.core.types import BoolMask
from unshade.errors import MediaError
from unshade.media.file_types import IMAGE_SUFFIXES, VIDEO_SUFFIXES, list_files, sort_naturally
from unshade.media.image_io import read_image

MaskConverter = Callable[[NDArray[Any]], NDArray[Any]]


def read_mask(path: Path) -> BoolMask:
    """Read a mask image.

    Args:
        path: an image file.

    Returns:
        An upright (height, width) array that is True in shadow.

    Raises:
        MediaError: the file cannot be read as an image.
    """
    return binarise_mask(read_image(path).pixels)


def open_masks(path: Path, *, convert: MaskConverter = binarise_mask) -> MaskSource:
    """Open the masks for the frames of one source.

    Args:
        path: an image, which is used for every frame; a directory of images in numerical order; or a video.
        convert: turns an image's or a frame's pixels into a mask.

    Returns:
        A function from a frame index to its mask. It raises `MediaError` for an index beyond the last mask.

    Raises:
        MediaError: `path` cannot be read, or is a directory with no images.
    """
    if path.suffix.lower() in IMAGE_SUFFIXES and not path.is_dir():
        mask = convert(read_image(path).pixels)
        return lambda frame_index: mask
    if not path.is_dir():
        return _MaskVideo(path, convert)
    files = sort_naturally(list_files(path, IMAGE_SUFFIXES, nested=False))
    if not files:
        raise MediaError(f"{path}: contains no mask images")

    def read_frame_mask(frame_index: int) -> BoolMask:
        if frame_index >= len(files):
            raise _create_mask_count_error(path, len(files))
        return convert(read_image(files[frame_index]).pixels)

    return read_frame_mask


def find_mask_path(source: Path, mask_path: Path, relative_path: Path | None) -> Path:
    """Find the mask or masks of one input.

    Args:
        source: the input.
        mask_path: a mask file, or a directory of masks.
        relative_path: the path of `source` below its input directory, or None if it is the only input.

    Returns:
        `mask_path` if it is a file. In a directory, the file named STEM or STEM_mask, or else the subdirectory STEM,
        where STEM is the input's relative path without its extension. If there is none and the only input is a video,
        `mask_path` itself, as one mask for each frame.

    Raises:
        MediaError: `mask_path` has no mask for `source`.
    """
    if not mask_path.is_dir():
        return mask_path
    stem = mask_path / (relative_path or Path(source.name)).with_suffix("")
    for name in (stem.name, f"{stem.name}_mask"):
        for suffix in sorted(IMAGE_SUFFIXES | VIDEO_SUFFIXES):
            for path in (stem.with_name(name + suffix), stem.with_name(name + suffix.upper())):
                if path.is_file() and path.resolve() != source.resolve():
                    return path
    if stem.is_dir():
        return stem
    if relative_path or source.suffix.lower() in IMAGE_SUFFIXES:
        raise MediaError(f"{source}: has no mask in {stem.parent}")
    return mask_path


def _create_mask_count_error(path: Path, mask_count: int) -> MediaError:
    return MediaError(f"{path}: holds {mask_count} masks, but the video has more frames")


class _MaskVideo:
    """A `MaskSource` that decodes forward to the requested index, and restarts for an earlier one."""

    def __init__(self, path: Path, convert: MaskConverter) -> None:
        self._path = path
        self._convert = convert
        self._restart_decoding()

    def __call__(self, frame_index: int) -> BoolMask:
        if frame_index < self._index:
            self._restart_decoding()
        while self._index < frame_index:
            if (mask := next(self._masks, None)) is None:
                raise _create_mask_count_error(self._path, self._index + 1)
            self._mask = mask
            self._index += 1
        return self._mask

    def _restart_decoding(self) -> None:
        self._masks = self._decode_masks()
        self._index = 0
        self._mask = next(self._masks)

    def _decode_masks(self) -> Iterator[BoolMask]:
        # Imported here, so that converting an image does not load FFmpeg.
        from unshade.media.av_frames import get_display_matrix, get_quarter_turns
        from unshade.media.video_reader import read_frames

        for frame in read_frames(self._path):
            yield self._convert(np.rot90(frame.to_ndarray(format="gray"), get_quarter_turns(get_display_matrix(frame))))
