"""Read a video file's frames and the packets of its other tracks, and detect lost data."""

import math
import threading
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from itertools import chain, islice
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.frame import PictureType

from unshade.core.pixel_formats import MAX_FRAME_PIXELS
from unshade.errors import ConfigError, MediaError
from unshade.media.av_frames import UNSPECIFIED, to_fraction
from unshade.media.container_checks import TRUNCATED
from unshade.media.damage import DamageDetector
from unshade.media.ffmpeg_log import subscribe_to_log
from unshade.media.file_types import PIPE, check_input
from unshade.media.packet_skipper import PacketSkipper
from unshade.media.pipes import open_standard_input
from unshade.media.timeline import PacketRetimer
from unshade.media.video_decoder import DECODER_OPTIONS, VideoDecoder
from unshade.media.video_source import SIZE_LIMIT, FrameOrPacket, SourceCodec, Trim, VideoSource

ELEMENTARY_STREAM_FORMATS = ("h264", "hevc", "m4v", "mpegvideo", "obu", "mjpeg", "jpeg_pipe", "mpjpeg")
"""Formats without timestamps, whose frame rate is often only a guess."""
CONTAINER_FORMATS = "mov,matroska,avi,mpegts,mpeg,flv,asf,mxf,ogg,nut,dv,gif,apng,webp_anim,ivf,yuv4mpegpipe"
"""The other demuxers that are allowed. Unrestricted, FFmpeg renders a text file as video, and follows playlists."""
INDEXED_FORMATS = ("mov", "matroska", "avi")
"""Containers that seek exactly."""
SKIPPABLE_FORMATS = ("mov", "matroska", "mpegts", "mpeg", "flv", "mxf", "nut", "dv", "ivf", "yuv4mpegpipe")
"""Containers whose packets have reliable timestamps and keyframe flags."""
DISCONTINUOUS_FORMATS = ("mpegts", "mpeg")
"""Containers whose clock may jump."""
STREAMING_FORMATS = ("flv", "ogg", "asf")
"""Containers in which a recording of a live stream starts at an arbitrary time."""
MAX_INTERLEAVE_SECONDS = 5
"""The maximum time between the packets of two tracks that are adjacent in a file."""
MAX_PRIMING_SECONDS = 0.05
"""The audio before an edit that a decoder needs: AAC's longest priming is 2112 samples."""
METADATA_ENCODING_OPTIONS: dict[str, Any] = (
    {"metadata_errors": "surrogateescape"} if int(av.__version__.split(".")[0]) < 19 else {}
)
"""Keeps tags that are not UTF-8 byte for byte. PyAV 19 always does, but JetPack 6's Python cannot have it."""


def open_container(path: Path) -> InputContainer:
    """Open a local file with one of the allowed demuxers.

    Args:
        path: the file, or `PIPE`.

    Returns:
        The container, which the caller must close.

    Raises:
        MediaError: the file is missing or empty, or no allowed demuxer can open it.
    """
    if path != PIPE:
        check_input(path)
    container_options = {
        "format_whitelist": ",".join([CONTAINER_FORMATS, *ELEMENTARY_STREAM_FORMATS]),
        "protocol_whitelist": "file",
        "merge_pmt_versions": "1",  # A track of joined transport streams continues where its PID changes.
    }
    warnings.filterwarnings("ignore", "The demuxer did not use these options.*merge_pmt_versions")
    try:
        container: InputContainer = av.open(
            open_standard_input() if path == PIPE else f"file:{path}",
            "r",
            options=dict(DECODER_OPTIONS),
            container_options=container_options,
            **METADATA_ENCODING_OPTIONS,
        )
    except av.FFmpegError as error:
        if path == PIPE:
            raise MediaError("-: standard input is empty, or is not a NUT, Matroska, Y4M or MPEG-TS stream") from error
        raise MediaError(f"{path}: is not a video or an image in a supported format, or is truncated") from error
    return container


def _list_tracks(container: InputContainer) -> list[av.stream.Stream]:
    """Return the tracks, without the single-image track in which an animated AVIF repeats its first frame."""
    is_animated_avif = container.metadata.get("major_brand") == "avis"
    return [track for track in container.streams if not (is_animated_avif and track.frames == 1)]


