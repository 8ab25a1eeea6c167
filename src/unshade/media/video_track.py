"""Configure the video track of an output."""

import os
from fractions import Fraction
from typing import Any

import av
from av.codec.context import Flags
from av.container import OutputContainer
from av.video.reformatter import ColorRange

from unshade.core.parallel import count_available_cpus
from unshade.media.av_frames import HDR_TRANSFERS, get_comparison_size, get_quarter_turns
from unshade.media.codecs import merge_settings
from unshade.media.encoders import EncoderConfig
from unshade.media.frame_format import PROGRESSIVE
from unshade.media.hdr import add_hdr_levels
from unshade.media.side_data import CAPTION_ENCODERS
from unshade.media.video_source import VideoSource
from unshade.media.views import View

DISPLAY_MATRIX_MUXERS = ("mp4", "mov", "matroska", "webm")
"""The muxers that store a rotation."""
CONSTANT_RATE_MUXERS = ("avi", "mxf", "yuv4mpegpipe")
"""The muxers that store no timestamps."""
MXF_RATES = [Fraction(1000 * rate, unit) for rate in (24, 30, 48, 60, 72, 90, 96, 120) for unit in (1000, 1001)]
MXF_RATES += map(Fraction, (25, 50, 75, 100))
BT709 = 1
MAX_CPUS_WITHOUT_LOOKAHEAD_THREAD = 4
"""With so few cores, x264's look-ahead thread adds no speed, and its queue takes 30 MB at 1080p."""


def get_output_size(width: int, height: int, source: VideoSource, view: View) -> tuple[int, int]:
    """Return the stored size of the output for frames of `source` that are `width` x `height`."""
    if view == "compare":
        return get_comparison_size(width, height, get_quarter_turns(source.get_display_matrix()))
    return width, height


def add_video_stream(
    container: OutputContainer, source: VideoSource, encoder: EncoderConfig, view: View, rate: Fraction
) -> av.VideoStream:
    """Add a video track to an output, and configure its encoder.

    Args:
        container: the output, whose header is not yet written.
        source: supplies the time base, the rotation and the HDR levels.
        encoder: the encoder's configuration.
        view: what the frames show.
        rate: the track's frames per second.

    Returns:
        The track.

    Raises:
        ValueError: the container cannot hold the source's rotation or frame rate.
    """
    os.environ.setdefault("SVT_LOG", "1")  # The AV1 encoder prints its whole configuration otherwise.
    muxer = container.format.name
    if muxer == "mxf" and rate not in MXF_RATES:
        raise ValueError(
            f"mxf holds only standard frame rates, such as 23.976, 25 or 30, not {float(rate):g}; write .mov"
        )
    frame_format = encoder.frame_format
    # A matte is not an HDR image, and closed captions are another track.
    settings = encoder.settings if view == "matte" else add_hdr_levels(encoder, source.first)
    if view == "matte" and encoder.name in (*CAPTION_ENCODERS, "libx265"):
        settings = settings | {"a53cc": "0"}
    if encoder.name.startswith("libx264") and count_available_cpus() <= MAX_CPUS_WITHOUT_LOOKAHEAD_THREAD:
        settings = merge_settings({"x264-params": "sync-lookahead=0"}, settings)
    stream = container.add_stream(encoder.name, rate, settings)
    assert isinstance(stream, av.VideoStream)
    context = stream.codec_context
    context.width, context.height = get_output_size(frame_format.width, frame_format.height, source, view)
    context.pix_fmt = encoder.stored_format
    context.thread_type = "AUTO"
    # AVI's time base is its frame rate, and it cannot signal that frames are stored out of order.
    context.time_base = 1 / rate if muxer == "avi" else source.time_base
    stream.time_base = 1 / rate if muxer in CONSTANT_RATE_MUXERS else context.time_base
    # NUT would delay every track by the B-frames. x265 gives a clip too short for them arbitrary decoding times.
    if muxer in ("avi", "nut") or source.estimate_frame_count() in (1, 2, 3):
        context.max_b_frames = 0
    context.flags |= Flags.frame_duration
    if frame_format.field_order != PROGRESSIVE:
        if not hasattr(context, "field_order"):
            raise ValueError("interlaced video needs PyAV 18, and so Python 3.11, or later")
        context.field_order = frame_format.field_order
        if encoder.name in ("libx264", "libx264rgb", "prores_ks"):
            context.flags |= Flags.interlaced_dct
    is_hdr_matte = view == "matte" and frame_format.color_trc in HDR_TRANSFERS
    context.color_trc = BT709 if is_hdr_matte else frame_format.color_trc
    context.color_primaries = frame_format.color_primaries
    context.colorspace = frame_format.colorspace
    context.color_range = ColorRange.JPEG if frame_format.is_full_range else ColorRange.MPEG
    if hasattr(source.first, "chroma_location"):  # PyAV 17 has neither attribute.
        context.chroma_sample_location = source.first.chroma_location
    if frame_format.sample_aspect_ratio:
        context.sample_aspect_ratio = frame_format.sample_aspect_ratio
    if context.codec.canonical_name == "hevc" and muxer in ("mp4", "mov"):
        context.codec_tag = "hvc1"  # Apple's players open no other.
    if (matrix := source.get_display_matrix()) is not None:
        if muxer not in DISPLAY_MATRIX_MUXERS:
            raise ValueError(f"{muxer} cannot hold its rotation; write .mp4, .mov or .mkv")
        stream.set_display_matrix(matrix)
    return stream


def encode_frame(stream: av.VideoStream, frame: av.VideoFrame | None) -> list["av.Packet[Any]"]:
    """Encode a `frame` for a `stream` from `add_video_stream`, or with None flush it. Return the finished packets."""
    if frame is not None:
        frame.color_trc = stream.codec_context.color_trc  # ProRes takes its tags from each frame.
    return list(stream.encode(frame))
