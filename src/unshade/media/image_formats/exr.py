"""OpenEXR. Its linear light is corrected through a 16-bit sRGB copy, and the change is added to the original."""

import struct
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unshade.core.types import FloatArray, UIntArray
from unshade.media.image_formats.ffmpeg_images import decode_image, encode_image
from unshade.media.image_formats.metadata import Info
from unshade.media.pillow_images import rescale_samples

MAGIC = b"v/1\x01"
PREAMBLE_SIZE = 8
MULTIPART_FLAG = 0x10
STRUCTURAL_ATTRIBUTES = frozenset(
    b"channels compression dataWindow displayWindow lineOrder tiles type name version chunkCount".split()
) | {b"preview", b"dwaCompressionLevel"}
"""The attributes that describe how a file is stored, or that show the input."""
MAIN_CHANNELS = frozenset({b"R", b"G", b"B", b"A", b"Y"})
CHANNEL_RECORD_SIZE = 16
FLOAT32_TYPE = 2
ROWS_PER_CHUNK = 16
PIXEL_FORMATS = {3: "gbrpf32le", 4: "gbrapf32le"}
MAX_SAMPLE = 65535
Attributes = dict[bytes, tuple[bytes, bytes]]
"""Each header attribute's type and value, by its name."""


@cache
def _build_linear_table() -> FloatArray:
    encoded = np.linspace(0, 1, MAX_SAMPLE + 1)
    return np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4).astype(np.float32)


def convert_to_linear(pixels: UIntArray) -> FloatArray:
    """Return 8-bit or 16-bit sRGB `pixels` as linear light from 0 to 1."""
    return _build_linear_table().take(rescale_samples(pixels, 8 * pixels.itemsize, 16))


def read_exr(path: Path, losses: list[str]) -> tuple[UIntArray, Info]:
    """Read the main layer of a file.

    Args:
        path: the file.
        losses: receives the names of the parts that are not read.

    Returns:
        16-bit sRGB pixels, clipped to white, and metadata that includes the original samples.

    Raises:
        ValueError: the file is damaged or unsupported.
    """
    data = path.read_bytes()
    attributes, header_size = _parse_header(data)
    _check_chunks(data, header_size, is_tiled=b"tiles" in attributes)
    samples, _ = decode_image(data, "exr")
    if samples.dtype.kind != "f":
        raise ValueError("its samples are integers, not light")
    sample_types = _parse_channels(attributes[b"channels"][1])
    if not sample_types.keys() <= MAIN_CHANNELS or data[5] & MULTIPART_FLAG:
        losses.append("the EXR's other layers")
    if attributes[b"dataWindow"] != attributes[b"displayWindow"]:
        losses.append("the EXR's data window")
    samples = _expand_grey(samples).astype(np.float32)
    pixels = _encode_srgb(samples)
    info = {
        "float_pixels": samples,
        "encoded_pixels": pixels.copy(),
        "exr_attributes": {name: value for name, value in attributes.items() if name not in STRUCTURAL_ATTRIBUTES},
        "is_float32": any(sample_types.get(name) == FLOAT32_TYPE for name in MAIN_CHANNELS),
        "lossless": True,
    }
    return pixels, info