@contextmanager
def open_video(
    path: Path, trim: Trim | None = None, *, threads: int = 0, rate: Fraction | None = None
) -> Iterator["VideoReader"]:
    """Open a video file, and yield its reader.

    Args:
        path: the file, or `PIPE`.
        trim: the part to read; all by default.
        threads: the decoder's thread count; 0 lets FFmpeg choose.
        rate: the frame rate of a format in `ELEMENTARY_STREAM_FORMATS`. Other formats ignore it.

    Raises:
        ConfigError: `trim` starts after the last frame that can be decoded.
        MediaError: the file has no frame that can be decoded, or its frames exceed `MAX_FRAME_PIXELS`.
    """
    detector = DamageDetector(path)
    with ExitStack() as stack:
        stack.enter_context(subscribe_to_log(detector.add_log_record))  # Probing already demuxes the first seconds.
        container = stack.enter_context(open_container(path))
        video_tracks = [track for track in _list_tracks(container) if isinstance(track, av.VideoStream)]
        video_tracks = [track for track in video_tracks if Disposition.attached_pic not in track.disposition]
        if not video_tracks or video_tracks[0].codec_context is None:
            raise MediaError(f"{path}: has no video track that can be decoded")
        if video_tracks[0].codec_context.width * video_tracks[0].codec_context.height > MAX_FRAME_PIXELS:
            raise MediaError(f"{path}: is larger than {SIZE_LIMIT}")
        decoder = VideoDecoder(video_tracks[0], threads)
        stack.callback(decoder.close)
        yield VideoReader(path, container, video_tracks[0], decoder, detector, trim or Trim(), rate)


def read_frames(path: Path) -> Iterator[av.VideoFrame]:
    """Yield the decoded frames of the video file at `path`, without checking for lost data.

    Raises:
        MediaError: the file has no frame that can be decoded, or its frames exceed `MAX_FRAME_PIXELS`.
    """
    with open_video(path) as reader:
        yield from (item for item in reader if isinstance(item, av.VideoFrame))


