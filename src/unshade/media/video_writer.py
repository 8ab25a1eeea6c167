"""Write a video file with the timestamps, tags, tracks, chapters and metadata of its source."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.container import OutputContainer

from unshade.media import spherical
from unshade.media.audio_tracks import ConvertedAudio
from unshade.media.encoders import EncoderConfig
from unshade.media.file_types import PIPE
from unshade.media.journal import Journal
from unshade.media.pipes import StandardOutput
from unshade.media.retry import OutputRequirements, RetryError
from unshade.media.source_log import get_source_logger
from unshade.media.timecode import shift_timecode
from unshade.media.tracks import Track, add_cover_art, add_track, filter_metadata
from unshade.media.video_reader import METADATA_ENCODING_OPTIONS
from unshade.media.video_source import FrameOrPacket, VideoSource
from unshade.media.video_track import CONSTANT_RATE_MUXERS, DISPLAY_MATRIX_MUXERS, add_video_stream, encode_frame
from unshade.media.views import View

MAX_AVI_RATE = 1000
MAX_JITTER = 0.9
"""The frame periods by which a frame may be moved to follow the one before it."""

logger = get_source_logger(__name__)


@contextmanager
def open_writer(
    path: Path, muxer: str, source: VideoSource, encoder: EncoderConfig, view: View, requirements: OutputRequirements
) -> Iterator["VideoWriter"]:
    """Yield a writer, and complete its file if the block succeeds. What is converted or dropped is logged.

    Args:
        path: the file, or `PIPE`.
        muxer: FFmpeg's name for the container.
        source: supplies the timing, the other tracks and the metadata.
        encoder: the video encoder's configuration.
        view: a matte gets no other track and no metadata but the timecode, since those can hold a location.
        requirements: what earlier attempts found. It is updated before `RetryError` is raised.

    Raises:
        ValueError: the container cannot hold the source's rotation.
    """
    settings = {"strict": "unofficial"} if muxer == "yuv4mpegpipe" else {}  # Y4M's extension for more than 8 bits.
    spherical_box = b""
    boxes = b""
    if muxer in ("mp4", "mov"):
        if view != "compare":
            spherical_box = spherical.pack_spherical_box(source.first)
            boxes = spherical.pack_stereo_box(source.first) + spherical_box
        # Phones name their tags in reverse DNS, which MP4 holds only in a form that fewer players read titles from.
        metadata_flag = "+use_metadata_tags" if any("." in key for key in source.metadata) else ""
        settings["movflags"] = f"{'-' if boxes else '+'}faststart{metadata_flag}"
    if spherical.is_spherical(source.first) and not spherical_box:
        logger.warning(
            "its spherical (360-degree) mapping is dropped; .mp4 and .mov hold equirectangular and cubemap ones"
        )
    target: Any = StandardOutput() if path == PIPE else nullcontext(f"file:{path}")
    with (
        target as file,
        av.open(file, "w", muxer, container_options=settings, **METADATA_ENCODING_OPTIONS) as container,
    ):
        writer = VideoWriter(container, source, encoder, view, requirements)
        yield writer
        writer.finish()
    if boxes:
        spherical.add_sample_entry_boxes(path, boxes)


def _trim_chapters(source: VideoSource, origin: Fraction) -> Iterator[Any]:
    """Yield the chapters, clipped to `source.trim` and relative to `origin`."""
    for chapter in source.chapters:
        unit = float(chapter["time_base"] or 1)
        start = min(max(0.0, chapter["start"] * unit - float(origin)), source.trim.max_seconds)
        end = min(max(0.0, chapter["end"] * unit - float(origin)), source.trim.max_seconds)
        if end > start or not source.trim:
            yield chapter | {"start": round(start / unit), "end": round(end / unit)}


def _convert_metadata(metadata: dict[str, str], source: VideoSource, view: View) -> dict[str, str]:
    timecodes = {
        key: shift_timecode(value, source.skipped_frames, source.rate)
        for key, value in metadata.items()
        if key.lower() == "timecode"
    }
    return timecodes if view == "matte" else filter_metadata(metadata) | timecodes


class VideoWriter:
    """Encodes frames, and passes the source's other tracks through; see `open_writer`.

    Attributes:
        journal: if it is set, it records each encoded packet.
    """

    def __init__(
        self,
        container: OutputContainer,
        source: VideoSource,
        encoder: EncoderConfig,
        view: View,
        requirements: OutputRequirements,
    ) -> None:
        self.journal: Journal | None = None
        self._container = container
        self._muxer = container.format.name
        self._requirements = requirements
        self._rate = source.rate * (requirements.rate_multiplier if self._muxer == "avi" else 1)
        self._last_index = -1
        self._last_dts: int | None = None
        self._stored_packets: Iterator[av.Packet[Any]] = iter(())
        self._next_stored_packet: av.Packet[Any] | None = None
        self._source_origin = source.origin
        self._video_origin = Fraction(0)
        if self._muxer in CONSTANT_RATE_MUXERS:
            # Every track starts at zero. Where the audio starts earlier, AVI repeats the first frame; MXF cuts it.
            first_time = (source.first.pts or 0) * source.time_base - source.origin
            lead_frames = max(0, math.floor((first_time - source.start_time) * self._rate))
            self._video_origin = first_time - lead_frames / self._rate if self._muxer == "avi" else first_time
        self._stream = add_video_stream(container, source, encoder, view, self._rate)
        self._stream.metadata.update(_convert_metadata(source.video_metadata, source, view))
        self._set_stereo_mode(source, view)
        container.metadata.update(_convert_metadata(source.metadata, source, view))
        self._tracks: dict[int, Track] = {}
        cover_packets = []
        if view != "matte":
            origin = source.origin + self._video_origin
            container.set_chapters(list(_trim_chapters(source, origin)))
            for stream in source.tracks:
                if track := add_track(container, stream, origin, requirements):
                    self._tracks[stream.index] = track
            cover_packets = [add_cover_art(container, stream, image) for stream, image in source.cover_art.items()]
        if self._muxer == "mxf":  # It has one timecode, for the whole file.
            container.metadata.update({key: value for key, value in self._stream.metadata.items() if key == "timecode"})
        container.start_encoding()
        container.mux(list(filter(None, cover_packets)))

    def _set_stereo_mode(self, source: VideoSource, view: View) -> None:
        if not (mode := spherical.get_stereo_mode(source.first)):
            return
        if view == "compare" or self._muxer not in DISPLAY_MATRIX_MUXERS:
            self._stream.metadata.pop("stereo_mode", None)
            logger.warning("its stereoscopic 3D tag is dropped")
        elif self._muxer in ("matroska", "webm"):
            self._stream.metadata.setdefault("stereo_mode", mode[1])

    def write(self, item: FrameOrPacket) -> None:
        """Encode `item` if it is a frame, or pass it to its track if it is a packet.

        Raises:
            RetryError: the header that was written does not suit `item`.
        """
        if isinstance(item, av.VideoFrame):
            self._mux_stored_packets(math.inf)
            source_pts = item.pts or 0
            if self._muxer == "avi":
                self._set_avi_index(item)
            if self.journal:
                self.journal.add_frame(item.pts or 0, source_pts)
            self._encode_frame(item)
        elif track := self._tracks.get(item.stream_index):
            if self._next_stored_packet is not None:
                self._mux_stored_packets(float((item.pts or 0) * item.time_base - self._source_origin))
            track.write(item)

    def add_stored_packets(self, packets: Iterable["av.Packet[Any]"]) -> None:
        """Start the video track with `packets` from journals. They are interleaved with the other tracks' packets."""
        self._stored_packets = iter(packets)
        self._next_stored_packet = next(self._stored_packets, None)

    def _mux_stored_packets(self, end_seconds: float) -> None:
        while (packet := self._next_stored_packet) is not None:
            time_base = self._stream.codec_context.time_base
            if float((packet.dts or 0) * time_base) > end_seconds:
                return
            if self._muxer == "avi":
                self._last_index = packet.pts or 0
            packet.stream = self._stream
            packet.time_base = time_base
            self._mux_video_packet(packet)
            self._next_stored_packet = next(self._stored_packets, None)

    def _encode_frame(self, frame: av.VideoFrame | None) -> None:
        for packet in encode_frame(self._stream, frame):
            if self.journal:
                self.journal.add_packet(packet)
            self._mux_video_packet(packet)

    def _mux_video_packet(self, packet: "av.Packet[Any]") -> None:
        if self._muxer in ("mxf", "yuv4mpegpipe"):
            self._mux_at_constant_rate(packet)
            return
        if self._last_dts is not None and packet.dts is not None and packet.pts is not None:
            # Each encoder extrapolates its first decoding times, which at a variable rate may overlap earlier ones.
            packet.dts = min(max(packet.dts, self._last_dts + 1), packet.pts)
        self._last_dts = packet.dts
        self._container.mux(packet)

    def _mux_at_constant_rate(self, packet: "av.Packet[Any]") -> None:
        """Repeat or drop an intra-coded `packet` as needed to keep the video in sync with the audio."""
        position = ((packet.pts or 0) * packet.time_base - self._video_origin) * self._rate
        first_index = self._last_index + 1
        if abs(position - first_index) > MAX_JITTER:
            logger.warning("%s has a constant rate, so frames are repeated or dropped to keep time", self._muxer)
            self._last_index = max(self._last_index, round(position))
        else:
            self._last_index = first_index
        for index in range(first_index, self._last_index + 1):
            packet.time_base = 1 / self._rate
            packet.pts = index
            packet.dts = index
            packet.duration = 1
            self._container.mux(packet)

    def _set_avi_index(self, frame: av.VideoFrame) -> None:
        """Give `frame` a period of its own at the constant rate. The muxer repeats a frame over the unused ones."""
        position = ((frame.pts or 0) * frame.time_base - self._video_origin) * self._rate
        index = self._last_index + 1
        if index - position > MAX_JITTER and 2 * self._rate <= MAX_AVI_RATE:
            self._requirements.rate_multiplier *= 2
            raise RetryError
        if index and position - index > MAX_JITTER:
            index = round(position)
        frame.pts = index
        frame.duration = 1
        frame.time_base = 1 / self._rate
        self._last_index = index

    def finish(self) -> None:
        """Flush the encoders."""
        self._mux_stored_packets(math.inf)
        self._encode_frame(None)
        # The MXF muxer drops the frames that follow the end of an audio track.
        min_seconds = (self._last_index + 1) / self._rate if self._muxer == "mxf" else Fraction(0)
        for track in self._tracks.values():
            if isinstance(track, ConvertedAudio):
                track.finish(min_seconds)

    def count_audio_errors(self) -> int:
        """Return the number of audio packets that had to be converted and could not be decoded."""
        return sum(track.error_count for track in self._tracks.values() if isinstance(track, ConvertedAudio))
