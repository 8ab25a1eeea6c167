"""Structural checks for the containers whose demuxers treat truncation or overwritten data as a normal end."""

import re
import struct
from collections.abc import Callable
from mmap import ACCESS_READ, mmap
from pathlib import Path

from unshade.media.mp4_boxes import iterate_boxes

TRUNCATED = "is truncated"
CORRUPT = "is damaged"

TS_PACKET_SIZES = {188: 188, 192: 188, 204: 204}
"""Each packet size, with the number of bytes from the sync byte to the packet's end."""
TS_SYNC_BYTE = b"G"
TS_SYNC_PACKETS = 5
TS_SEARCH_BYTES = 65536
OGG_HEADER_SIZE = 27
OGG_END_OF_STREAM = 4
GIF_EXTENSION = 0x21
GIF_IMAGE = 0x2C
GIF_TRAILER = 0x3B
JPEG_START = b"\xff\xd8\xff"
JPEG_END = b"\xff\xd9"
RIFF_UNKNOWN_SIZES = (0, 0xFFFFFFFF)
ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
ASF_BROADCAST = 1


def _check_transport_stream(data: mmap) -> str | None:
    """Check that every packet is complete and starts with the sync byte. A capture may start inside a packet."""
    for size, tail_size in TS_PACKET_SIZES.items():
        pattern = rb"(?=%b(?:.{%d}%b){%d})" % (TS_SYNC_BYTE, size - 1, TS_SYNC_BYTE, TS_SYNC_PACKETS - 1)
        starts = [match.start() for match in re.finditer(pattern, data[:TS_SEARCH_BYTES], re.DOTALL)]
        if starts:
            # A byte of an M2TS timestamp or of a PID can repeat the sync byte's value for a while.
            for start in (start for start in starts if start < starts[0] + size):
                if not data[start::size].strip(TS_SYNC_BYTE):
                    return None if (len(data) - start - tail_size) % size == 0 else TRUNCATED
            return CORRUPT
    return None


def _check_ogg(data: mmap) -> str | None:
    """Check that the last page is complete and ends its stream."""
    page = data.rfind(b"OggS\0")
    table = page + OGG_HEADER_SIZE
    if table > len(data) or not data[page + 5] & OGG_END_OF_STREAM:
        return TRUNCATED
    payload = table + data[table - 1]
    return TRUNCATED if payload + sum(data[table:payload]) > len(data) else None


def _check_gif(data: mmap) -> str | None:
    """Check that the blocks are complete. Some encoders omit the trailer after the last image."""

    def get_palette_size(flags: int) -> int:
        return 3 << ((flags & 7) + 1) if flags & 0x80 else 0

    try:
        offset = 13 + get_palette_size(data[10])
        introducer = None
        while (offset < len(data) or introducer != GIF_IMAGE) and (introducer := data[offset]) != GIF_TRAILER:
            if introducer not in (GIF_EXTENSION, GIF_IMAGE):
                return CORRUPT
            offset += 2 if introducer == GIF_EXTENSION else 11 + get_palette_size(data[offset + 9])
            while data[offset]:
                offset += data[offset] + 1
            offset += 1
    except IndexError:
        return TRUNCATED
    return None


def _check_apng(data: mmap) -> str | None:
    return TRUNCATED if data.rfind(b"IEND") < 0 else None


def _check_mjpeg(data: mmap) -> str | None:
    return TRUNCATED if data.rfind(JPEG_END) < data.rfind(JPEG_START) else None


def _check_riff(data: mmap) -> str | None:
    """Check the top-level chunks of an AVI or a WebP file. An AVI over 1 GB has several RIFF chunks."""
    end = 0
    while data[end : end + 4] == b"RIFF":
        size = int.from_bytes(data[end + 4 : end + 8], "little")
        if size in RIFF_UNKNOWN_SIZES:
            return None
        offset = end + 12
        end += 8 + size
        if end > len(data):
            return TRUNCATED
        while offset + 8 <= end:
            chunk_id, chunk_size = struct.unpack_from("<4sI", data, offset)
            if chunk_id == bytes(4):
                return CORRUPT
            offset += 8 + chunk_size + chunk_size % 2
    return None


def _check_asf(data: mmap) -> str | None:
    """Compare the file's size with the size in its header."""
    offset = data.find(ASF_FILE_PROPERTIES)
    file_size, flags = struct.unpack_from("<40xQ40xI", data, offset)
    return TRUNCATED if file_size > len(data) and not flags & ASF_BROADCAST else None


def _check_mp4_fragments(data: mmap) -> str | None:
    """Check the boxes from the first fragment on. Without fragments, the demuxer itself reports missing samples."""
    is_fragmented = False
    for box in iterate_boxes(data, 0, len(data)):
        is_fragmented = is_fragmented or box.type == b"moof"
        if is_fragmented and not box.type.isalnum():
            return CORRUPT
        if is_fragmented and box.end > len(data):
            return TRUNCATED
    return None


CHECKS: dict[str, Callable[[mmap], str | None]] = {
    "mpegts": _check_transport_stream,
    "ogg": _check_ogg,
    "gif": _check_gif,
    "apng": _check_apng,
    "mjpeg": _check_mjpeg,
    "jpeg_pipe": _check_mjpeg,
    "avi": _check_riff,
    "webp_anim": _check_riff,
    "asf": _check_asf,
    "mov": _check_mp4_fragments,
}


def check_container(path: Path, demuxer: str) -> str | None:
    """Check a file's structure.

    Args:
        path: a file that FFmpeg has opened.
        demuxer: the first of FFmpeg's names for its format.

    Returns:
        `TRUNCATED`, `CORRUPT`, or None if the structure is valid or `demuxer` has no check.
    """
    if demuxer not in CHECKS:
        return None
    with path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as data:
        return CHECKS[demuxer](data)
