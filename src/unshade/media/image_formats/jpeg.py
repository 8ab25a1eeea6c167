"""JPEG files, and what cameras and phones append to them."""

import re
import struct
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

from unshade.core.types import UIntArray
from unshade.media.image_formats.metadata import (
    VIDEO_HEADER,
    Info,
    get_save_options,
    parse_photoshop_resources,
    serialise_photoshop_resources,
)
from unshade.media.pillow_images import filter_metadata, to_array

MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
"""Any marker but the restart markers, which are part of a scan's data."""
START_OF_SCAN = b"\xff\xda"
END_OF_IMAGE = b"\xff\xd9"
PHOTOSHOP_HEADER = b"Photoshop 3.0\0"
EXTENDED_XMP_HEADER = b"http://ns.adobe.com/xmp/extension/\0"
GAIN_MAP_NAMES = (b"hdr-gain-map", b"HDRGainMap", b"urn:iso:std:iso:ts:21496")
MAX_RESOURCE_BYTES = 65533 - len(PHOTOSHOP_HEADER)
MIN_TRAILER_BYTES = 1024
"""A shorter trailer is a vendor's tag, such as a time zone, and is not reported."""
JUNK_SCAN_DATA = b"".join(b"\xa5" * 16 + bytes([0xFF, 0xD0 + index]) for index in range(8)) + b"\xa5" * 16
"""It has every restart marker, so a decoder that expects more data reads some of it."""


def read_jpeg(image: Image.Image, data: bytes, losses: list[str]) -> tuple[UIntArray, Info]:
    """Decode the first image of a JPEG file.

    Args:
        image: the file, opened by Pillow.
        data: its content.
        losses: receives the names of its other parts.

    Returns:
        The stored pixels and the metadata.

    Raises:
        ValueError: pixels are missing.
    """
    end = _find_scan_data_end(data, len(image.getbands()))
    pixels = to_array(image) if data.startswith(END_OF_IMAGE, end) else _decode_without_end_marker(data[:end])
    segments = [segment for _, segment in getattr(image, "applist", ())]
    if any(segment.startswith(EXTENDED_XMP_HEADER) for segment in segments):
        losses.append("extended XMP (a depth map, a second image or an edit history)")
    losses.extend(_describe_trailer(image, data[end:]))
    resources = b"".join(
        segment[len(PHOTOSHOP_HEADER) :] for segment in segments if segment.startswith(PHOTOSHOP_HEADER)
    )
    return pixels, filter_metadata(image) | parse_photoshop_resources(resources)


def write_jpeg(pixels: UIntArray, info: Info, path: Path) -> None:
    """Write 8-bit grey or RGB `pixels` to `path` at quality 95, with no chroma subsampling, and with `info`."""
    resources = serialise_photoshop_resources(info)
    segments = b""
    for offset in range(0, len(resources), MAX_RESOURCE_BYTES):
        payload = PHOTOSHOP_HEADER + resources[offset : offset + MAX_RESOURCE_BYTES]
        segments += struct.pack(">2sH", b"\xff\xed", len(payload) + 2) + payload
    options = get_save_options(info, "dpi", "comment")
    Image.fromarray(pixels).save(path, "JPEG", quality=95, subsampling=0, extra=segments, **options)


def _find_scan_data_end(data: bytes, component_count: int) -> int:
    """Return the offset after the last scan of the first image, where the end marker should be."""
    offset = 2
    missing_coefficients = 64 * component_count
    while marker := MARKER.search(data, offset):
        if marker[0] == END_OF_IMAGE:
            return marker.start()
        if missing_coefficients <= 0:
            break
        offset = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2], "big")
        if marker[0] == START_OF_SCAN and offset <= len(data):
            first, last, approximation = data[offset - 3 : offset]
            if approximation & 0x0F == 0:  # The scan completes its coefficients.
                missing_coefficients -= data[marker.end() + 2] * (last - first + 1)
    if missing_coefficients > 0:
        raise ValueError("image file is truncated")
    end = marker.start() if marker else len(data)
    video = VIDEO_HEADER.search(data, offset, end)
    return video.start() - 4 if video else end


def _decode_without_end_marker(data: bytes) -> UIntArray:
    """Decode scans that no end marker follows. They are complete if appending junk changes no pixel."""
    # An interrupted copy can leave zeros, which decode without error. Complete data can end in a few too.
    data = data[: len(data.rstrip(b"\0")) + 2].removesuffix(b"\xff")
    pixels, with_junk = (to_array(Image.open(BytesIO(data + tail + END_OF_IMAGE))) for tail in (b"", JUNK_SCAN_DATA))
    if not np.array_equal(pixels, with_junk):
        raise ValueError("image file is truncated")
    return pixels


def _describe_trailer(image: Image.Image, trailer: bytes) -> list[str]:
    """Name what follows the first image. A camera's preview, which MPF marks as such, is only a stale copy."""
    entries = getattr(image, "mpinfo", {}).get(0xB002, ())[1:]
    previews = [entry for entry in entries if "Thumbnail" in entry["Attribute"]["MPType"]]
    parts = []
    if VIDEO_HEADER.search(trailer):
        parts.append("the motion photo's video")
    if any(name in trailer for name in GAIN_MAP_NAMES) or (
        b"\xff\xd8\xff" in trailer and GAIN_MAP_NAMES[0] in image.info.get("xmp", b"")
    ):
        parts.append("the HDR gain map")
    elif len(entries) > len(previews):
        parts.append("the second image (a stereo view or a depth map)")
    if not parts and not previews and len(trailer.strip(b"\0\xff")) >= MIN_TRAILER_BYTES:
        parts.append(f"{len(trailer)} bytes of data after the image")
    return parts
