"""DPX. Its code values are corrected as they are, and a DPX output keeps the input's header."""

import struct
from pathlib import Path

import numpy as np

from unshade.core.types import UIntArray
from unshade.media.image_formats.ffmpeg_images import decode_image, encode_image
from unshade.media.image_formats.metadata import Info
from unshade.media.pillow_images import rescale_samples

BYTE_ORDERS = {b"SDPX": ">", b"XPDS": "<"}
"""By magic number."""
FILE_SIZE_OFFSET = 16
DATA_OFFSET_OFFSET = 808
GENERIC_HEADER_SIZE = 1664
LAYOUT_FIELDS = {770: "HII", 800: "B", 803: "BHH", 812: "II"}
"""By offset: the element count and the size; the descriptor; the depth, packing and encoding; and the padding."""


def read_dpx(path: Path, losses: list[str]) -> tuple[UIntArray, Info]:
    """Read a file.

    Args:
        path: the file.
        losses: unused, since the whole header is kept.

    Returns:
        The pixels, scaled to 8 or 16 bits, and the metadata.

    Raises:
        ValueError: the file is damaged or unsupported.
    """
    data = path.read_bytes()
    samples, bits = decode_image(data, "dpx")
    if samples.dtype.kind == "f":
        raise ValueError("floating-point DPX is not supported")
    pixels = rescale_samples(samples.astype(samples.dtype.newbyteorder("=")), bits, 8 if bits == 8 else 16)
    info = {"bit_depth": bits, "dpx_header": data[: _get_data_offset(data)], "lossless": True}
    return pixels[..., 0] if pixels.shape[2] == 1 else pixels, info


def write_dpx(pixels: UIntArray, info: Info, path: Path) -> None:
    """Write `pixels` to `path`. RGB has 8, 10, 12 or 16 bits, as `info` states; grey and RGBA have 8 or 16."""
    samples = np.atleast_3d(pixels)
    if samples.shape[2] == 2:
        samples = samples[..., [0, 0, 0, 1]]
    channel_count = samples.shape[2]
    header = bytearray(info.get("dpx_header", b""))
    byte_order = BYTE_ORDERS.get(bytes(header[:4]), ">")
    endianness = "be" if byte_order == ">" else "le"
    bits = info.get("bit_depth")
    if pixels.itemsize == 1:
        pixel_format = {1: "gray", 3: "rgb24", 4: "rgba"}[channel_count]
    elif channel_count == 3 and bits in (10, 12):
        pixel_format = f"gbrp{bits}{endianness}"
        samples = rescale_samples(samples, 16, bits)
    else:
        pixel_format = {1: "gray16", 3: "rgb48", 4: "rgba64"}[channel_count] + endianness
    data = encode_image(samples, "dpx", pixel_format, {})
    if len(header) >= GENERIC_HEADER_SIZE:
        payload = data[_get_data_offset(data) :]
        for offset, field_types in LAYOUT_FIELDS.items():
            values = struct.unpack_from(BYTE_ORDERS[data[:4]] + field_types, data, offset)
            struct.pack_into(byte_order + field_types, header, offset, *values)
        struct.pack_into(f"{byte_order}I", header, FILE_SIZE_OFFSET, len(header) + len(payload))
        struct.pack_into(f"{byte_order}I", header, DATA_OFFSET_OFFSET, len(header))
        data = bytes(header) + payload
    path.write_bytes(data)


def _get_data_offset(data: bytes) -> int:
    return int(struct.unpack_from(f"{BYTE_ORDERS[data[:4]]}I", data, 4)[0])
