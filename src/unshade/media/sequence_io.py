"""Read an image sequence as a video."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path
from typing import Any

import av
import numpy as np

from unshade.core.pixel_formats import MAX_FRAME_PIXELS
from unshade.errors import ConfigError, MediaError
from unshade.media.image_formats.colour import derive_icc_profile, get_cicp, has_custom_cicp
from unshade.media.image_io import DecodedImage, read_image
from unshade.media.video_source import SIZE_LIMIT, FrameOrPacket, Trim, VideoSource

PIXEL_FORMATS = {1: ("gray", "gray16le"), 3: ("rgb24", "rgb48le"), 4: ("rgba", "rgba64le")}
"""By channel count, for 8 and for 16 bits."""
MAX_READ_THREADS = 4
TIME_TOLERANCE_SECONDS = 0.0005
DEFAULT_RATE = 24


def parse_rate(text: str | None) -> Fraction:
    """Parse a frame rate.

    Args:
        text: a number or a fraction of frames per second, or None for `DEFAULT_RATE`.

    Returns:
        The rate. A rounded NTSC rate, such as 23.976, becomes the exact one, 24000/1001.

    Raises:
        ConfigError: `text` is not a rate from 0.01 to 1000.
    """
    try:
        rate = Fraction(text or DEFAULT_RATE)
    except (ValueError, ZeroDivisionError):
        rate = Fraction(0)
    if not 0.01 <= rate <= 1000:
        raise ConfigError(f"`rate={text}`: expected frames per second, as in 25, 23.976 or 24000/1001")
    ntsc_rate = Fraction(1000 * math.ceil(rate), 1001)
    return ntsc_rate if rate.denominator > 1 and abs(rate - ntsc_rate) < 0.005 else rate


@contextmanager
def open_sequence(
    files: Sequence[Path], rate: Fraction, trim: Trim, *, threads: int = 1, keeps_images: bool = False
) -> Iterator["SequenceReader"]:
    """Open images as a video, and yield its reader.

    Args:
        files: the frames, in order.
        rate: the frames per second.
        trim: the part to read.
        threads: the number of images to decode at once.
        keeps_images: whether to keep each frame's `DecodedImage` until the reader's `take_image` is called.

    Raises:
        ConfigError: `trim` starts after the last frame.
        MediaError: no frame in `trim` can be read, or a frame exceeds `MAX_FRAME_PIXELS`.
    """
    threads = min(threads, MAX_READ_THREADS)
    with ThreadPoolExecutor(threads, thread_name_prefix="unshade") as executor:
        yield SequenceReader(files, rate, trim, executor, threads=threads, keeps_images=keeps_images)


def _to_av_frame(image: DecodedImage) -> av.VideoFrame:
    pixels = image.pixels
    if pixels.ndim == 3 and pixels.shape[2] == 2:
        pixels = pixels[..., [0, 0, 0, 1]]
    format_8_bit, format_16_bit = PIXEL_FORMATS[np.atleast_3d(pixels).shape[2]]
    frame = av.VideoFrame.from_ndarray(
        np.array(pixels, order="C"), format_8_bit if pixels.itemsize == 1 else format_16_bit
    )
    if has_custom_cicp(image.info):
        frame.color_primaries, frame.color_trc = get_cicp(image.info)
    return frame


def _get_icc_profile(image: DecodedImage) -> bytes | None:
    """Return the profile of an image whose colour space has no H.273 code points, which a video could hold."""
    if has_custom_cicp(image.info):
        return None
    is_grey_image = np.atleast_3d(image.pixels).shape[2] < 3
    return image.info.get("icc_profile") or derive_icc_profile(image.info, is_grey=is_grey_image)


class SequenceReader(VideoSource):
    """Reads each frame with `read_image`; see `open_sequence`. A frame that cannot be read leaves a gap in time."""

    def __init__(
        self, files: Sequence[Path], rate: Fraction, trim: Trim, executor: Executor, *, threads: int, keeps_images: bool
    ) -> None:
        super().__init__(trim)
        self.rate = rate
        self.time_base = 1 / rate
        self._images: dict[int, DecodedImage] = {}
        self.skipped_frames = math.ceil((trim.start - TIME_TOLERANCE_SECONDS) * rate)
        end = min(len(files), (trim.start + trim.max_seconds - TIME_TOLERANCE_SECONDS) * rate)
        self._files = files[self.skipped_frames : math.ceil(end)]
        self._keeps_images = keeps_images
        self._errors: list[MediaError] = []
        self._icc_profile: bytes | None = None
        if not self._files:
            raise ConfigError(
                f"{files[0].parent}: ends at {float(len(files) / rate):.2f} s, before `start={trim.start:g}`"
            )
        self._executor = executor
        self._threads = threads
        frames = self._read_frames(0)
        if (first := next(frames, None)) is None:
            raise self._errors[0]
        self.first = first
        self._frames: Iterator[av.VideoFrame] = chain([first], frames)

    def _read_frames(self, first_index: int) -> Iterator[av.VideoFrame]:
        files = self._files[first_index:]
        submissions = (self._executor.submit(read_image, path) for path in files)
        futures = deque(islice(submissions, self._threads))
        for index, path in enumerate(files, first_index):
            futures.extend(islice(submissions, 1))
            try:
                image = futures.popleft().result()
            except MediaError as error:
                self._errors.append(error)
                continue
            if math.prod(image.pixels.shape[:2]) > MAX_FRAME_PIXELS:
                raise MediaError(f"{path}: is larger than {SIZE_LIMIT}")
            frame = _to_av_frame(image)
            frame.pts = index
            frame.duration = 1
            frame.time_base = self.time_base
            self._icc_profile = None if self._keeps_images else _get_icc_profile(image)
            self.is_linear = "encoded_pixels" in image.info
            if self._keeps_images:
                self._images[index] = image
            self.frames_read += 1
            yield frame

    def __iter__(self) -> Iterator[FrameOrPacket]:
        return self._frames

    def skip_frames(self, pts: int, frame_count: int, *, keeps_packets: bool) -> Iterator["av.Packet[Any]"]:
        self.frames_read = frame_count
        self._frames = self._read_frames(pts)
        return iter(())

    def scan_timestamps(self) -> list[int]:
        return list(range(len(self._files)))

    @property
    def has_errors(self) -> bool:
        return bool(self._errors)

    def take_image(self, pts: int) -> DecodedImage:
        """Return the image of the frame at `pts`, and release it and those of the earlier frames."""
        for earlier_pts in [key for key in list(self._images) if key < pts]:
            del self._images[earlier_pts]
        return self._images.pop(pts)

    def estimate_frame_count(self) -> int:
        return len(self._files)

    def get_icc_profile(self, frame: av.VideoFrame) -> bytes | None:
        return self._icc_profile

    def describe_corruption(self) -> str | None:
        if not self._errors:
            return None
        return f"is damaged ({self._errors[0]}): {self.frames_read} frames of {len(self._files)} were read"
