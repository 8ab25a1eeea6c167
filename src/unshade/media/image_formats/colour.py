"""Describe by an ICC profile a colour space that a file states by H.273 code points (CICP) or PNG chunks."""

import struct

import numpy as np

from unshade.media.image_formats.metadata import Info

UNSPECIFIED = 2
D65 = (0.3127, 0.3290)
SRGB_CHROMATICITIES = (*D65, 0.64, 0.33, 0.30, 0.60, 0.15, 0.06)
CHROMATICITIES = {
    1: SRGB_CHROMATICITIES,
    UNSPECIFIED: SRGB_CHROMATICITIES,
    5: (*D65, 0.64, 0.33, 0.29, 0.60, 0.15, 0.06),
    6: (*D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07),
    9: (*D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
    12: (*D65, 0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
}
"""The x and y of white, red, green and blue, by the code point of the primaries."""
SRGB_TRANSFERS = (1, UNSPECIFIED, 6, 13, 14, 15)
"""Browsers show images with the SDR video curves as sRGB too."""
TRANSFER_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0}
HDR_TRANSFERS = {16: "PQ", 18: "HLG"}
PNG_SCALE = 100_000


def get_cicp(info: Info) -> tuple[int, int]:
    """Return the code points of the primaries and the transfer function, which are sRGB's if `info` has none."""
    profile = info.get("nclx_profile") or {}
    return profile.get("color_primaries", 1), profile.get("transfer_characteristics", 13)


def has_custom_cicp(info: Info) -> bool:
    """Return True if `info` has code points that do not mean sRGB."""
    primaries, transfer = get_cicp(info)
    return primaries not in (1, UNSPECIFIED) or transfer not in SRGB_TRANSFERS


def derive_icc_profile(info: Info, *, is_grey: bool) -> bytes | None:
    """Build the profile that is equivalent to an image's code points, or to its gAMA and cHRM chunks.

    Args:
        info: the image's metadata.
        is_grey: whether the image has one colour channel.

    Returns:
        The profile, or None for sRGB, which viewers assume.

    Raises:
        ValueError: no ICC profile describes the colour space. The message is its name.
    """
    chunks = info.get("png_chunks", {})
    chromaticities: tuple[float, ...] = SRGB_CHROMATICITIES
    gamma = None
    if has_custom_cicp(info):
        primaries, transfer = get_cicp(info)
        if transfer in HDR_TRANSFERS:
            raise ValueError(f"the {HDR_TRANSFERS[transfer]} HDR tag (write .png, .avif or .heic for correct colours)")
        if primaries not in CHROMATICITIES or transfer not in (*SRGB_TRANSFERS, *TRANSFER_GAMMAS):
            raise ValueError(f"the colour space with primaries {primaries} and transfer function {transfer}")
        chromaticities = CHROMATICITIES[primaries]
        gamma = TRANSFER_GAMMAS.get(transfer)
    elif b"sRGB" not in chunks:
        if len(chunks.get(b"cHRM", b"")) == 32 and any(chunks[b"cHRM"]):
            chromaticities = tuple(value / PNG_SCALE for value in struct.unpack(">8I", chunks[b"cHRM"]))
        if stored_gamma := int.from_bytes(chunks.get(b"gAMA", b""), "big"):
            # Encoders write a gamma of 2.2 to mean sRGB.
            gamma = None if abs(PNG_SCALE / stored_gamma - 2.2) < 0.03 else PNG_SCALE / stored_gamma
    if gamma is None and np.allclose(chromaticities, SRGB_CHROMATICITIES, atol=0.001):
        return None
    import imagecodecs

    levels = np.linspace(0, 1, 256, dtype=np.float32)
    srgb_curve = np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)
    white, *primaries_xyy = ((x, y, 1.0) for x, y in zip(chromaticities[::2], chromaticities[1::2], strict=True))
    return imagecodecs.cms_profile(
        "gray" if is_grey else "rgb",
        whitepoint=white,
        primaries=[value for primary in primaries_xyy for value in primary],
        gamma=gamma,
        transferfunction=None if gamma else srgb_curve,
    )
