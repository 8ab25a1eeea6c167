"""An append-only file of a video track's encoded packets, which stays readable if its writer is killed.

A new encoder can continue a track after any prefix of its packets that holds every frame up to the prefix's last one,
so a job needs no extra keyframes to be resumable. Each record has a checksum, in place of a sync to disk.
"""

import shutil
import struct
import zlib
from array import array
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import av
import av.packet

from unshade.errors import OutputError
from unshade.media.source_log import get_source_logger

PREFIX = struct.Struct("<QI")
"""The size and the CRC-32 of the rest of a record."""
HEADER = struct.Struct("<5q?Q")
"""The fields of `Record` but the last two, and the size of the packet's data. The alpha plane's data follows that."""
ALPHA_SIDE_DATA: Any = "matroska_block_additional"
SPACE_CHECK_BYTES = 16 * 2**20
MIN_FREE_BYTES = 8 * SPACE_CHECK_BYTES

logger = get_source_logger(__name__)


class Record(NamedTuple):
    """One packet. `frame_index` counts the journal's frames in presentation order, from 0."""

    frame_index: int
    source_pts: int
    pts: int
    dts: int
    duration: int
    is_keyframe: bool
    data: bytes
    alpha_data: bytes


class Journal:
    """The packets in a file, which need not exist. Reading ends at the first invalid record.

    Args:
        path: the file.
        is_valid: an additional check of each record.

    Attributes:
        timestamps: the source's timestamp of each frame that the file held when it was opened, in order.
    """

    def __init__(self, path: Path, is_valid: Callable[[Record], bool] = lambda record: True) -> None:
        self.path = path
        self.timestamps = array("q")
        self._end_offsets = {0: 0}
        self._file: BinaryIO | None = None
        self._pending_frames: dict[int, tuple[int, int]] = {}
        self._frame_count = 0
        self._unchecked_bytes = 0
        pending_timestamps = {}
        for record, end_offset in _read_records(path):
            if not is_valid(record):
                break
            pending_timestamps[record.frame_index] = record.source_pts
            while len(self.timestamps) in pending_timestamps:
                self.timestamps.append(pending_timestamps.pop(len(self.timestamps)))
            if not pending_timestamps:
                self._end_offsets[len(self.timestamps)] = end_offset

    def list_resumable_counts(self) -> set[int]:
        """Return each number of frames, 0 included, after which the track can be continued."""
        return set(self._end_offsets)

    def start_recording(self, frame_count: int) -> None:
        """Discard all but the first `frame_count` frames, a member of `list_resumable_counts`, and append to them."""
        self._frame_count = frame_count
        self._file = self.path.open("ab")
        self._file.truncate(self._end_offsets[frame_count])

    def stop_recording(self) -> None:
        """Close the file. Later frames and packets are ignored."""
        file = self._file
        self._file = None
        if file:
            with suppress(OSError):
                file.close()

    def add_frame(self, pts: int, source_pts: int) -> None:
        """Note the next frame, before it is encoded, by its `pts` in the encoder and its `source_pts`."""
        if self._file:
            self._pending_frames[pts] = (self._frame_count, source_pts)
            self._frame_count += 1

    def add_packet(self, packet: "av.Packet[Any]") -> None:
        """Append the `packet` of a frame that `add_frame` noted. If the disk is nearly full, delete the journal."""
        if self._file is None:
            return
        if packet.pts not in self._pending_frames or packet.dts is None:
            self.stop_recording()
            return
        frame_index, source_pts = self._pending_frames.pop(packet.pts)
        header = HEADER.pack(
            frame_index, source_pts, packet.pts, packet.dts, packet.duration or 0, packet.is_keyframe, packet.size
        )
        alpha_data = bytes(packet.get_sidedata(ALPHA_SIDE_DATA)) if packet.has_sidedata(ALPHA_SIDE_DATA) else b""
        data = memoryview(packet)
        checksum = zlib.crc32(alpha_data, zlib.crc32(data, zlib.crc32(header)))
        prefix = PREFIX.pack(len(header) + len(data) + len(alpha_data), checksum)
        self._file.writelines([prefix, header, data, alpha_data])
        self._file.flush()
        self._unchecked_bytes += len(data)
        if self._unchecked_bytes > SPACE_CHECK_BYTES:
            self._unchecked_bytes = 0
            if shutil.disk_usage(self.path).free < MIN_FREE_BYTES:
                logger.warning("the disk is nearly full, so the job will not be resumable")
                self.stop_recording()
                self.path.unlink()


def read_packets(path: Path, frame_count: int) -> Iterator["av.Packet[Any]"]:
    """Yield the packets of the first `frame_count` frames in the journal at `path`, without a stream or a time base.

    Raises:
        OutputError: the journal holds fewer.
    """
    packet_count = 0
    for record, _ in islice(_read_records(path), frame_count):
        packet = create_packet(record.data, record.pts)
        packet.dts = record.dts
        packet.duration = record.duration
        packet.is_keyframe = record.is_keyframe
        if record.alpha_data:
            side_data_type = av.packet.packet_sidedata_type_from_literal(ALPHA_SIDE_DATA)
            side_data = av.packet.PacketSideData(side_data_type, len(record.alpha_data))  # type: ignore[call-arg]
            side_data.update(record.alpha_data)
            packet.set_sidedata(side_data)
        packet_count += 1
        yield packet
    if packet_count < frame_count:
        raise OutputError(f"{path}: was deleted or changed during the run")


def create_packet(data: bytes, pts: int) -> "av.Packet[Any]":
    """Return a packet with a copy of `data`, padded as FFmpeg requires, and with `pts` as both of its timestamps."""
    packet: av.Packet[Any] = av.Packet(len(data))
    packet.update(data)
    packet.pts = pts
    packet.dts = pts
    return packet


def _read_records(path: Path) -> Iterator[tuple[Record, int]]:
    """Yield each valid record, with the offset of its end."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        file_size = path.stat().st_size
        while len(prefix := file.read(PREFIX.size)) == PREFIX.size:
            size, checksum = PREFIX.unpack(prefix)
            if not HEADER.size <= size <= file_size - file.tell() or zlib.crc32(body := file.read(size)) != checksum:
                return
            *fields, data_size = HEADER.unpack_from(body)
            data_end = HEADER.size + data_size
            yield Record._make([*fields, body[HEADER.size : data_end], body[data_end:]]), file.tell()
