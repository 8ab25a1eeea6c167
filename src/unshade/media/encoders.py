"""Choose an encoder, its settings and its pixel format."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction

import av
from av.codec import find_best_pix_fmt_of_list

from unshade.core.frame import get_default_matrix
from unshade.errors import ConfigError
from unshade.media.av_frames import (
    MATRIX_OF_TAG,
    TAG_OF_MATRIX,
    UNSPECIFIED,
    get_bit_depth,
    has_alpha,
    is_grey,
    is_plain_planar,
    is_rgb,
)
from unshade.media.codecs import (
    CONTAINER_CODECS,
    DEFAULT_CODECS,
    INTERMEDIATE_CODECS,
    PROFILES,
    X264_CHOICES,
    build_settings,
    find_encoder_name,
    find_intermediate_codec,
    find_profile,
    get_codec_name,
    merge_settings,
)
from unshade.media.ffmpeg_log import subscribe_to_log
from unshade.media.frame_format import BOTTOM_FIELD_FIRST, PROGRESSIVE, FrameFormat, is_standard_colour
from unshade.media.source_log import get_source_logger
from unshade.media.video_source import SourceCodec

ODD_SIZE_ENCODERS = ("libvpx-vp9", "libsvtav1", "prores_ks", "ffv1", "rawvideo")
"""Encoders that take subsampled chroma at odd sizes."""
MIN_SIZES = {"libx265": (16, 16), "dnxhd": (256, 120)}
RAW_FORMATS = tuple(
    f"{layout}{depth}" for layout in ("yuv420p", "yuv422p", "yuv444p", "gray") for depth in ("", "10le", "12le", "16le")
)
"""The pixel formats that both Y4M and NUT hold."""
INTERLACED_ENCODERS = ("libx264", "libx264rgb", "prores_ks", "ffv1", "rawvideo")
INTERLACED_DNXHD_SETTINGS = {"profile": "dnxhd", "b": "185M", "flags": "+ildct"}
"""DNxHR has no interlaced mode. The bit rate only selects the best of DNxHD's 1080i profiles."""
INVALID_PARAMETER = re.compile("Error parsing option|Unknown option|Invalid value")
RGB_MATRIX_TAG = 0
BT2020_PRIMARIES = 9

logger = get_source_logger(__name__)


@dataclass(frozen=True)
class EncoderConfig:
    """An encoder and its configuration.

    Attributes:
        name: FFmpeg's name for the encoder.
        settings: the encoder's private options.
        stored_format: the pixel format that the encoder takes.
        frame_format: the frames that are corrected and encoded. Their pixel format is plain planar, and nearly
            always `stored_format`.
    """

    name: str
    settings: dict[str, str]
    stored_format: str
    frame_format: FrameFormat


def choose_encoder(
    muxer: str,
    source: FrameFormat,
    size: tuple[int, int],
    *,
    codec: str | None,
    crf: float | None,
    preset: str | None,
    options: Mapping[str, str],
    source_codec: SourceCodec,
) -> EncoderConfig:
    """Choose the encoder and the pixel format that keep the most of a source.

    Args:
        muxer: FFmpeg's name for the output's container.
        source: the format of the source's frames.
        size: the output's width and height.
        codec: a codec or encoder name. None selects the source's if that is an intermediate codec, and otherwise
            the first default that keeps the transparency and bit depth.
        crf: the constant rate factor, where 0 is lossless, or None for the encoder's entry in `DEFAULTS`.
        preset: the encoder's speed preset or profile, or None for the default.
        options: FFmpeg's options for the encoder, which replace the defaults.
        source_codec: the codec and the profile of the source.

    Returns:
        The configuration. A warning is logged for each property of `source` that it loses.

    Raises:
        ConfigError: `codec` is unknown, or does not accept `crf`, `preset` or `options`.
        ValueError: the codec cannot be used with `muxer` or `size`.
    """
    if not codec and (intermediate := find_intermediate_codec(source_codec.name, crf, preset)):
        # Few players decode FFV1 in MP4.
        if source_codec.name in CONTAINER_CODECS[muxer] and muxer != "mp4":
            codec = intermediate
        elif source_codec.name in ("prores", "dnxhd") and muxer not in ("mxf", "nut", "yuv4mpegpipe"):
            logger.warning("%s cannot hold its codec, %s; .mov would keep it", muxer, intermediate)
    if codec and preset is None and (name := find_encoder_name(codec)) and get_codec_name(name) == source_codec.name:
        preset = find_profile(name, source_codec.profile)
    codecs = (codec,) if codec else DEFAULT_CODECS[muxer]
    encoder = _configure_encoder(codecs[0], muxer, source, size, crf, preset)
    for fallback_codec in codecs[1:]:
        if all(_score_encoder(encoder, source)):
            break
        try:
            candidate = _configure_encoder(fallback_codec, muxer, source, size, crf, preset)
        except ValueError:
            continue
        if _score_encoder(candidate, source) > _score_encoder(encoder, source):
            encoder = candidate
    if not codec and (selected_codec := get_codec_name(encoder.name)) != codecs[0]:
        keeps_alpha = source.is_transparent and has_alpha(av.VideoFormat(encoder.stored_format))
        reason = "transparency" if keeps_alpha else "bit depth"
        logger.warning("is written as %s, since %s cannot hold its %s", selected_codec, codecs[0], reason)
    if _keeps_interlaced_dnxhd(encoder, source_codec, size, preset):
        encoder = replace(encoder, settings=INTERLACED_DNXHD_SETTINGS)
    for message in _list_losses(encoder, muxer, source, size):
        logger.warning(message)
    if options:
        encoder = replace(encoder, settings=merge_settings(encoder.settings, options))
        _check_options(encoder, size, options)
    return encoder


