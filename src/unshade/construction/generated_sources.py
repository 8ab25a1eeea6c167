"""Make the sources of a run without masks: take frames from videos, and detect each image's shadows with a model."""

import hashlib
import json
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import av
import cv2
import numpy as np

from unshade.construction.output_directory import write_png
from unshade.construction.sources import Source, check_unique_names
from unshade.core.atomic import write_text
from unshade.core.checksums import compute_sha256
from unshade.core.types import BoolMask, UInt8Array
from unshade.data.triplets import derive_mask
from unshade.errors import ConfigError, DatasetError, MediaError
from unshade.media.av_frames import convert_to_rgb, get_quarter_turns
from unshade.media.file_types import IMAGE_SUFFIXES, VIDEO_SUFFIXES, check_input, list_files
from unshade.media.image_io import read_rgb
from unshade.media.pq import PQ_TRANSFER
from unshade.media.video_reader import open_video
from unshade.runtime.remover import Remover

MIN_REGION_FRACTION = 0.001
"""A detected region that covers less of the image than this is dropped as noise."""

logger = logging.getLogger(__name__)


def find_media(input_path: Path) -> list[Source]:
    """List the inputs of a run without masks.

    Args:
        input_path: An image, a video, or a directory to search recursively.

    Returns:
        A source for each image and video, for `SourceGenerator`. Its `mask_path` is not valid yet.

    Raises:
        DatasetError: If `input_path` is missing or has no image or video, or two images would have the same name.
    """
    suffixes = IMAGE_SUFFIXES | VIDEO_SUFFIXES
    if not input_path.exists():
        raise DatasetError(f"{input_path}: no such file or directory")
    root = input_path if input_path.is_dir() else input_path.parent
    paths = list_files(input_path, suffixes, nested=True) if input_path.is_dir() else [input_path]
    sources = [Source(path.relative_to(root), path, path) for path in paths if path.suffix.lower() in suffixes]
    if not sources:
        raise DatasetError(f"{input_path}: {'contains no' if input_path.is_dir() else 'is not an'} image or video")
    check_unique_names([source for source in sources if _is_image(source)])
    return sources


def _is_image(source: Source) -> bool:
    return source.image_path.suffix.lower() in IMAGE_SUFFIXES


def detect_shadows(remover: Remover, image: UInt8Array) -> BoolMask:
    """Find the pixels that a model clearly brightens.

    Args:
        remover: A model that needs no mask.
        image: (h, w, 3) RGB.

    Returns:
        The (h, w) mask, without regions smaller than `MIN_REGION_FRACTION`.
    """
    mask = derive_mask(image, remover.remove(image))
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    return np.asarray(
        mask & (statistics[:, cv2.CC_STAT_AREA] >= MIN_REGION_FRACTION * mask.size)[labels.astype(np.intp)]
    )


def _sample_frames(path: Path, interval_seconds: float) -> Iterator[tuple[int, UInt8Array]]:
    """Yield the index and the upright RGB pixels of the first frame in each interval."""
    with open_video(path) as reader:
        if reader.first.color_trc == PQ_TRANSFER:
            raise MediaError(f"{path}: is HDR with the PQ curve; convert it to SDR or HLG")
        quarter_turns = get_quarter_turns(reader.get_display_matrix())
        first_time = None
        previous_interval = -1
        for index, frame in enumerate(item for item in reader if isinstance(item, av.VideoFrame)):
            time = frame.time or 0.0
            first_time = time if first_time is None else first_time
            interval = math.floor((time - first_time) / interval_seconds + 1e-6) if interval_seconds else index
            if interval > previous_interval:
                previous_interval = interval
                yield index, np.rot90(convert_to_rgb(frame, "rgb24").to_ndarray(), quarter_turns).astype(np.uint8)
        if corruption := reader.describe_corruption():
            logger.warning("%s: %s", path, corruption)


class SourceGenerator:
    """Makes frames and masks, and caches them by content. A rerun then has the same cases, and pays for none again.

    Args:
        cache_directory: Where the frames and masks are stored.
        model: The model that detects shadows. It is loaded only if a mask is missing.
        interval_seconds: The time between the frames that are taken from a video, or 0 for every frame.

    Attributes:
        unusable: The reason why a video is skipped, by its relative path.
    """

    def __init__(self, cache_directory: Path, model: str, interval_seconds: float) -> None:
        self.unusable: dict[str, str] = {}
        self._cache_directory = cache_directory
        self._model = model
        self._interval_seconds = interval_seconds

    @cached_property
    def _remover(self) -> Remover:
        remover = Remover(self._model)
        if remover.backend.info.needs_mask:
            raise ConfigError(f"{self._model}: needs masks, so it cannot make them; choose another `model`")
        return remover

    def generate_sources(self, media: Sequence[Source], on_progress: Callable[[int, int], None]) -> list[Source]:
        """Make whatever is not in the cache.

        Args:
            media: The result of `find_media`.
            on_progress: Called after each mask, with the finished count and the total.

        Returns:
            A source for each image and each frame. An unreadable image has no mask, and is left for the scan to report.

        Raises:
            ConfigError: If the model needs a mask.
            DatasetError: If a frame would have the same case name as an image.
            ModelError: If the model cannot be loaded.
            OutputError: If the cache cannot be written.
        """
        sources = [frame for item in media for frame in ([item] if _is_image(item) else self._extract_frames(item))]
        check_unique_names(sources)
        for index, source in enumerate(sources):
            with suppress(MediaError):
                sources[index] = replace(source, mask_path=self._generate_mask(source.image_path))
            on_progress(index + 1, len(sources))
        return sources

    def _generate_mask(self, image_path: Path) -> Path:
        check_input(image_path)
        key = hashlib.sha256(repr((compute_sha256(image_path), self._model)).encode()).hexdigest()[:32]
        mask_path = self._cache_directory / "masks" / f"{key}.png"
        if not mask_path.is_file():
            write_png(mask_path, detect_shadows(self._remover, read_rgb(image_path)) * np.uint8(255))
        return mask_path

    def _extract_frames(self, video: Source) -> list[Source]:
        try:
            check_input(video.image_path)
            directory = self._cache_directory / "frames" / compute_sha256(video.image_path)[:32]
            frame_names = self._cache_frames(video.image_path, directory)
        except MediaError as error:
            # The reason is stored in the dataset, which must not contain local paths.
            self.unusable[video.relative_path.as_posix()] = str(error).replace(str(video.image_path), "the video")
            return []
        return [
            Source(Path(f"{video.relative_path}-{name}"), directory / name, directory / name, video.relative_path)
            for name in frame_names
        ]

    def _cache_frames(self, video_path: Path, directory: Path) -> list[str]:
        """Return the names of the video's frames in `directory`. Their list is written last, and marks completion."""
        list_path = directory / f"every-{self._interval_seconds:g}-seconds.json"
        with suppress(FileNotFoundError, ValueError):
            names: list[str] = json.loads(list_path.read_bytes())
            if all((directory / name).is_file() for name in names):
                return names
        logger.info("%s: extracting frames", video_path)
        names = []
        for index, pixels in _sample_frames(video_path, self._interval_seconds):
            names.append(f"{index:06d}.png")
            if not (directory / names[-1]).is_file():
                write_png(directory / names[-1], pixels)
        write_text(list_path, json.dumps(names))
        return names
