"""The open outputs of a video job: video files, and images for each frame. Each can record a journal to resume from."""

import zlib
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import Any

import av
import numpy as np

from unshade.media.av_frames import convert_to_rgb, get_plane_arrays
from unshade.media.encoders import EncoderConfig
from unshade.media.frame_converter import FrameConverter
from unshade.media.frame_images import ImageBuilder
from unshade.media.image_io import strip_metadata, write_image
from unshade.media.journal import Journal, Record, create_packet, read_packets
from unshade.media.passes import PassName, quantise_pass, write_pass_image
from unshade.media.sequence_io import SequenceReader
from unshade.media.sequence_patterns import format_pattern
from unshade.media.source_log import get_source_logger
from unshade.media.video_source import VideoSource
from unshade.media.video_writer import VideoWriter
from unshade.media.views import View
from unshade.runtime.files.stages import CorrectedFrame

logger = get_source_logger(__name__)


class Output(ABC):
    """One output.

    Attributes:
        journal: the record of the frames that are written, or None if the job cannot be resumed.
    """

    journal: Journal | None

    @abstractmethod
    def restore_frames(self, frame_count: int) -> None:
        """Start with the first `frame_count` frames of the journal."""

    @abstractmethod
    def write_frame(self, corrected: CorrectedFrame) -> None:
        """Write the result or a pass of `corrected`.

        Raises:
            RetryError: the header that was written does not suit the frame.
            ValueError: the format cannot hold the frame.
        """

    @abstractmethod
    def write_packet(self, packet: "av.Packet[Any]") -> None:
        """Write a `packet` of another track, if the output has that track."""


class VideoOutput(Output):
    """Passes the result, or the pass called `pass_name`, to a `writer` that was opened with `encoder`."""

    def __init__(
        self, writer: VideoWriter, encoder: EncoderConfig, pass_name: PassName | None, journal_path: Path | None
    ) -> None:
        self.writer = writer
        self.journal = Journal(journal_path) if journal_path else None
        self._pass_name = pass_name
        self._pass_converter = FrameConverter(encoder.frame_format)
        self._frame_format = encoder.frame_format
        writer.journal = self.journal

    def restore_frames(self, frame_count: int) -> None:
        if self.journal:
            self.writer.add_stored_packets(read_packets(self.journal.path, frame_count))

    def write_frame(self, corrected: CorrectedFrame) -> None:
        if self._pass_name is None:
            self.writer.write(corrected.frame)
            return
        samples = np.atleast_3d(quantise_pass(corrected.passes[self._pass_name], self._pass_name))
        height, width, channel_count = samples.shape
        # A conversion is PyAV's only way to copy the interlacing flags, and scaling ensures that it makes a copy.
        template = convert_to_rgb(corrected.frame.reformat(16, 16), "gray16le" if channel_count == 1 else "gbrp16le")
        frame = template.reformat(width, height, interpolation="POINT")
        for plane, channel in zip(get_plane_arrays(frame), (1, 2, 0) if channel_count == 3 else (0,), strict=True):
            plane[:] = samples[..., channel]
        frame.color_trc = self._frame_format.color_trc
        frame.color_primaries = self._frame_format.color_primaries
        self.writer.write(self._pass_converter.convert_frame(frame, self._frame_format.sample_aspect_ratio))

    def write_packet(self, packet: "av.Packet[Any]") -> None:
        self.writer.write(packet)


class ImageOutput(Output):
    """Writes each frame as an upright image.

    Args:
        pattern: the files, in a directory that is created with the first; or with no `first_number`, the only file.
        source: the open source.
        first_number: the number of the first frame.
        view: what the result shows.
        pass_name: the pass to write in place of the result.
        journal_path: the file that lists the finished images, with their checksums.
    """

    def __init__(
        self,
        pattern: Path,
        source: VideoSource,
        *,
        first_number: int | None,
        view: View,
        pass_name: PassName | None,
        journal_path: Path | None,
    ) -> None:
        self._pattern = pattern
        self._builder = ImageBuilder(source)
        self._has_numbered_source = isinstance(source, SequenceReader)
        self._first_number = first_number
        self._view = view
        self._pass_name = pass_name
        self._frame_count = 0
        self.journal = Journal(journal_path, self._is_image_intact) if journal_path else None
        if first_number is not None and not pass_name and (source.tracks or source.cover_art):
            logger.warning("only its video frames are written, since an image sequence has no other tracks")
        if (ratio := source.get_sample_aspect_ratio(source.first)) not in (None, 1):
            logger.warning("its pixel aspect ratio of %s is dropped; the frames keep their stored size", ratio)

    def restore_frames(self, frame_count: int) -> None:
        self._frame_count = frame_count

    def write_frame(self, corrected: CorrectedFrame) -> None:
        pts = corrected.frame.pts or 0
        path = self._get_path(self._frame_count, pts)
        path.parent.mkdir(exist_ok=True)
        if self._pass_name:
            write_pass_image(self._builder.orient_pixels(corrected.passes[self._pass_name]), self._pass_name, path)
        else:
            image = self._builder.build_image(corrected.frame)
            if self._view == "matte":
                image = strip_metadata(image)
            if losses := [*image.losses, *write_image(image, path)]:
                logger.warning("not kept in its frames: %s", ", ".join(losses))
        self._frame_count += 1
        if self.journal:
            self.journal.add_frame(pts, pts)
            self.journal.add_packet(create_packet(_compute_checksum(path), pts))

    def write_packet(self, packet: "av.Packet[Any]") -> None:
        pass

    def _get_path(self, frame_index: int, pts: int) -> Path:
        if self._first_number is None:
            return self._pattern
        return format_pattern(self._pattern, self._first_number + (pts if self._has_numbered_source else frame_index))

    def _is_image_intact(self, record: Record) -> bool:
        with suppress(OSError):
            return record.data == _compute_checksum(self._get_path(record.frame_index, record.source_pts))
        return False


def _compute_checksum(path: Path) -> bytes:
    return zlib.crc32(path.read_bytes()).to_bytes(4, "little")
