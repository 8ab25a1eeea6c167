"""WebP files."""

from pathlib import Path

from PIL import Image

from unshade.core.types import UIntArray
from unshade.media.image_formats.metadata import Info, get_save_options
from unshade.media.pillow_images import filter_metadata, to_array


def read_webp(image: Image.Image, data: bytes, losses: list[str]) -> tuple[UIntArray, Info]:
    """Decode a WebP file.

    Args:
        image: the file, opened by Pillow.
        data: its content.
        losses: unused, since a WebP file has no other parts.

    Returns:
        The stored pixels and the metadata.
    """
    return to_array(image), filter_metadata(image) | {"lossless": _is_lossless(data)}


def write_webp(pixels: UIntArray, info: Info, path: Path) -> None:
    """Write 8-bit `pixels` to `path` with `info`: without loss if `info["lossless"]`, and otherwise at quality 95."""
    # For lossless compression, quality and method set only the effort.
    options = {"lossless": True, "quality": 25, "method": 1} if info.get("lossless") else {"quality": 95}
    Image.fromarray(pixels).save(path, "WEBP", exact=True, **options, **get_save_options(info))


def _is_lossless(data: bytes) -> bool:
    offset = 12
    while offset < len(data) and not data.startswith(b"VP8L", offset):
        size = int.from_bytes(data[offset + 4 : offset + 8], "little")
        offset += 8 + size + size % 2
    return offset < len(data)