def write_exr(pixels: UIntArray, info: Info, path: Path) -> None:
    """Write `pixels` to `path` with ZIP compression, as half floats unless `info` is of a file with 32-bit ones."""
    if info.get("is_data"):
        samples = np.atleast_3d(info.get("float_pixels", pixels / np.float32(np.iinfo(pixels.dtype).max)))
        samples = _expand_grey(samples)
    else:
        samples = _decode_srgb(_expand_grey(np.atleast_3d(pixels)))
        if "encoded_pixels" in info and info["encoded_pixels"].shape == samples.shape:
            # Unchanged samples stay exact, including highlights above white.
            samples = info["float_pixels"] + (samples - _decode_srgb(info["encoded_pixels"]))
    options = {"compression": "zip16", "format": "float" if info.get("is_float32") else "half"}
    data = encode_image(samples, "exr", PIXEL_FORMATS[samples.shape[2]], options)
    attributes, header_size = _parse_header(data)
    # These two are FFmpeg's own additions, and state nothing about the image.
    attributes = {name: value for name, value in attributes.items() if name not in (b"framesPerSecond", b"gamma")}
    header = _pack_header(data[:PREAMBLE_SIZE], attributes | info.get("exr_attributes", {}))
    offsets = np.frombuffer(data, "<i8", -(-len(samples) // ROWS_PER_CHUNK), header_size)
    path.write_bytes(header + (offsets + len(header) - header_size).tobytes() + data[header_size + offsets.nbytes :])


def _expand_grey(samples: NDArray[Any]) -> NDArray[Any]:
    return samples[..., [0, 0, *range(samples.shape[2])]] if samples.shape[2] < 3 else samples


def _encode_srgb(samples: FloatArray) -> UIntArray:
    """Convert premultiplied linear RGB or RGBA to 16-bit sRGB with straight alpha."""
    values = np.nan_to_num(samples, nan=0, posinf=1, neginf=0)
    colours = values[..., :3]
    if samples.shape[2] == 4:
        colours /= np.maximum(values[..., 3:], 1e-6)
    np.clip(values, 0, 1, out=values)
    colours[:] = np.where(colours <= 0.0031308, 12.92 * colours, 1.055 * colours ** (1 / 2.4) - 0.055)
    return np.asarray(values * MAX_SAMPLE + 0.5, np.uint16)


def _decode_srgb(pixels: UIntArray) -> FloatArray:
    samples = convert_to_linear(pixels)
    if pixels.shape[2] == 4:
        samples[..., 3] = pixels[..., 3] / np.float32(np.iinfo(pixels.dtype).max)
        samples[..., :3] *= samples[..., 3:]
    return samples


def _parse_header(data: bytes, offset: int = PREAMBLE_SIZE) -> tuple[Attributes, int]:
    """Return the attributes of the header at `offset`, and the offset of its end."""
    attributes = {}
    try:
        while data[offset]:
            name_end = data.index(0, offset)
            type_end = data.index(0, name_end + 1)
            value_start = type_end + 5
            value_end = value_start + struct.unpack_from("<I", data, type_end + 1)[0]
            attributes[data[offset:name_end]] = (data[name_end + 1 : type_end], data[value_start:value_end])
            offset = value_end
    except (IndexError, ValueError, struct.error):
        raise ValueError("its header is truncated") from None
    return attributes, offset + 1


def _check_chunks(data: bytes, header_end: int, *, is_tiled: bool) -> None:
    """Check that every chunk of pixels is in the file. FFmpeg leaves a missing one black, with no error."""
    size_offset = 16 if is_tiled else 4
    table_offset = header_end
    if data[5] & MULTIPART_FLAG:  # More headers follow, up to an empty one, and each chunk names its part.
        size_offset += 4
        attributes: Attributes | None = None
        while attributes != {}:
            attributes, table_offset = _parse_header(data, table_offset)
    table_end = len(data)
    while table_offset < table_end:
        chunk_offset = int.from_bytes(data[table_offset : table_offset + 8], "little")
        pixel_offset = chunk_offset + size_offset + 4
        chunk_size = int.from_bytes(data[pixel_offset - 4 : pixel_offset], "little")
        if chunk_offset <= table_offset or pixel_offset + chunk_size > len(data):
            raise ValueError("it is truncated")
        table_end = min(table_end, chunk_offset)
        table_offset += 8


def _pack_header(preamble: bytes, attributes: Attributes) -> bytes:
    has_long_name = any(max(len(name), len(value_type)) > 31 for name, (value_type, _) in attributes.items())
    flags = bytes([preamble[5] | 4]) if has_long_name else preamble[5:6]
    records = (
        b"%b\0%b\0%b%b" % (name, value_type, struct.pack("<I", len(value)), value)
        for name, (value_type, value) in attributes.items()
    )
    return b"".join([preamble[:5], flags, preamble[6:], *records, b"\0"])


def _parse_channels(channel_list: bytes) -> dict[bytes, int]:
    """Return each channel's sample type, by its name."""
    sample_types = {}
    offset = 0
    while channel_list[offset]:
        name_end = channel_list.index(0, offset)
        sample_types[channel_list[offset:name_end]] = channel_list[name_end + 1]
        offset = name_end + 1 + CHANNEL_RECORD_SIZE
    return sample_types
