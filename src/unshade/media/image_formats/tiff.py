"""TIFF and BigTIFF files, through tifffile, which is imported only for them."""

import struct
from io import SEEK_END
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image
from PIL.ExifTags import IFD, Base

from unshade.core.pixel_formats import MAX_PIXELS
from unshade.core.types import UIntArray
from unshade.media.image_formats.exif import FIRST_IFD_OFFSET, Tag, parse_exif, read_ifd, serialise_exif, serialise_ifd
from unshade.media.image_formats.metadata import Info, parse_photoshop_resources
from unshade.media.pillow_images import rescale_samples, to_array, unpremultiply_alpha

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
BLOCK_TAGS = {"xmp": (Base.XMLPacket, 1), "iptc": (Base.IPTCNAA, 7), "photoshop_resources": (Base.ImageResources, 1)}
"""The tag and the TIFF data type of each key of `Info` that is stored as a block of bytes."""
IFD_TAG_NAMES: dict[int, str] = {IFD.Exif: "ExifTag", IFD.GPSInfo: "GPSTag"}
RESOLUTION_TAGS = (Base.XResolution, Base.YResolution, Base.ResolutionUnit)
UNITS_PER_INCH = {2: 1.0, 3: 2.54}
"""By the value of ResolutionUnit."""
COLOUR_CHANNEL_COUNTS = {"MINISWHITE": 1, "MINISBLACK": 1, "PALETTE": 1, "RGB": 3, "YCBCR": 3, "SEPARATED": 4}
LOSSY_COMPRESSIONS = ("OJPEG", "JPEG")
TAG_VALUE_OFFSET = 8
SAMPLE_TYPES = ("bool", "uint8", "uint16", "int8")
"""Viewers show int8 as unsigned, and some writers use it to mean that."""
MAX_SAMPLES = 5 * MAX_PIXELS


def is_tiff(path: Path) -> bool:
    """Return True if the file at `path` starts with a TIFF or BigTIFF signature."""
    with path.open("rb") as file:
        return file.read(4) in SIGNATURES


def read_tiff(path: Path, losses: list[str]) -> tuple[UIntArray, Info]:
    """Decode the full-resolution image of a TIFF file. Thumbnails and pyramid levels are skipped.

    Args:
        path: the file.
        losses: receives the names of its other parts.

    Returns:
        The stored pixels and the metadata.

    Raises:
        ValueError: the file is truncated, has several pages, or has samples that are not integers of up to 16 bits.
        Image.DecompressionBombError: the image has more than `MAX_PIXELS`.
    """
    import tifffile

    with tifffile.TiffFile(path) as file:
        page = _find_main_page(file, losses)
        _check_page(page, file.filehandle.size)
        info = _read_metadata(file, page)
        if "ImageSourceData" in page.tags:
            losses.append("Photoshop's layers")
        photometric = tifffile.PHOTOMETRIC(page.photometric).name
        compression = tifffile.COMPRESSION(page.compression).name
        info["lossless"] = compression not in LOSSY_COMPRESSIONS
        info["is_compressed_tiff"] = compression != "NONE"
        if photometric in ("SEPARATED", "CIELAB"):
            losses.append(f"{'CMYK' if photometric == 'SEPARATED' else 'Lab'} (it becomes RGB)")
        is_raw_ycbcr = photometric == "YCBCR" and compression != "JPEG"
        has_decoder = page.compression in tifffile.TIFF.DECOMPRESSORS  # On Python 3.10, CCITT has none.
        if photometric not in COLOUR_CHANNEL_COUNTS or is_raw_ycbcr or not has_decoder:
            # tifffile does not give RGB for these. Pillow does, and applies the orientation.
            with Image.open(path, formats=["TIFF"]) as image:
                image.load()
                pixels = to_array(image)
            info["is_upright"] = True
        else:
            pixels = _decode_page(page, photometric, info, losses)
        if photometric in ("SEPARATED", "CIELAB"):
            del info["icc_profile"]
        return pixels, info


def write_tiff(pixels: UIntArray, info: Info, path: Path) -> None:
    """Write `pixels` to `path` with `info`: with Deflate if the source was a compressed TIFF, or else uncompressed."""
    import tifffile

    exif, byte_order = parse_exif(info["exif"]) if "exif" in info else ({}, "<")
    skipped_tags = {*RESOLUTION_TAGS, *tifffile.TIFF.TAG_FILTERED}
    tags: list[Any] = [
        (code, *tag, True) for code, tag in exif.items() if isinstance(tag, Tag) and code not in skipped_tags
    ]
    tags += [
        (code, data_type, len(info[key]), info[key], True)
        for key, (code, data_type) in BLOCK_TAGS.items()
        if key in info
    ]
    # tifffile writes no nested IFD. These pointers get a valid placeholder, and are set once the IFDs are appended.
    nested_ifds = {IFD_TAG_NAMES[code]: ifd for code, ifd in exif.items() if isinstance(ifd, dict)}
    tags += [(name, "I", 1, FIRST_IFD_OFFSET, True) for name in nested_ifds]
    channel_count = np.atleast_3d(pixels).shape[2]
    tifffile.imwrite(
        path,
        pixels,
        byteorder="<" if byte_order == "<" else ">",
        photometric="rgb" if channel_count >= 3 else "minisblack",
        planarconfig="contig" if channel_count > 1 else None,
        extrasamples=["unassalpha"] if channel_count in (2, 4) else None,
        compression="zlib" if info.get("is_compressed_tiff") else None,
        predictor=info.get("is_compressed_tiff"),
        resolution=(float(info["dpi"][0]), float(info["dpi"][1])) if "dpi" in info else None,
        iccprofile=info.get("icc_profile"),
        extratags=tags,
        software=False,
        metadata=None,
    )
    with path.open("r+b") as stream, tifffile.TiffFile(stream) as file:
        for name, ifd in nested_ifds.items():
            size = stream.seek(0, SEEK_END)
            offset = size + size % 2
            stream.write(bytes(offset - size) + serialise_ifd(ifd, offset, byte_order))
            stream.seek(file.pages.first.tags[name].offset + TAG_VALUE_OFFSET)
            stream.write(struct.pack(f"{byte_order}I", offset))