def _keeps_interlaced_dnxhd(
    encoder: EncoderConfig, source_codec: SourceCodec, size: tuple[int, int], preset: str | None
) -> bool:
    is_interlaced_hd = size == (1920, 1080) and encoder.frame_format.field_order != PROGRESSIVE
    return encoder.name == "dnxhd" and source_codec.profile == "DNXHD" and is_interlaced_hd and preset is None


def _check_options(encoder: EncoderConfig, size: tuple[int, int], options: Mapping[str, str]) -> None:
    """Open the encoder once, since FFmpeg ignores an unknown option, and names no option in its errors."""
    for key, choices in X264_CHOICES.items() if encoder.name.startswith("libx264") else ():
        if key in options and not set(options[key].split(",")) <= set(choices.split()):
            raise ConfigError(f"{encoder.name} rejects the encoder option {key}={options[key]}: choose from {choices}")
    context = av.CodecContext.create(encoder.name, "w")
    assert isinstance(context, av.VideoCodecContext)
    context.width, context.height = size
    context.pix_fmt = encoder.stored_format
    context.time_base = Fraction(1, 25)
    context.options = dict(encoder.settings)
    description = " ".join(f"{key}={value}" for key, value in options.items())
    warnings.filterwarnings("ignore", "The .* encoder did not use these options")
    messages: list[str] = []
    with subscribe_to_log(lambda record: messages.append(record.getMessage().strip())):
        try:
            context.open()
        except (av.FFmpegError, ValueError) as error:
            cause = messages[0] if messages else "it is invalid"
            raise ConfigError(f"{encoder.name} rejects the encoder option {description}: {cause}") from error
    # x264 and x265 skip an invalid member of their own parameter lists.
    if cause := next((message for message in messages if INVALID_PARAMETER.search(message)), ""):
        raise ConfigError(f"{encoder.name} rejects the encoder option {description}: {cause}")
    if unknown_keys := [key for key in options if key in context.options]:
        raise ConfigError(f"{encoder.name} has no encoder option {unknown_keys[0]!r}")


def _score_encoder(encoder: EncoderConfig, source: FrameFormat) -> tuple[bool, bool, bool]:
    """Return whether `encoder` keeps the transparency, the full bit depth, and the depth up to 10 bits of `source`."""
    stored_format = av.VideoFormat(encoder.stored_format)
    depth = get_bit_depth(stored_format)
    source_depth = get_bit_depth(source.pixel_format)
    return has_alpha(stored_format) or not source.is_transparent, depth >= source_depth, depth >= min(source_depth, 10)


