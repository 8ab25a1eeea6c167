"""Read and write images, with their bit depth, transparency, colour profile and metadata."""

import logging
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin, UnidentifiedImageError

from unshade.core.pixel_formats import MAX_PIXELS
from unshade.core.types import UIntArray
from unshade.errors import MediaError
from unshade.media.file_types import IMAGE_FORMATS, PILLOW_FORMATS, check_input
from unshade.media.image_formats import dpx, exr, heif, jpeg, png, tiff, webp
from unshade.media.image_formats.colour import derive_icc_profile, has_custom_cicp
from unshade.media.image_formats.metadata import Info, normalise_metadata
from unshade.media.pillow_images import apply_orientation, filter_metadata, to_array

READERS = {
    "JPEG": jpeg.read_jpeg,
    "MPO": jpeg.read_jpeg,
    "PNG": png.read_png,
    "WEBP": webp.read_webp,
    "AVIF": heif.read_heif,
    "HEIF": heif.read_heif,
}
WRITERS = {
    "JPEG": jpeg.write_jpeg,
    "PNG": png.write_png,
    "WEBP": webp.write_webp,
    "TIFF": tiff.write_tiff,
    "AVIF": heif.write_avif,
    "HEIF": heif.write_heic,
    "EXR": exr.write_exr,
    "DPX": dpx.write_dpx,
}
FFMPEG_READERS = {exr.MAGIC: exr.read_exr, **dict.fromkeys(dpx.BYTE_ORDERS, dpx.read_dpx)}
"""By a file's first four bytes."""
ANIMATED_FORMATS = ("PNG", "WEBP", "AVIF")
MAX_DIMENSIONS = {"JPEG": 65500, "WEBP": 16383, "AVIF": 32768, "HEIF": 32768}
METADATA_NAMES = {"exif": "EXIF", "xmp": "XMP", "iptc": "IPTC", "icc_profile": "the colour profile"}
MAX_METADATA_BYTES = {
    "JPEG": {"exif": 65533, "xmp": 65504},
    **{name: dict.fromkeys(METADATA_NAMES, 0) for name in ("BMP", "EXR", "DPX")},
    **{name: {"iptc": 0} for name in ("WEBP", "AVIF", "HEIF")},
}


@dataclass(frozen=True)
class DecodedImage:
    """A decoded image.

    Attributes:
        pixels: upright, as `to_array` gives them, with straight alpha.
        info: the metadata; see `Info`.
        text: a PNG's text chunks.
        losses: the names of the parts of the file that were not read.
    """

    pixels: UIntArray
    info: Info
    text: dict[str, str]
    losses: tuple[str, ...] = ()


def strip_metadata(image: DecodedImage) -> DecodedImage:
    """Return a matte `image` with no metadata. Its values are not colours, and it must reveal no location or owner."""
    info = {key: image.info.get(key) for key in ("dpi", "lossless", "bit_depth")}
    return DecodedImage(image.pixels, info | {"is_data": True}, {})


@cache
def _configure_libraries() -> None:
    """Set the image libraries' global state. It runs on first use, so that importing this module changes nothing."""
    pillow_heif.register_heif_opener()
    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # Photoshop's XMP can exceed the default of 1 MB.
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # At twice that size it is an error.
    # The libraries warn of every irregular tag. This package reports what affects the result, with the file's name.
    warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)ImagePlugin")
    for library in ("tifffile", "imagecodecs"):
        logging.getLogger(library).addHandler(logging.NullHandler())


def open_image(path: Path, formats: Iterable[str] = PILLOW_FORMATS) -> Image.Image:
    """Read the header of an image.

    Args:
        path: the file. Its extension is ignored.
        formats: Pillow's names for the formats to try.

    Returns:
        The open image, whose pixels are not yet decoded.

    Raises:
        UnidentifiedImageError: the file is in none of `formats`.
    """
    _configure_libraries()
    return Image.open(path, formats=tuple(formats))


def has_animation(image: Image.Image) -> bool:
    """Return True if `image` has several frames, and its format plays them in sequence."""
    return image.format in ANIMATED_FORMATS and getattr(image, "is_animated", False)