def _find_main_page(file: "TiffFile", losses: list[str]) -> "TiffPage":
    pages = [page.aspage() for page in file.pages]
    if all(page.is_reduced for page in pages):  # TIFF/EP puts the thumbnail first, and the image in a sub-IFD.
        pages += [child.aspage() for page in pages for child in page.pages or ()]
    if not pages:
        raise ValueError("image file is truncated")
    full_pages = [page for page in pages if not page.is_reduced and not page.is_mask] or pages[:1]
    if len(full_pages) > 1:
        raise ValueError(f"it contains {len(full_pages)} pages; save each page as its own file")
    if any(page.is_mask for page in pages):
        losses.append("the transparency mask")
    return full_pages[0]


def _check_page(page: "TiffPage", file_size: int) -> None:
    if page.imagewidth * page.imagelength > MAX_PIXELS or page.size > MAX_SAMPLES:
        raise Image.DecompressionBombError
    if str(page.dtype) not in SAMPLE_TYPES or page.imagedepth > 1:
        raise ValueError(f"{page.dtype} samples are not supported; save it with 8 or 16 bits per channel")
    ends = (offset + count for offset, count in zip(page.dataoffsets, page.databytecounts, strict=False))
    # tifffile fills a missing strip or tile with zeros. It checks contiguous data itself, whose counts can be wrong.
    if not page.is_contiguous and any(end > file_size for end in ends):
        raise ValueError("image file is truncated")


def _decode_page(page: "TiffPage", photometric: str, info: Info, losses: list[str]) -> UIntArray:
    """Return grey or RGB pixels of 8 or 16 bits, with straight alpha if the page has alpha."""
    # The normalised shape is (separate samples, depth, height, width, contiguous samples).
    planes = page.asarray(squeeze=False)[:, 0]
    samples = np.moveaxis(planes[..., 0], 0, 2) if len(planes) > 1 else planes[0]
    samples = samples.view(np.uint8) if samples.itemsize == 1 else samples
    colour_count = COLOUR_CHANNEL_COUNTS[photometric]
    extra_count = samples.shape[2] - colour_count
    # With no ExtraSamples tag, libtiff takes the channel after the colours for straight alpha.
    extra_types = page.extrasamples[:extra_count] or (2,) * extra_count
    alpha_indices = [index for index, extra_type in enumerate(extra_types) if extra_type in (1, 2)][:1]
    if extra_count > len(alpha_indices):
        losses.append("extra channels that are not alpha")
    source_bits = page.bitspersample
    target_bits = 16 if source_bits > 8 else 8
    info["bit_depth"] = source_bits
    colour = samples[..., :colour_count]
    if photometric == "PALETTE" and page.colormap is not None:
        # Some writers store 8-bit colours in the 16-bit table.
        palette = page.colormap.T >> 8 if page.colormap.max() > 255 else page.colormap.T
        colour = rescale_samples(palette.astype(np.uint16), 8, target_bits)[colour[..., 0]]
    elif photometric == "SEPARATED":
        inks = rescale_samples(colour, source_bits, 8)
        image = Image.frombytes("CMYK", inks.shape[1::-1], inks.tobytes())
        image.info["icc_profile"] = info["icc_profile"]
        colour = rescale_samples(to_array(image), 8, target_bits)
    else:
        colour = rescale_samples(colour, source_bits, target_bits)
    if photometric == "MINISWHITE":
        colour = np.invert(colour)
    if not alpha_indices:
        return colour[..., 0] if colour.shape[2] == 1 else colour
    alpha = rescale_samples(samples[..., colour_count + alpha_indices[0]], source_bits, target_bits)
    pixels = np.dstack([colour, alpha])
    if extra_types[alpha_indices[0]] == 1:
        unpremultiply_alpha(pixels)
    return pixels


def _read_metadata(file: "TiffFile", page: "TiffPage") -> Info:
    def read_tag_bytes(code: int) -> bytes:
        if (tag := page.tags.get(code)) is None:
            return b""
        file.filehandle.seek(tag.valueoffset)
        return file.filehandle.read(tag.valuebytecount)

    info = parse_photoshop_resources(read_tag_bytes(Base.ImageResources))
    info["iptc"] = read_tag_bytes(Base.IPTCNAA) or info.get("iptc")
    info["xmp"] = read_tag_bytes(Base.XMLPacket)
    info["icc_profile"] = read_tag_bytes(Base.InterColorProfile)
    if Base.XResolution in page.tags and page.resolutionunit in UNITS_PER_INCH:
        info["dpi"] = tuple(value * UNITS_PER_INCH[page.resolutionunit] for value in page.resolution)
    with Path(file.filehandle.path).open("rb") as stream:
        exif = read_ifd(stream, page.offset, file.byteorder, is_bigtiff=file.is_bigtiff)
    # The description that tifffile writes is the array's shape, which the output need not have.
    stale_tags = (*RESOLUTION_TAGS, Base.ImageDescription) if page.is_shaped else RESOLUTION_TAGS
    info["exif"] = serialise_exif({code: tag for code, tag in exif.items() if code not in stale_tags}, file.byteorder)
    return info
