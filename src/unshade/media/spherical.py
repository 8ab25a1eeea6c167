"""Keep the tags of 360-degree and stereoscopic video, which PyAV can read but not write."""

import struct
from mmap import ACCESS_READ, mmap
from pathlib import Path

import av

from unshade.media.mp4_boxes import HEADER_SIZE, Box, iterate_boxes, pack_box

EQUIRECTANGULAR = (0, 2)
CUBEMAP = 1
HALF_EQUIRECTANGULAR = 3
RECTILINEAR = 4
"""Values of FFmpeg's `AVSphericalProjection`."""
QUARTER = 2**30
"""A quarter of the projection, as a bound in 0.32 fixed point."""
STEREO_MODES = {1: (2, "left_right"), 2: (1, "top_bottom")}
"""The `st3d` box's and Matroska's value for each `AVStereo3DType` that both have."""
VERSION_AND_FLAGS = bytes(4)
SAMPLE_TABLE_PATH = (b"trak", b"mdia", b"minf", b"stbl", b"stsd")
VISUAL_SAMPLE_ENTRY_SIZE = 86


def _read_side_data(frame: av.VideoFrame, name: str, layout: str) -> tuple[int, ...] | None:
    data = frame.side_data.get(name)
    return None if data is None else struct.unpack_from(layout, bytes(data))


def is_spherical(frame: av.VideoFrame) -> bool:
    """Return True if `frame` is tagged with a projection other than a flat one."""
    return _read_side_data(frame, "SPHERICAL", "i") not in (None, (RECTILINEAR,))


def get_stereo_mode(frame: av.VideoFrame) -> tuple[int, str] | None:
    """Return the MP4 and the Matroska value for the layout of the two views in `frame`, or None."""
    (stereo_type,) = _read_side_data(frame, "STEREO3D", "i") or (0,)
    return STEREO_MODES.get(stereo_type)


def pack_stereo_box(frame: av.VideoFrame) -> bytes:
    """Return the `st3d` box of Spherical Video V2 for `frame`, or no bytes if it has one view."""
    mode = get_stereo_mode(frame)
    return pack_box(b"st3d", VERSION_AND_FLAGS + bytes([mode[0]])) if mode else b""


def pack_spherical_box(frame: av.VideoFrame) -> bytes:
    """Return the `sv3d` box of Spherical Video V2 for `frame`, or no bytes if the box cannot describe it."""
    if (mapping := _read_side_data(frame, "SPHERICAL", "4i5I")) is None:
        return b""
    projection, yaw, pitch, roll, left, top, right, bottom, padding = mapping
    if projection in EQUIRECTANGULAR:
        layout = pack_box(b"equi", VERSION_AND_FLAGS + struct.pack(">4I", top, bottom, left, right))
    elif projection == HALF_EQUIRECTANGULAR:
        layout = pack_box(b"equi", VERSION_AND_FLAGS + struct.pack(">4I", 0, 0, QUARTER, QUARTER))
    elif projection == CUBEMAP:
        layout = pack_box(b"cbmp", VERSION_AND_FLAGS + struct.pack(">2I", 0, padding))
    else:
        return b""
    pose = pack_box(b"prhd", VERSION_AND_FLAGS + struct.pack(">3i", yaw, pitch, roll))
    return pack_box(b"sv3d", pack_box(b"svhd", VERSION_AND_FLAGS + b"Unshade\0") + pack_box(b"proj", pose + layout))


def add_sample_entry_boxes(path: Path, boxes: bytes) -> None:
    """Add boxes to the sample entry of an MP4 or MOV file's first track.

    Args:
        path: a file whose `moov` box comes last, so that no sample moves.
        boxes: the packed boxes.
    """
    with path.open("r+b") as file:
        with mmap(file.fileno(), 0, access=ACCESS_READ) as data:
            moov = next(box for box in iterate_boxes(data, 0, len(data)) if box.type == b"moov")
            movie = bytearray(data[moov.start : moov.end])
        parents = [Box(moov.type, 0, len(movie))]
        for box_type in SAMPLE_TABLE_PATH:
            children = iterate_boxes(movie, parents[-1].start + HEADER_SIZE, parents[-1].end)
            parents.append(next(box for box in children if box.type == box_type))
        parents.append(next(iterate_boxes(movie, parents[-1].start + 2 * HEADER_SIZE, parents[-1].end)))
        # The boxes go before the four zero bytes that may end a QuickTime sample entry.
        offset = parents[-1].start + VISUAL_SAMPLE_ENTRY_SIZE
        offset = max((box.end for box in iterate_boxes(movie, offset, parents[-1].end)), default=offset)
        movie[offset:offset] = boxes
        for parent in parents:
            struct.pack_into(">I", movie, parent.start, parent.end - parent.start + len(boxes))
        file.seek(moov.start)
        file.write(movie)
