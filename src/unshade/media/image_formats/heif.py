"""HEIC and AVIF files, which share the HEIF container."""

import re
import struct
from io import BytesIO
from pathlib import Path

import cv2
import numpy as np
import pillow_heif
from PIL import Image

from unshade.core.types import UIntArray
from unshade.media.image_formats.colour import get_cicp
from unshade.media.image_formats.exif import EXIF_HEADER
from unshade.media.image_formats.metadata import VIDEO_HEADER, Info, get_save_options
from unshade.media.pillow_images import filter_metadata, rescale_samples, to_array, unpremultiply_alpha

NCLX_BOX = re.compile(rb"colrnclx(?P<cicp>....)(?P<matrix>..)", re.DOTALL)
IDENTITY_MATRIX = 0
BT601_MATRIX = 6
HDR_KEYS = ("content_light_level", "mastering_display_colour_volume", "ambient_viewing_environment")
OPENCV_METADATA = {
    "exif": cv2.IMAGE_METADATA_EXIF,
    "xmp": cv2.IMAGE_METADATA_XMP,
    "icc_profile": cv2.IMAGE_METADATA_ICCP,
}


def read_heif(image: Image.Image, data: bytes, losses: list[str]) -> tuple[UIntArray, Info]:
    """Decode the primary image of a HEIC or AVIF file. More than 8 bits are scaled to 16.

    Args:
        image: the file, opened by Pillow.
        data: its content.
        losses: receives the names of its other parts.

    Returns:
        The pixels and the metadata. A HEIC is already upright.
    """
    # It parses AVIF's container too, though it has no decoder for it.
    container = pillow_heif.open_heif(BytesIO(data), convert_hdr_to_8bit=False, hdr_to_16bit=False)
    bit_depth = container.info["bit_depth"]
    if image.format == "HEIF":
        pixels = np.array(container)
    elif bit_depth > 8:
        import imagecodecs

        pixels = imagecodecs.avif_decode(data)
    else:
        pixels = to_array(image)
    if bit_depth > 8:
        pixels = rescale_samples(pixels, bit_depth, 16)
    if image.format == "HEIF" and container.premultiplied_alpha:
        unpremultiply_alpha(pixels)
    losses.extend(_describe_other_parts(container, data))
    # No flag marks lossless coding, but it needs samples that are not converted to YUV.
    nclx = NCLX_BOX.search(data)
    lossless = pixels.ndim == 2 or (nclx is not None and int.from_bytes(nclx["matrix"], "big") == IDENTITY_MATRIX)
    colour = {key: container.info.get(key) for key in ("bit_depth", "nclx_profile", *HDR_KEYS)}
    iptc = b"".join(block["data"] for block in container.info["metadata"] if block["type"] == "iptc")
    return pixels, filter_metadata(image) | colour | {"iptc": iptc, "lossless": lossless}


def choose_bit_depth(pixels: UIntArray, info: Info) -> int:
    """Return the depth at which `pixels` are written: 8 for uint8, 12 if `info["bit_depth"]` is 12, or else 10."""
    if pixels.itemsize == 1:
        return 8
    return 12 if info.get("bit_depth") == 12 else 10


def write_heic(pixels: UIntArray, info: Info, path: Path) -> None:
    """Write `pixels` to `path` with `info`: without loss if `info["lossless"]`, and otherwise at quality 80."""
    samples, bit_depth = _convert_samples(pixels, info)
    mode = "L" if samples.ndim == 2 else "RGBA"[: samples.shape[2]]
    image = pillow_heif.from_bytes(
        f"{mode};{bit_depth}" if bit_depth > 8 else mode, samples.shape[1::-1], samples.data.cast("B")
    )
    image.info.update(get_save_options(info, *HDR_KEYS))
    primaries, transfer = get_cicp(info)
    options = {"quality": -1, "chroma": 444} if info.get("lossless") else {"quality": 80}
    source_matrix = info.get("nclx_profile", {}).get("matrix_coefficients") or BT601_MATRIX
    image.save(
        path,
        color_primaries=primaries,
        transfer_characteristics=transfer,
        matrix_coefficients=IDENTITY_MATRIX if info.get("lossless") and mode != "L" else source_matrix,
        full_range_flag=1,
        enc_params={"preset": "veryfast"},
        **options,
    )


def write_avif(pixels: UIntArray, info: Info, path: Path) -> None:
    """Write `pixels` to `path` with `info`: without loss if `info["lossless"]`, and otherwise at quality 90.

    Raises:
        RuntimeError: the encoder failed.
    """
    # Pillow writes only 8-bit YUV, and imagecodecs no EXIF or XMP.
    samples, bit_depth = _convert_samples(pixels, info)
    if samples.ndim == 3:
        samples = np.asarray(cv2.cvtColor(samples, cv2.COLOR_RGBA2BGRA if samples.shape[2] == 4 else cv2.COLOR_RGB2BGR))
    metadata = get_save_options(info)
    quality = 100 if info.get("lossless") else 90
    succeeded, encoded = cv2.imencodeWithMetadata(
        ".avif",
        samples,
        [OPENCV_METADATA[key] for key in metadata],
        [np.frombuffer(block.removeprefix(EXIF_HEADER), np.uint8) for block in metadata.values()],
        [cv2.IMWRITE_AVIF_DEPTH, bit_depth, cv2.IMWRITE_AVIF_QUALITY, quality],
    )
    if not succeeded:
        raise RuntimeError("libavif rejected the image")
    data = bytearray(encoded)
    # OpenCV leaves the primaries and the transfer function unspecified. This box overrides the bitstream's values.
    if "icc_profile" not in info and (nclx := NCLX_BOX.search(data)):
        struct.pack_into(">HH", data, nclx.start("cicp"), *get_cicp(info))
    path.write_bytes(data)


def _convert_samples(pixels: UIntArray, info: Info) -> tuple[UIntArray, int]:
    """Return contiguous grey, RGB or RGBA samples at the output's bit depth, and that depth."""
    bit_depth = choose_bit_depth(pixels, info)
    if pixels.shape[2:] == (2,):
        pixels = pixels[..., [0, 0, 0, 1]]
    return np.ascontiguousarray(rescale_samples(pixels, 8 * pixels.itemsize, bit_depth)), bit_depth


def _describe_other_parts(container: pillow_heif.HeifFile, data: bytes) -> list[str]:
    file_type_size = int.from_bytes(data[:4], "big")
    auxiliary_types = list(container.info.get("aux", {}))
    gain_map_types = [name for name in auxiliary_types if "gainmap" in name.lower()]
    present = {
        "the motion photo's video": VIDEO_HEADER.search(data, file_type_size),
        "the HDR gain map": gain_map_types or b"tmap" in data[:file_type_size],
        "the depth map": container.info.get("depth_images"),
        "auxiliary images (portrait mattes)": len(auxiliary_types) > len(gain_map_types),
        "the other images (a burst or a stereo view)": len(container) > 1,
    }
    return [name for name, is_present in present.items() if is_present]
