"""The box structure of MP4 and MOV files."""

import struct
from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple

HEADER_SIZE = 8


class Box(NamedTuple):
    """A box's type, and the offsets of its header and of the byte after it."""

    type: bytes
    start: int
    end: int


def iterate_boxes(data: mmap | bytearray, start: int, end: int) -> Iterator[Box]:
    """Yield sibling boxes.

    Args:
        data: the file, or a part of it.
        start: the offset of the first box.
        end: the offset of the end of their parent. The last box of a truncated file ends after it.
    """
    while start + HEADER_SIZE <= end:
        size, box_type = struct.unpack_from(">I4s", data, start)
        if size == 1:
            size = int.from_bytes(data[start + 8 : start + 16], "big")
        box = Box(box_type, start, start + size if size else end)
        yield box
        start = box.end


def pack_box(box_type: bytes, payload: bytes) -> bytes:
    """Return a box of type `box_type` that contains `payload`."""
    return struct.pack(">I4s", HEADER_SIZE + len(payload), box_type) + payload
