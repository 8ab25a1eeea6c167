"""EXIF tags, copied with their types and bytes.

Pillow's writer replaces every non-ASCII character with "?", changes types, and raises on the irregular tags that
cameras write. tifffile writes no nested IFD.
"""

import struct
from io import SEEK_END, BytesIO
from typing import BinaryIO, NamedTuple, TypeAlias

from PIL.ExifTags import IFD, Base

EXIF_HEADER = b"Exif\0\0"
BYTE_ORDERS = {b"II": "<", b"MM": ">"}
SHORT = 3
LONG = 4
TYPE_SIZES = {1: 1, 2: 1, SHORT: 2, LONG: 4, 5: 8, 6: 1, 7: 1, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8}
FIRST_IFD_OFFSET = 8
NESTED_IFDS: dict[int | None, tuple[int, ...]] = {None: (IFD.Exif, IFD.GPSInfo), IFD.Exif: (IFD.Interop,)}
STORAGE_TAGS = frozenset(
    {
        *range(Base.NewSubfileType, Base.DocumentName),
        Base.StripOffsets,
        *range(Base.SamplesPerPixel, Base.XResolution),
        Base.PlanarConfiguration,
        *range(Base.FreeOffsets, Base.ResolutionUnit),
        Base.PageNumber,
        Base.Predictor,
        *range(Base.ColorMap, Base.JPEGTables + 1),
        *range(Base.JPEGProc, Base.YCbCrPositioning),
        Base.ReferenceBlackWhite,
        *(Base.XMLPacket, Base.IPTCNAA, Base.ImageResources, Base.InterColorProfile),
        37724,  # Photoshop's layers.
    }
)
"""Tags of the first IFD that describe how one file stores its pixels, or that hold metadata other than EXIF."""


class Tag(NamedTuple):
    """An IFD entry. `data` is in the file's byte order."""

    data_type: int
    value_count: int
    data: bytes


Tags: TypeAlias = dict[int, "Tag | Tags"]


def read_ifd(
    stream: BinaryIO, offset: int, byte_order: str, *, is_bigtiff: bool = False, group: int | None = None
) -> Tags:
    """Read an IFD and those nested in it. `STORAGE_TAGS`, and entries that are out of bounds, are skipped.

    Args:
        stream: the TIFF file or EXIF block.
        offset: the IFD's offset in `stream`.
        byte_order: "<" or ">".
        is_bigtiff: whether counts and offsets have 64 bits.
        group: the tag that points to the IFD, or None for the first.

    Returns:
        The entries by tag, with a nested IFD in place of its pointer.
    """
    size = stream.seek(0, SEEK_END)

    def read_bytes(start: int, length: int) -> bytes:
        stream.seek(min(start, size))
        return stream.read(min(length, size))

    def parse_integer(data: bytes) -> int:
        return int.from_bytes(data, "little" if byte_order == "<" else "big")

    count_size = 8 if is_bigtiff else 2
    entry = struct.Struct(byte_order + ("HHQ8s" if is_bigtiff else "HHI4s"))
    table = read_bytes(offset + count_size, parse_integer(read_bytes(offset, count_size)) * entry.size)
    tags: Tags = {}
    for code, data_type, count, field in entry.iter_unpack(table[: len(table) - len(table) % entry.size]):
        if code in NESTED_IFDS.get(group, ()):
            pointer = parse_integer(field[: 4 if data_type in (LONG, 13) else 8])
            if pointer and (nested := read_ifd(stream, pointer, byte_order, is_bigtiff=is_bigtiff, group=code)):
                tags[code] = nested
        elif data_type in TYPE_SIZES and (group or code not in STORAGE_TAGS):
            length = count * TYPE_SIZES[data_type]
            data = field[:length] if length <= len(field) else read_bytes(parse_integer(field), length)
            if 0 < length == len(data):
                tags[code] = Tag(data_type, count, data)
    return tags


def serialise_ifd(tags: Tags, offset: int, byte_order: str) -> bytes:
    """Return a classic TIFF IFD of `tags`, followed by its values, as it is stored at the even `offset`."""
    table = struct.pack(byte_order + "H", len(tags))
    values = b""
    for code in sorted(tags):
        tag = tags[code]
        value_offset = offset + 6 + 12 * len(tags) + len(values)
        field = struct.pack(byte_order + "I", value_offset)
        if isinstance(tag, dict):
            values += serialise_ifd(tag, value_offset, byte_order)
            tag = Tag(LONG, 1, field)
        if len(tag.data) > 4:
            values += tag.data + bytes(len(tag.data) % 2)
        else:
            field = tag.data
        table += struct.pack(byte_order + "HHI4s", code, tag.data_type, tag.value_count, field)
    return table + bytes(4) + values


def parse_exif(exif: bytes) -> tuple[Tags, str]:
    """Return the tags of an EXIF block, without its thumbnail, and its byte order.

    Raises:
        ValueError: `exif` has no TIFF header.
    """
    block = exif.removeprefix(EXIF_HEADER).removeprefix(EXIF_HEADER)
    if len(block) < FIRST_IFD_OFFSET or block[:2] not in BYTE_ORDERS:
        raise ValueError("the EXIF block has no TIFF header")
    byte_order = BYTE_ORDERS[block[:2]]
    return read_ifd(BytesIO(block), struct.unpack_from(byte_order + "I", block, 4)[0], byte_order), byte_order


def serialise_exif(tags: Tags, byte_order: str) -> bytes | None:
    """Return the EXIF block of `tags`, whose data is in `byte_order`, or None if there are none."""
    header = struct.pack(byte_order + "2sHI", b"II" if byte_order == "<" else b"MM", 42, FIRST_IFD_OFFSET)
    return EXIF_HEADER + header + serialise_ifd(tags, FIRST_IFD_OFFSET, byte_order) if tags else None