def _configure_encoder(
    codec: str, muxer: str, source: FrameFormat, size: tuple[int, int], crf: float | None, preset: str | None
) -> EncoderConfig:
    if (name := find_encoder_name(codec)) is None:
        choices = "h264, hevc, vp9, av1, prores, dnxhr, ffv1, rawvideo, h264_nvenc, hevc_nvenc"
        raise ConfigError(f"`codec={codec}`: choose from {choices}")
    if get_codec_name(name) not in CONTAINER_CODECS[muxer]:
        choices = ", ".join(INTERMEDIATE_CODECS.get(choice, choice) for choice in CONTAINER_CODECS[muxer])
        raise ValueError(f"{muxer} does not support {codec}; it holds {choices}")
    min_width, min_height = MIN_SIZES.get(name, (1, 1))
    if size[0] < min_width or size[1] < min_height:
        codec = INTERMEDIATE_CODECS.get(codec, codec)
        raise ValueError(f"{codec} needs a size of at least {min_width}x{min_height} pixels")
    is_lossless = name == "ffv1" or crf == 0
    if name == "libx264" and is_lossless and is_rgb(source.pixel_format):
        name = "libx264rgb"
    settings = build_settings(name, codec, crf, preset)
    stored_format = _choose_pixel_format(name, muxer, source, size, find_profile(name, preset), is_lossless=is_lossless)
    if name == "dnxhd" and preset is None:  # FFmpeg's default is the older DNxHD, which has fixed sizes and rates.
        best_profiles = {formats[0]: profile for profile, formats in PROFILES[name].values()}
        settings["profile"] = best_profiles[stored_format.name]
    if name.startswith("libx264") and source.field_order == BOTTOM_FIELD_FIRST:
        settings["x264-params"] = "bff=1"  # Otherwise the stream's timing messages signal top field first.
    return EncoderConfig(
        name, settings, stored_format.name, _get_encoded_format(name, muxer, source, stored_format, size)
    )


def _choose_pixel_format(
    name: str, muxer: str, source: FrameFormat, size: tuple[int, int], profile: str | None, *, is_lossless: bool
) -> av.VideoFormat:
    formats = list(av.Codec(name, "w").video_formats or map(av.VideoFormat, RAW_FORMATS))
    if name in PROFILES:
        profiles = [PROFILES[name][profile]] if profile else PROFILES[name].values()
        formats = [candidate for candidate in formats if any(candidate.name in names for _, names in profiles)]
    formats = [candidate for candidate in formats if is_plain_planar(candidate) or candidate.name in ("bgr0", "bgra")]
    if name not in ("prores_ks", "ffv1"):
        # The other encoders list alpha formats that they reject, and VP9's alpha exists only in Matroska.
        alpha_format = "yuva420p" if name == "libvpx-vp9" and muxer in ("matroska", "webm") else None
        formats = [candidate for candidate in formats if not has_alpha(candidate) or candidate.name == alpha_format]
    if source.is_transparent:
        formats = [candidate for candidate in formats if has_alpha(candidate)] or formats
    if name not in ODD_SIZE_ENCODERS:
        formats = [candidate for candidate in formats if _is_chroma_aligned(candidate, *size)]
        if not formats:
            raise ValueError(f"{INTERMEDIATE_CODECS.get(name, name)} cannot encode an odd size; try `codec=h264`")
    depth = min(get_bit_depth(source.pixel_format), max(map(get_bit_depth, formats)))
    formats = [candidate for candidate in formats if get_bit_depth(candidate) >= depth]
    preferred = "bgra" if source.pixel_format.has_palette else source.pixel_format.name
    # Few players decode RGB, so it becomes ordinary YUV unless the encoding is lossless.
    if is_rgb(source.pixel_format) and not is_lossless and name not in ("prores_ks", "dnxhd", "libx264rgb"):
        preferred = "yuv420p" if depth == 8 else "yuv420p10le"
    stored_format, _ = find_best_pix_fmt_of_list(
        [candidate.name for candidate in formats], preferred, has_alpha=source.is_transparent
    )
    assert stored_format is not None
    return stored_format