def read_image(path: Path) -> DecodedImage:
    """Read an image and apply its orientation.

    Args:
        path: a file in one of `IMAGE_FORMATS`, whatever its extension.

    Returns:
        Its main image. The metadata no longer describes an orientation, a thumbnail or a part that was not read.

    Raises:
        MediaError: the file is missing, damaged, too large, animated, or not an image.
    """
    check_input(path)
    _configure_libraries()
    losses: list[str] = []
    try:
        with path.open("rb") as file:
            read_file = FFMPEG_READERS.get(file.read(4), tiff.read_tiff if tiff.is_tiff(path) else _read_with_pillow)
        pixels, info = read_file(path, losses)
        pixels = apply_orientation(pixels, normalise_metadata(info, pixels.shape[1], pixels.shape[0], losses))
    except UnidentifiedImageError as error:
        formats = "JPEG, PNG, WebP, BMP, TIFF, AVIF, HEIC, EXR or DPX"
        raise MediaError(f"{path}: is not an image in a supported format ({formats})") from error
    except Image.DecompressionBombError as error:
        raise MediaError(f"{path}: is larger than the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except Exception as error:  # The decoders raise exceptions of many types for a damaged file.
        raise MediaError(f"{path}: cannot be read: {' '.join(str(error).split())}") from error
    return DecodedImage(pixels, info, info.pop("text", {}), tuple(losses))


def _read_with_pillow(path: Path, losses: list[str]) -> tuple[UIntArray, Info]:
    with open_image(path) as image:
        if has_animation(image):
            raise ValueError("it is an animation, not a single image")
        if image.mode == "CMYK":
            losses.append("CMYK (it becomes RGB)")
        if image.format == "BMP":
            return to_array(image), {**filter_metadata(image), "lossless": True}
        return READERS[str(image.format)](image, path.read_bytes(), losses)


def _to_uint8(pixels: UIntArray) -> NDArray[np.uint8]:
    return np.asarray(pixels if pixels.itemsize == 1 else cv2.convertScaleAbs(pixels, alpha=1 / 257), np.uint8)


def read_rgb(path: Path) -> NDArray[np.uint8]:
    """Read an image as upright 8-bit RGB.

    Args:
        path: a file in one of `IMAGE_FORMATS`.

    Returns:
        A (height, width, 3) array. Grey is repeated in each channel, and alpha is dropped.

    Raises:
        MediaError: the file is missing, damaged, too large, animated, or not an image.
    """
    pixels = np.atleast_3d(_to_uint8(read_image(path).pixels))
    return np.ascontiguousarray(pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1].repeat(3, 2))


def write_image(image: DecodedImage, path: Path) -> list[str]:
    """Write an image. It is lossless if `image.info["lossless"]` is set and the format is not JPEG.

    Args:
        image: the pixels and metadata.
        path: the file, whose extension selects the format.

    Returns:
        The names of what the format cannot hold, and was omitted.

    Raises:
        ValueError: the format cannot hold the image's size or transparency, or its encoder failed.
    """
    _configure_libraries()
    image_format = next(name for name, suffixes in IMAGE_FORMATS.items() if path.suffix.lower() in suffixes)
    losses: list[str] = []
    pixels = _convert_pixels(image, image_format, losses)
    info = _select_metadata(image, image_format, losses)
    try:
        if image_format == "BMP":
            Image.fromarray(pixels).save(path, "BMP", dpi=info.get("dpi", (96, 96)))
        else:
            WRITERS[image_format](pixels, info, path)
    except (RuntimeError, cv2.error) as error:
        size = f"{pixels.shape[1]}x{pixels.shape[0]}"
        raise ValueError(f"the {image_format} encoder failed at {size}: {' '.join(str(error).split())}") from error
    return losses


def _convert_pixels(image: DecodedImage, image_format: str, losses: list[str]) -> UIntArray:
    """Return the pixels with channels and a depth that `image_format` holds."""
    pixels = image.pixels
    if max(pixels.shape[:2]) > MAX_DIMENSIONS.get(image_format, MAX_PIXELS):
        raise ValueError(
            f"{image_format} limits width and height to {MAX_DIMENSIONS[image_format]} pixels; write a .png"
        )
    if image_format in ("JPEG", "BMP") and pixels.ndim == 3 and pixels.shape[2] in (2, 4):
        if pixels[..., -1].min() < np.iinfo(pixels.dtype).max:
            raise ValueError(f"{image_format} cannot hold its transparency; write a .png")
        pixels = pixels[..., 0] if pixels.shape[2] == 2 else pixels[..., :3]
    if pixels.itemsize == 1 or image_format in ("PNG", "TIFF", "EXR", "DPX"):
        return pixels
    source_bits = image.info.get("bit_depth") or 16
    target_bits = heif.choose_bit_depth(pixels, image.info) if image_format in ("AVIF", "HEIF") else 8
    if target_bits < source_bits:
        losses.append(f"{source_bits}-bit depth (it becomes {target_bits})")
    return _to_uint8(pixels) if target_bits == 8 else pixels


def _select_metadata(image: DecodedImage, image_format: str, losses: list[str]) -> Info:
    """Return the metadata that `image_format` holds, with the colour space in a form that it can state."""
    info: dict[str, Any] = {key: value for key, value in image.info.items() if isinstance(value, np.ndarray) or value}
    info["text"] = image.text
    supports_cicp = image_format in ("PNG", "AVIF", "HEIF")
    supports_source_tags = supports_cicp if has_custom_cicp(info) else image_format == "PNG"
    if "icc_profile" not in info and not supports_source_tags:
        try:
            if profile := derive_icc_profile(info, is_grey=np.atleast_3d(image.pixels).shape[2] < 3):
                info["icc_profile"] = profile
        except ValueError as error:
            losses.append(str(error))
    for key, max_bytes in MAX_METADATA_BYTES.get(image_format, {}).items():
        if len(info.get(key, b"")) > max_bytes:
            del info[key]
            losses.append(METADATA_NAMES[key])
    if image_format != "EXR" and "encoded_pixels" in info and (info["float_pixels"] > 1).any():
        losses.append("highlights above white")
    if image.text and image_format != "PNG":
        losses.append("the PNG text")
    return info
