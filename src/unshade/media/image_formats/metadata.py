"""An image's metadata, in one form for every file format."""

import re
import struct
from typing import Any, TypeAlias

from PIL.ExifTags import IFD, Base

from unshade.media.image_formats.exif import LONG, Tag, Tags, parse_exif, serialise_exif
from unshade.media.image_formats.xmp import remove_stale_xmp

Info: TypeAlias = dict[Any, Any]
"""An image's metadata. Every key is optional.

    exif, xmp, icc_profile, comment, dpi: as Pillow has them.
    iptc: the IPTC-IIM records.
    photoshop_resources: the image resources other than IPTC, serialised.
    nclx_profile: the H.273 code points `color_primaries` and `transfer_characteristics`.
    png_chunks: a PNG's colour chunks, by type.
    bit_depth: the file's bits per sample, if the pixels were scaled up to 16.
    lossless: whether the file was compressed without loss.
    is_compressed_tiff: whether the file was a TIFF with any compression.
    is_data: whether the samples are a pass rather than colours.
    float_pixels, encoded_pixels: an EXR's samples or a pass's values, and the pixels that the former were read as.
    is_float32, exr_attributes, dpx_header: the rest of an EXR's or a DPX's header.
    is_upright: set by a reader whose decoder has applied the orientation.
"""

XMP_ORIENTATION = re.compile(rb"tiff:Orientation(?:=[\"']|>)([1-8])")
MAX_DPI = 65535
IPTC_RESOURCE = 0x0404
KEPT_RESOURCES = frozenset({0x040A, 0x040B, 0x0425, *range(0x07D0, 0x0BB8)})
"""The copyright flag, the URL, the IPTC digest and clipping paths. The others include thumbnails of the input."""
VIDEO_HEADER = re.compile(rb"ftyp(?<=\0\0\0.ftyp)", re.DOTALL)
"""Matches 4 bytes into an MP4 or QuickTime file."""


def normalise_metadata(info: Info, width: int, height: int, losses: list[str]) -> int:
    """Rewrite a reader's metadata in place, so that it describes the upright main image and nothing else.

    Args:
        info: the metadata.
        width: the width of the stored pixels.
        height: the height of the stored pixels.
        losses: receives the name of metadata that is too damaged to keep.

    Returns:
        The EXIF orientation that the pixels still need.
    """
    tags: Tags = {}
    byte_order = "<"
    if info.get("exif"):
        try:
            tags, byte_order = parse_exif(bytes(info["exif"]))
        except ValueError:
            losses.append("damaged EXIF")
    if not all(0 < dpi <= MAX_DPI for dpi in info.get("dpi", ())):
        del info["dpi"]
    orientation = 1
    if isinstance(tag := tags.pop(Base.Orientation, None), Tag):
        orientation = max(tag.data)  # Only one byte is not zero, whatever the type and the byte order.
    elif match := XMP_ORIENTATION.search(info.get("xmp") or b""):
        orientation = int(match[1])
    is_transposed = orientation in (5, 6, 7, 8)
    if is_transposed:
        info["dpi"] = info.get("dpi", ())[::-1]
    if isinstance(exif_ifd := tags.get(IFD.Exif), dict):
        upright_size = (height, width) if is_transposed else (width, height)
        for code, size in zip((Base.ExifImageWidth, Base.ExifImageHeight), upright_size, strict=True):
            if code in exif_ifd:
                exif_ifd[code] = Tag(LONG, 1, struct.pack(byte_order + "I", size))
    info["exif"] = serialise_exif(tags, byte_order)
    if info.get("xmp"):
        info["xmp"] = remove_stale_xmp(info["xmp"], losses)
    return 1 if info.pop("is_upright", False) else orientation


def parse_photoshop_resources(data: bytes) -> Info:
    """Return the `iptc` and `photoshop_resources` of a series of image resource blocks."""
    info = {"photoshop_resources": b""}
    offset = 0
    while data.startswith(b"8BIM", offset) and offset + 12 <= len(data):
        resource_id, name_length = struct.unpack_from(">HB", data, offset + 4)
        start = offset + 12 + name_length // 2 * 2
        size = int.from_bytes(data[start - 4 : start], "big")
        end = start + size + size % 2
        if resource_id == IPTC_RESOURCE:
            info["iptc"] = data[start : start + size]
        elif resource_id in KEPT_RESOURCES and start + size <= len(data):
            info["photoshop_resources"] += data[offset:end].ljust(end - offset, b"\0")
        offset = end
    return info


def serialise_photoshop_resources(info: Info) -> bytes:
    """Return the image resource blocks from which `parse_photoshop_resources` would give `info`."""
    iptc = info.get("iptc", b"")
    block = struct.pack(">4sHHI", b"8BIM", IPTC_RESOURCE, 0, len(iptc)) + iptc + bytes(len(iptc) % 2)
    return bytes((block if iptc else b"") + info.get("photoshop_resources", b""))


def get_save_options(info: Info, *keys: str) -> dict[str, Any]:
    """Return the EXIF, XMP, ICC profile and further `keys` that `info` has, as keywords for Pillow's `save`."""
    return {key: info[key] for key in ("exif", "xmp", "icc_profile", *keys) if key in info}
