"""PNG files. Pillow has no 16-bit colour and drops most ancillary chunks, so those are handled here."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from unshade.core.types import UIntArray
from unshade.media.image_formats.colour import get_cicp, has_custom_cicp
from unshade.media.image_formats.exif import EXIF_HEADER
from unshade.media.image_formats.metadata import Info, parse_photoshop_resources, serialise_photoshop_resources
from unshade.media.pillow_images import filter_metadata, to_array

HEADER_BYTES = 33
"""The signature and the IHDR chunk."""
KEPT_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP", b"mDCV", b"cLLI", b"mDCv", b"cLLi", b"pHYs")
LAYOUT_CHUNKS = (b"sBIT", b"bKGD")
"""Valid only for the same bit depth and colour type."""
XMP_KEY = "XML:com.adobe.xmp"
RAW_PROFILE_PREFIX = "Raw profile type "
"""ImageMagick and ExifTool store metadata as hexadecimal text under such keys."""
METRES_PER_INCH = 0.0254


def read_png(image: Image.Image, data: bytes, losses: list[str]) -> tuple[UIntArray, Info]:
    """Decode a PNG file. A palette becomes RGB, and a transparent colour key becomes alpha.

    Args:
        image: the file, opened by Pillow.
        data: its content.
        losses: unused, since a PNG file has no other parts.

    Returns:
        The stored pixels and the metadata, with the text chunks under `text`.
    """
    image.load()  # Metadata may follow the pixels.
    chunks = dict(_read_chunks(data))
    bit_depth = chunks[b"IHDR"][8]
    if bit_depth == 16 or (bit_depth < 8 and image.mode != "P" and b"tRNS" in chunks):
        import imagecodecs

        pixels = imagecodecs.png_decode(data)
    else:
        pixels = to_array(image)
    keeps_layout = bit_depth >= 8 and image.mode != "P" and b"tRNS" not in chunks
    kept_types = KEPT_CHUNKS + LAYOUT_CHUNKS if keeps_layout else KEPT_CHUNKS
    text = {key: value for key, value in getattr(image, "text", {}).items() if key != XMP_KEY}
    info = {key: value for key, value in filter_metadata(image).items() if key not in text}
    for key in [key for key in text if key.startswith(RAW_PROFILE_PREFIX)]:
        with suppress(ValueError):
            info |= _parse_raw_profile(key.removeprefix(RAW_PROFILE_PREFIX).lower(), text[key])
            del text[key]
    if len(chunks.get(b"cICP", b"")) == 4:
        info["nclx_profile"] = {"color_primaries": chunks[b"cICP"][0], "transfer_characteristics": chunks[b"cICP"][1]}
    info["png_chunks"] = {chunk_type: chunks[chunk_type] for chunk_type in kept_types if chunk_type in chunks}
    return pixels, info | {"text": text, "lossless": True}


def write_png(pixels: UIntArray, info: Info, path: Path) -> None:
    """Write 8-bit or 16-bit `pixels` of 1 to 4 channels to `path`, with `info` and the text in `info["text"]`."""
    if pixels.itemsize == 2:
        import imagecodecs

        encoded = memoryview(imagecodecs.png_encode(np.ascontiguousarray(pixels), level=1))
    else:
        Image.fromarray(pixels).save(buffer := BytesIO(), "PNG", compress_level=1)
        encoded = buffer.getbuffer()
    with path.open("wb") as file:
        file.write(encoded[:HEADER_BYTES])
        for chunk_type, payload in _build_chunks(info):
            PngImagePlugin.putchunk(file, chunk_type, payload)
        file.write(encoded[HEADER_BYTES:])


def _read_chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and payload of each chunk before the pixels."""
    offset = 8
    while (chunk_type := data[offset + 4 : offset + 8]) not in (b"IDAT", b""):
        end = offset + 8 + int.from_bytes(data[offset : offset + 4], "big")
        yield chunk_type, data[offset + 8 : end]
        offset = end + 4


def _parse_raw_profile(name: str, text: str) -> Info:
    """Decode a profile's text: its name, its length and its bytes. Raises ValueError for an unknown `name`."""
    data = bytes.fromhex("".join(text.split("\n")[3:]))
    if name in ("iptc", "8bim"):
        return parse_photoshop_resources(data) if data.startswith(b"8BIM") else {"iptc": data}
    if name in ("exif", "app1", "xmp"):
        return {"xmp" if name == "xmp" else "exif": data}
    raise ValueError(f"unknown raw profile type {name}")


def _build_chunks(info: Info) -> list[tuple[bytes, bytes]]:
    chunks = dict(info.get("png_chunks", {}))
    if has_custom_cicp(info):
        chunks.setdefault(b"cICP", bytes([*get_cicp(info), 0, 1]))  # RGB, full range.
    if "icc_profile" in info:
        chunks.pop(b"sRGB", None)  # The two are mutually exclusive.
        chunks[b"iCCP"] = b"ICC Profile\0\0" + zlib.compress(info["icc_profile"])
    if "dpi" in info:
        chunks[b"pHYs"] = struct.pack(">IIB", *(round(dpi / METRES_PER_INCH) for dpi in info["dpi"]), 1)
    if "exif" in info:
        chunks[b"eXIf"] = info["exif"].removeprefix(EXIF_HEADER)
    text = PngImagePlugin.PngInfo()
    for key, value in info["text"].items():
        text.add_text(key, value)
    if "xmp" in info:
        text.add_itxt(XMP_KEY, info["xmp"])
    if resources := serialise_photoshop_resources(info):
        text.add_text(f"{RAW_PROFILE_PREFIX}iptc", f"\nIPTC profile\n{len(resources):8}\n{resources.hex()}\n", zip=True)
    return [*chunks.items(), *(chunk[:2] for chunk in text.chunks)]