def _get_encoded_format(
    name: str, muxer: str, source: FrameFormat, stored_format: av.VideoFormat, size: tuple[int, int]
) -> FrameFormat:
    """Return the pixel format, range and matrix in which players will interpret the output correctly."""
    if stored_format.is_rgb:
        working_format = (
            stored_format
            if is_plain_planar(stored_format)
            else av.VideoFormat("gbrap" if has_alpha(stored_format) else "gbrp")
        )
        return replace(source, pixel_format=working_format, is_full_range=True, colorspace=RGB_MATRIX_TAG)
    has_tags = name != "rawvideo" and (name, muxer) not in (("ffv1", "avi"), ("ffv1", "nut"))
    default_tag = TAG_OF_MATRIX[get_default_matrix(*size)]
    is_full_range = source.is_full_range
    matrix_tag = source.matrix_tag
    colorspace = source.colorspace
    if is_rgb(source.pixel_format):
        is_full_range = False
        matrix_tag = TAG_OF_MATRIX["bt2020" if source.color_primaries == BT2020_PRIMARIES else "bt709"]
        colorspace = matrix_tag
    elif colorspace not in MATRIX_OF_TAG and matrix_tag != default_tag:
        colorspace = matrix_tag  # Players assume another matrix at the output's size.
    if not has_tags and MATRIX_OF_TAG[matrix_tag] != MATRIX_OF_TAG[default_tag]:
        matrix_tag = default_tag
        colorspace = UNSPECIFIED
    if name == "dnxhd":  # FFmpeg's encoder states BT.709 in every frame.
        matrix_tag = TAG_OF_MATRIX["bt709"]
        colorspace = matrix_tag
    if name in PROFILES or (name in ("ffv1", "rawvideo") and muxer not in ("matroska", "yuv4mpegpipe")):
        is_full_range = is_grey(stored_format)  # These have no range flag.
    return replace(
        source,
        pixel_format=stored_format,
        is_full_range=is_full_range or stored_format.name.startswith("yuvj"),
        colorspace=colorspace,
        matrix_tag=matrix_tag,
    )


def _list_losses(encoder: EncoderConfig, muxer: str, source: FrameFormat, size: tuple[int, int]) -> list[str]:
    codec = get_codec_name(encoder.name).replace("dnxhd", "dnxhr")
    stored_format = av.VideoFormat(encoder.stored_format)
    keeps_alpha, keeps_depth, _ = _score_encoder(encoder, source)
    depth = get_bit_depth(source.pixel_format)
    losses = []
    if not keeps_alpha and codec == "prores":
        losses.append("this ProRes profile holds no transparency; `preset=4444` would keep it")
    elif not keeps_alpha:
        losses.append(f"{codec} in {muxer} holds no transparency; .mov, .webm or .mkv without `codec` would keep it")
    if not keeps_depth:
        if source.is_transparent or depth > 12:
            alternatives = "`codec=ffv1`"
        else:
            alternatives = "`codec=av1`, hevc or ffv1" if depth <= 10 else "`codec=hevc` or ffv1"
        losses.append(f"its {depth} bits are reduced to {get_bit_depth(stored_format)}; {alternatives} would keep them")
    if _count_chroma_samples(stored_format) < _count_chroma_samples(source.pixel_format):
        losses.append(
            f"its chroma is subsampled from {source.pixel_format.name} to {stored_format.name}; "
            "`codec=prores` or ffv1 would keep it"
        )
    if (
        not _is_chroma_aligned(av.VideoFormat("yuv420p"), *size)
        and _count_chroma_samples(stored_format) > 4
        and codec in ("h264", "hevc")
    ):
        chroma = "4:4:4" if _count_chroma_samples(stored_format) == 16 else "4:2:2"
        losses.append(f"an odd size needs {chroma} ({stored_format.name}), which some players cannot show")
    flags_interlacing = encoder.name in INTERLACED_ENCODERS or encoder.settings == INTERLACED_DNXHD_SETTINGS
    if source.field_order != PROGRESSIVE and not flags_interlacing:
        losses.append(f"its interlacing is not flagged by {codec} in {muxer}; `codec=h264` or prores would keep it")
    is_untagged = muxer in ("avi", "nut", "yuv4mpegpipe") and codec in ("vp9", "ffv1", "rawvideo")
    if is_untagged and not is_standard_colour(source):
        losses.append(f"{codec} in {muxer} holds no colour primaries or transfer function; .mkv would keep them")
    encoded = encoder.frame_format
    is_converted = encoded.is_full_range != source.is_full_range or encoded.matrix_tag != source.matrix_tag
    if codec == "ffv1" and is_converted and not stored_format.is_rgb:
        losses.append(f"its range or matrix is converted, since ffv1 in {muxer} has no tag for it; .mkv would be exact")
    return losses


def _count_chroma_samples(pixel_format: av.VideoFormat) -> int:
    """Return the chroma samples in a block of 4x4 pixels."""
    return 0 if is_grey(pixel_format) else pixel_format.chroma_width(4) * pixel_format.chroma_height(4)


def _is_chroma_aligned(pixel_format: av.VideoFormat, width: int, height: int) -> bool:
    """Return True if `width` and `height` are multiples of the chroma subsampling factors."""
    return width * pixel_format.chroma_width(4) % 4 == 0 and height * pixel_format.chroma_height(4) % 4 == 0