class VideoReader(VideoSource):
    """The frames and packets of a file; see `open_video`. With `trim.start`, their time begins at zero."""

    def __init__(
        self,
        path: Path,
        container: InputContainer,
        stream: av.VideoStream,
        decoder: VideoDecoder,
        detector: DamageDetector,
        trim: Trim,
        rate: Fraction | None,
    ) -> None:
        super().__init__(trim)
        self.container = container
        self.stream = stream
        self.decoder = decoder
        self.demuxer = container.format.name.split(",")[0]
        self.metadata = container.metadata
        self.video_metadata = stream.metadata
        self.chapters = container.chapters()
        self._forced_rate = rate if self.demuxer in ELEMENTARY_STREAM_FORMATS else None
        self.rate = self._forced_rate or to_fraction(stream.guessed_rate or stream.average_rate) or Fraction(25)
        self.time_base = (None if self._forced_rate else to_fraction(stream.time_base)) or 1 / self.rate
        self._frame_ticks = max(1, round(1 / self.rate / self.time_base))
        self._detector = detector
        detector.set_formats(self.demuxer, decoder.context.name)
        self._retimer = PacketRetimer(stream.index)
        self._max_time = 0.0
        self._longest_gap = 0.0
        self._stopped_early = False
        self._can_seek = self.demuxer in INDEXED_FORMATS and path != PIPE
        self._skipper: PacketSkipper | None = None
        self._skip_pts = -math.inf
        self._scanned_pts: list[int | None] | None = []

        self._packets = self._seek_to_start()
        self._items = self._read_items(self._packets)
        self._buffered: deque[FrameOrPacket] = deque()
        for item in self._items:
            self._buffered.append(item)
            if isinstance(item, av.VideoFrame):
                self._set_first_frame(item)
                return
        if path == PIPE and self.demuxer == "mov" and not self._max_time:
            raise MediaError("-: this MP4 or MOV cannot be read without seeking; name the file, or pipe NUT")
        if trim.start:
            seconds = self._max_time - self._track_start
            raise ConfigError(f"{path}: ends at {seconds:.2f} s, before `start={trim.start:g}`")
        raise MediaError(f"{path}: is damaged, or is over {SIZE_LIMIT}; no frame of it can be decoded")

    def _seek_to_start(self) -> Iterator["av.Packet[Any]"]:
        """Compute the range of timestamps to read, and return the packets from a keyframe before it."""
        packets = self._demux_packets()
        self._track_start = 0.0 if self._forced_rate else float((self.stream.start_time or 0) * self.time_base)
        if self.demuxer in DISCONTINUOUS_FORMATS:
            packets = self._retimer.retime_packets(packets)
            packets = chain(list(islice(packets, 1)), packets)
            self._track_start = self._retimer.video_start
        # A tolerance of half a tick, for containers that round times to milliseconds.
        start = self._track_start + self.trim.start - min(float(self.time_base), 0.001) / 2
        self._trim_start = start if self.trim.start else -math.inf
        self._trim_end = start + self.trim.max_seconds
        if self.trim.start > MAX_INTERLEAVE_SECONDS and self._can_seek:
            self.container.seek(int((self._trim_start - MAX_INTERLEAVE_SECONDS) / self.time_base), stream=self.stream)
        return packets

    def _set_first_frame(self, frame: av.VideoFrame) -> None:
        self.first = frame
        self.codec = SourceCodec(self.decoder.context.codec.canonical_name, self.stream.codec_context.profile)
        self._has_icc_profile = frame.color_primaries == UNSPECIFIED and frame.side_data.get("ICC_PROFILE") is not None
        self.tracks = [track for track in _list_tracks(self.container) if track not in (self.stream, *self.cover_art)]
        container_start = Fraction(max(0, self.container.start_time or 0), av.time_base)
        if self.trim.start:
            self.origin = (frame.pts or 0) * self.time_base
            self.skipped_frames = round((float(self.origin) - self._track_start) * self.rate)
        elif self.demuxer in STREAMING_FORMATS:
            self.origin = container_start
        elif self.demuxer not in DISCONTINUOUS_FORMATS:
            self.start_time = container_start

    def estimate_frame_count(self) -> int | None:
        if not self.trim and self.stream.frames:
            return self.stream.frames
        if not self.container.duration:
            return None
        end = min(self._trim_end, self._track_start + self.container.duration / av.time_base)
        return max(
            1, round((end - max(self._trim_start, self._track_start)) * float(self.stream.average_rate or self.rate))
        )

    def __iter__(self) -> Iterator[FrameOrPacket]:
        shift = self._get_origin_pts()
        for item in self._iterate_items():
            if isinstance(item, av.VideoFrame):
                item.pts = (item.pts or 0) - shift
                self.frames_read += 1
            yield item

    def _get_origin_pts(self) -> int:
        return round(self.origin / self.time_base)

    def _iterate_items(self) -> Iterator[FrameOrPacket]:
        self._scanned_pts = None
        while (item := self._buffered.popleft() if self._buffered else next(self._items, None)) is not None:
            is_frame = isinstance(item, av.VideoFrame)
            if is_frame or not self.trim.start or (item.pts or 0) * item.time_base >= self.origin:
                yield item

    def skip_frames(self, pts: int, frame_count: int, *, keeps_packets: bool) -> Iterator["av.Packet[Any]"]:
        self.frames_read += frame_count
        self._skip_pts = pts + self._get_origin_pts()
        if self.demuxer in SKIPPABLE_FORMATS and self._skip_pts > (self._last_pts or 0):
            self._skipper = PacketSkipper(self._skip_pts)
            seek_pts = int(self._skip_pts - MAX_INTERLEAVE_SECONDS / self.time_base)
            if self._can_seek and not keeps_packets and seek_pts > (self._last_pts or 0):
                self.container.seek(seek_pts, stream=self.stream)
        for item in self._iterate_items():
            if not isinstance(item, av.VideoFrame):
                yield item
            elif (item.pts or 0) >= self._skip_pts:
                self._buffered.appendleft(item)
                return

    def scan_timestamps(self) -> list[int]:
        if self.demuxer not in SKIPPABLE_FORMATS or (timestamps := self._scanned_pts) is None:
            return []
        for packet in self._packets:
            if packet.stream_index == self.stream.index and not packet.is_discard:
                timestamps.append(packet.pts)
                if (packet.pts or 0) * self.time_base > self._trim_end + MAX_INTERLEAVE_SECONDS:
                    break
        known = {pts for pts in timestamps if pts is not None}
        if len(known) < len(timestamps):
            return []
        first_pts = self.first.pts or 0
        shift = self._get_origin_pts()
        return sorted(pts - shift for pts in known if pts >= first_pts and pts * self.time_base < self._trim_end)

    @property
    def has_errors(self) -> bool:
        return self._detector.decoder_error_count > 0

    def get_display_matrix(self) -> list[int] | None:
        if matrix := self.decoder.side_data.get("display_matrix"):
            return super().get_display_matrix() or np.frombuffer(matrix, np.int32).tolist()
        return super().get_display_matrix()

    def get_sample_aspect_ratio(self, frame: av.VideoFrame) -> Fraction | None:
        return self.decoder.get_sample_aspect_ratio(frame)

    def get_icc_profile(self, frame: av.VideoFrame) -> bytes | None:
        return bytes(self.first.side_data["ICC_PROFILE"]) if self._has_icc_profile else None

    def list_warnings(self) -> list[str]:
        times = [time for time in self._retimer.jump_times if self._trim_start < time < self._trim_end]
        if not times:
            return []
        return [f"its clock jumps at {times[0]:.2f} s; {len(times) + 1} segments are joined without a gap"]

    def describe_corruption(self) -> str | None:
        summary = f"{self.frames_read} frames were read, to {min(self._max_time, self._trim_end):.2f} s"
        stated_end = self._get_stated_end()
        frame_seconds = 1 / float(self.rate)
        tolerance = frame_seconds if self.demuxer == "mxf" else max(0.15, 2 * frame_seconds, 2 * self._longest_gap)
        if not self._stopped_early and self._max_time < stated_end - tolerance:
            return f"{TRUNCATED}: {summary} of {stated_end:.2f} s"
        self._detector.check_packet_count(
            self.stream, from_start=self.trim.start <= MAX_INTERLEAVE_SECONDS, to_end=not self._stopped_early
        )
        is_complete_trim = self._stopped_early and self._longest_gap < 1.5 * frame_seconds
        damage = self._detector.classify_damage(checks_container=not is_complete_trim)
        return damage and f"{damage}: {summary}"

    def _get_stated_end(self) -> float:
        """Return the header's duration, where the demuxer ends silently before it. An MP4's edit list may exceed it."""
        if self.demuxer in ("mxf", "ivf") or (self.demuxer == "mov" and not self.stream.frames):
            return float((self.stream.duration or 0) * self.time_base)
        return (self.container.duration or 0) / av.time_base if self.demuxer == "flv" else 0.0

    def _demux_packets(self) -> Iterator["av.Packet[Any]"]:
        """Yield the packets, except the empty ones, which mean a repeated frame and would drain the decoder."""
        try:
            for packet in self.container.demux():
                if packet.size:
                    yield packet
        except av.FFmpegError:
            self._detector.add_demuxer_error()

    def _read_items(self, packets: Iterator["av.Packet[Any]"]) -> Iterator[FrameOrPacket]:
        self._last_pts: int | None = None
        is_first_packet = True
        for packet in packets:
            is_video = packet.stream_index == self.stream.index
            if is_video and is_first_packet:
                is_first_packet = False
                self._detector.counts_decoder_errors = self._starts_at_keyframe(packet)
            if not self._stopped_early:
                self._detector.add_packet(packet, is_video=is_video)
            timestamp = packet.dts if packet.pts is None else packet.pts
            time = None if timestamp is None or self._forced_rate else float(timestamp * packet.time_base)
            if time is not None:
                self._max_time = max(self._max_time, time + float((packet.duration or 0) * packet.time_base))
                if self._stopped_early and time > self._trim_end + MAX_INTERLEAVE_SECONDS:
                    return
            track = self.container.streams[packet.stream_index]
            if is_video:
                if self._scanned_pts is not None and not packet.is_discard:
                    self._scanned_pts.append(packet.pts)
                yield from self._decode_unless_skipped(packet)
            elif Disposition.attached_pic in track.disposition:
                self.cover_art.setdefault(track, bytes(packet))
            elif time is not None and self._trim_start <= time < self._trim_end:
                is_priming = -MAX_PRIMING_SECONDS <= time - self._track_start < 0
                if is_priming or not packet.is_discard:  # An edit list hides the packets flagged as discarded.
                    yield packet
            self._detector.thread_id = threading.get_ident()
        yield from self._decode_unless_skipped(None)

    def _decode_unless_skipped(self, packet: "av.Packet[Any] | None") -> Iterator[av.VideoFrame]:
        if (skipper := self._skipper) is None:
            yield from self._decode_packet(packet)
            return
        packets = skipper.add_packet(packet)
        if packets and skipper.has_gap:
            skipper.has_gap = False
            self.decoder.context.flush_buffers()
            self._last_pts = None
            self._detector.counts_decoder_errors = False  # An open group of pictures refers to a skipped frame.
        if skipper.has_reached_target:
            self._skipper = None
        for buffered_packet in packets:
            yield from self._decode_packet(buffered_packet)
        if packet is None:
            yield from self._decode_packet(None)

    def _starts_at_keyframe(self, first_packet: "av.Packet[Any]") -> bool:
        """Return True if every packet from `first_packet` on must decode. A damaged keyframe loses its own flag."""
        if self.demuxer in INDEXED_FORMATS and len(entries := self.stream.index_entries):
            return entries[0].is_keyframe and entries[0].timestamp <= (first_packet.pts or 0)
        return first_packet.is_keyframe and self.demuxer not in DISCONTINUOUS_FORMATS

    def _decode_packet(self, packet: "av.Packet[Any] | None") -> Iterator[av.VideoFrame]:
        if self._stopped_early:
            self._detector.counts_decoder_errors = False
            return
        try:
            frames = self.decoder.decode_packet(packet)
        except av.FFmpegError:
            self._detector.add_decoder_error()
            return
        for frame in frames:
            previous_time = -math.inf if self._last_pts is None else float(self._last_pts * self.time_base)
            time = float(self._assign_timestamp(frame) * self.time_base)
            self._max_time = max(self._max_time, time + float(frame.duration * self.time_base))
            if time >= self._trim_start and previous_time > -math.inf:
                self._longest_gap = max(self._longest_gap, time - previous_time)
            if time >= self._trim_end:
                self._stopped_early = True
                return
            if (frame.pts or 0) < self._skip_pts:
                continue
            self._detector.counts_decoder_errors = True
            if frame.key_frame and previous_time < self._trim_start and time - self._trim_start < 1 / self.rate:
                self._detector.decoder_error_count = 0  # Errors before this keyframe cannot affect the trim.
            if frame.is_corrupt:
                self._detector.add_decoder_error()
            if time >= self._trim_start:
                yield frame

    def _assign_timestamp(self, frame: av.VideoFrame) -> int:
        """Set and return an increasing `frame.pts`, as encoders require, and let the encoder choose the frame type."""
        pts = frame.pts
        if self._forced_rate:
            pts = None
            frame.duration = 0
        elif self.demuxer == "avi" and frame.dts is not None:
            # AVI stores no presentation times, so its B-frames come with timestamps that are out of order.
            pts = frame.dts - self.decoder.context.reorder_depth * self._frame_ticks
        elif self.demuxer == "avi":
            pts = None
        if pts is None:
            pts = 0 if self._last_pts is None else self._last_pts + self._frame_ticks
        elif self._last_pts is not None and pts <= self._last_pts:
            pts = self._last_pts + max(1, self._frame_ticks // 2)  # Less than a frame, so that later frames catch up.
        frame.pts = pts
        frame.time_base = self.time_base
        frame.duration = frame.duration or self._frame_ticks
        frame.pict_type = PictureType.NONE
        self._last_pts = pts
        return pts
