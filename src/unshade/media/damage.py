"""Decide whether a video file lost data, from its packets, its frames, FFmpeg's log and its structure."""

import logging
import math
import re
import threading
from pathlib import Path
from typing import Any

import av

from unshade.media.container_checks import CORRUPT, TRUNCATED, check_container
from unshade.media.file_types import PIPE

DEMUXER_MESSAGES = {
    "matroska": r"EBML number|exceeds containing master|exceeds max length|Invalid track number|ended prematurely",
    "mov": r"partial file",
    "mpegts": r"PES packet size mismatch",
    "ogg": r"CRC mismatch",
    "asf": r"ff asf (skip|bad header)|packet.* invalid|invalid (pad|packet)",
    "flv": r"Packet mismatch",
    "mxf": r"sync lost",
    "nut": r"checksum mismatch",
}
"""Log messages that mean skipped data, by demuxer. Valid files cause many other warnings and errors."""
DECODER_MESSAGES = {
    "mjpeg": r"overread|error y=",
    "gif": r"LZW decode failed",
    "hevc": r"Error constructing the frame RPS",
}
"""Log messages that mean an incomplete or dropped frame, for the decoders that flag neither."""
TRUNCATION_MESSAGES = r"ended prematurely|partial file"
NONZERO_AUDIO = ("aac", "ac3", "eac3", "mp2", "mp3", "dts", "flac")
"""Codecs in which a packet of only zero bytes is invalid. Audio that is copied is not decoded."""
JOIN_PACKETS = 3
"""Where transport streams were joined, a keyframe comes within this many packets of the one flagged as corrupt."""


def _get_codec_name(packet: "av.Packet[Any]") -> str | None:
    context = packet.stream.codec_context if packet.stream else None
    return context.codec.canonical_name if context else None


class DamageDetector:
    """Collects the evidence of lost data while one file is read.

    Attributes:
        decoder_error_count: the number of packets and frames that could not be decoded completely.
        counts_decoder_errors: False until decoding can succeed, since a recording may start between keyframes.
        thread_id: the thread that is reading, which distinguishes this file's log records from those of another.
    """

    def __init__(self, path: Path) -> None:
        self.decoder_error_count = 0
        self.counts_decoder_errors = False
        self.thread_id = threading.get_ident()
        self._path = path
        self._demuxer = ""
        self._decoder = ""
        self._demuxer_error_count = 0
        self._is_truncated = False
        self._video_packet_count = 0
        self._first_video_byte = 0
        self._last_video_byte = 0
        self._flagged_packets: list[int] = []

    def set_formats(self, demuxer: str, decoder: str) -> None:
        """Record FFmpeg's names for the file's `demuxer` and its video `decoder`."""
        self._demuxer = demuxer
        self._decoder = decoder

    def add_log_record(self, record: logging.LogRecord) -> None:
        """Count `record` if it reports that data of this file was lost."""
        name = record.name.removeprefix("libav.").split(",")[0]
        message = record.getMessage()
        is_own_thread = record.thread == self.thread_id
        if name in DECODER_MESSAGES:
            # Only the HEVC decoder logs from its worker threads.
            if (
                name == self._decoder
                and (is_own_thread or name == "hevc")
                and re.search(DECODER_MESSAGES[name], message)
            ):
                self.add_decoder_error()
        elif is_own_thread and name in DEMUXER_MESSAGES and re.search(DEMUXER_MESSAGES[name], message):
            self.add_demuxer_error()
            self._is_truncated = self._is_truncated or bool(re.search(TRUNCATION_MESSAGES, message))

    def add_demuxer_error(self) -> None:
        """Count data that the demuxer skipped."""
        self._demuxer_error_count += 1

    def add_decoder_error(self) -> None:
        """Count a packet or a frame that could not be decoded completely."""
        if self.counts_decoder_errors:
            self.decoder_error_count += 1

    def add_packet(self, packet: "av.Packet[Any]", *, is_video: bool) -> None:
        """Inspect a demuxed `packet`; `is_video` is True if it belongs to the track that is decoded."""
        if is_video:
            self._video_packet_count += 1
            self._first_video_byte = self._first_video_byte or packet.pos or 0
            self._last_video_byte = (packet.pos or 0) + packet.size
        elif _get_codec_name(packet) in NONZERO_AUDIO and not any(memoryview(packet)):
            self.add_decoder_error()
        if self._demuxer != "mpegts":
            if packet.is_corrupt:
                self.add_decoder_error()
        elif is_video:
            # The flag means only that a continuity counter jumped, which it also does where two files were joined.
            if packet.is_corrupt and self.counts_decoder_errors:
                self._flagged_packets.append(self._video_packet_count)
            while packet.is_keyframe and self._flagged_packets:
                if self._video_packet_count - self._flagged_packets[-1] >= JOIN_PACKETS:
                    break
                self._flagged_packets.pop()

    def check_packet_count(self, stream: av.VideoStream, *, from_start: bool, to_end: bool) -> None:
        """Compare the packets that were added with what the container holds.

        Args:
            stream: the video track.
            from_start: whether reading began at the track's start.
            to_end: whether reading went on to its end.
        """
        if self._demuxer == "avi":
            # A lost chunk moves all later frames in time, so it matters outside a trim too.
            start = 0 if from_start else self._first_video_byte
            end = math.inf if to_end else self._last_video_byte
            entries = [entry for entry in stream.index_entries if entry.size and start <= entry.pos < end]
            self.decoder_error_count += max(0, len(entries) - self._video_packet_count)
        if self._demuxer == "yuv4mpegpipe" and to_end and self._path != PIPE:
            self._is_truncated = self._last_video_byte < self._path.stat().st_size

    def classify_damage(self, *, checks_container: bool) -> str | None:
        """Return `TRUNCATED`, `CORRUPT`, or None if no data was lost.

        Args:
            checks_container: whether to use the evidence that has no timestamp, and so may lie outside a trim.
        """
        if checks_container:
            if self._is_truncated:
                return TRUNCATED
            if self._path != PIPE and (damage := check_container(self._path, self._demuxer)):
                return damage
            if self._demuxer_error_count or self._flagged_packets:
                return CORRUPT
        return CORRUPT if self.decoder_error_count else None
