"""The interface that video files and image sequences share as inputs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypeAlias

import av

from unshade.core.pixel_formats import MAX_FRAME_PIXELS
from unshade.media.av_frames import get_display_matrix

FrameOrPacket: TypeAlias = "av.VideoFrame | av.Packet[Any]"

SIZE_LIMIT = f"the limit of {MAX_FRAME_PIXELS // 10**6} megapixels per frame"


@dataclass(frozen=True)
class Trim:
    """The part of a source to read: from `start` seconds after its first frame, for `duration` seconds."""

    start: float = 0.0
    duration: float | None = None

    def __bool__(self) -> bool:
        return bool(self.start or self.duration)

    @property
    def max_seconds(self) -> float:
        return self.duration or math.inf


@dataclass(frozen=True)
class SourceCodec:
    """FFmpeg's names for the codec of a source and for its profile. An image sequence has neither."""

    name: str | None = None
    profile: str | None = None


class VideoSource(ABC):
    """Frames in presentation order, interleaved with the packets of other tracks.

    Attributes:
        first: the first frame.
        codec: the codec of the frames.
        is_linear: whether the files hold linear light, which the frames encode as sRGB.
        rate: the nominal frames per second.
        time_base: the unit of the frames' timestamps.
        origin: the seconds that are subtracted from the source's timestamps.
        start_time: the seconds from `origin` to the start of the earliest track.
        skipped_frames: the number of frames before `first`, at `rate`.
        frames_read: the number of frames yielded so far.
        metadata: the container's tags.
        video_metadata: the video track's tags.
        tracks: the other tracks, except cover art.
        cover_art: each cover art track with its image.
    """

    first: av.VideoFrame
    rate: Fraction
    time_base: Fraction

    def __init__(self, trim: Trim) -> None:
        self.trim = trim
        self.codec = SourceCodec()
        self.is_linear = False
        self.origin = Fraction(0)
        self.start_time = Fraction(0)
        self.skipped_frames = 0
        self.frames_read = 0
        self.metadata: dict[str, str] = {}
        self.video_metadata: dict[str, str] = {}
        self.chapters: list[Any] = []
        self.tracks: list[av.stream.Stream] = []
        self.cover_art: dict[av.stream.Stream, bytes] = {}

    @abstractmethod
    def __iter__(self) -> Iterator[FrameOrPacket]:
        """Yield frames, with timestamps relative to `origin`, and packets, with timestamps that still include it."""

    @abstractmethod
    def skip_frames(self, pts: int, frame_count: int, *, keeps_packets: bool) -> Iterator["av.Packet[Any]"]:
        """Advance to a frame, and decode as little as possible. Call it before iterating, and exhaust its result.

        Args:
            pts: the timestamp, relative to `origin`, of the frame that iteration will start with.
            frame_count: the number of frames before that one, which count as read.
            keeps_packets: whether the other tracks are needed. If not, the source may seek.

        Yields:
            The packets of the other tracks that precede the frame.
        """

    @abstractmethod
    def scan_timestamps(self) -> list[int]:
        """Return every frame's timestamp, relative to `origin`, in place of iterating; none if that needs decoding."""

    @property
    @abstractmethod
    def has_errors(self) -> bool:
        """Whether a frame that has been read so far could not be decoded completely."""

    @abstractmethod
    def estimate_frame_count(self) -> int | None:
        """Return an estimate of the number of frames to be yielded, or None if it is unknown."""

    @abstractmethod
    def describe_corruption(self) -> str | None:
        """Return a description of the data that was lost, or None. Call it after the last item."""

    def get_display_matrix(self) -> list[int] | None:
        """Return the matrix by which players rotate and mirror the frames, or None."""
        return get_display_matrix(self.first)

    def get_sample_aspect_ratio(self, frame: av.VideoFrame) -> Fraction | None:
        """Return the pixel aspect ratio of `frame`, the latest frame yielded, or None if it is unspecified."""
        return None

    def get_icc_profile(self, frame: av.VideoFrame) -> bytes | None:
        """Return the ICC profile that defines the colours of `frame`, the latest frame yielded, or None."""
        return None

    def list_warnings(self) -> list[str]:
        """Return messages on what reading changed or skipped. Call it after the last item."""
        return []
