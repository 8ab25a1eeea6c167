"""The size, pixel format and colour tags that an output needs in order to hold a source's frames."""

from dataclasses import dataclass, replace
from fractions import Fraction

import av
import av.filter

from unshade.media.av_frames import (
    MATRIX_OF_TAG,
    TAG_OF_MATRIX,
    get_bit_depth,
    get_colour_matrix,
    get_plane_arrays,
    has_alpha,
    is_full_range,
    is_grey,
    is_plain_planar,
    is_rgb,
)
from unshade.media.video_source import VideoSource

PROGRESSIVE = 1
TOP_FIELD_FIRST = 2
BOTTOM_FIELD_FIRST = 3
"""Values of FFmpeg's `AVFieldOrder`."""
MIN_OPAQUE_ALPHA = 0.998
STANDARD_PRIMARIES = (0, 1, 2, 4, 5, 6, 7)
STANDARD_TRANSFERS = (*STANDARD_PRIMARIES, 13, 14, 15)
"""H.273's codes for untagged video, BT.601, BT.709 and sRGB, which look nearly the same."""


@dataclass(frozen=True)
class FrameFormat:
    """The properties that are constant across the frames of an encoded video stream.

    Attributes:
        is_transparent: whether a pixel is not opaque. GIF and ProRes 4444 have an alpha channel in any case.
        colorspace: with `color_primaries` and `color_trc`, codes from ITU-T H.273.
        matrix_tag: `colorspace`, or if that is unspecified the code of the matrix that players assume.
    """

    width: int
    height: int
    sample_aspect_ratio: Fraction | None
    pixel_format: av.VideoFormat
    is_transparent: bool
    field_order: int
    is_full_range: bool
    colorspace: int
    matrix_tag: int
    color_primaries: int
    color_trc: int

    def can_hold_frame(self, frame: av.VideoFrame) -> bool:
        """Return True if `frame` has no more pixels, depth, chroma resolution, transparency or fields than this."""
        return (
            frame.width * frame.height <= self.width * self.height
            and _can_hold_pixel_format(self.pixel_format, frame.format)
            and (self.field_order != PROGRESSIVE or not frame.interlaced_frame)
            and (self.is_transparent or not _is_transparent(frame))
        )


def is_standard_colour(tags: av.VideoFrame | FrameFormat) -> bool:
    """Return True if the primaries and the transfer function in `tags` are near those assumed without tags."""
    return tags.color_primaries in STANDARD_PRIMARIES and tags.color_trc in STANDARD_TRANSFERS


def describe_frame(frame: av.VideoFrame, source: VideoSource) -> FrameFormat:
    """Return the format of `frame`, which is the latest frame that `source` has decoded."""
    return FrameFormat(
        frame.width,
        frame.height,
        source.get_sample_aspect_ratio(frame),
        av.VideoFormat(frame.format.name),
        _is_transparent(frame),
        _get_field_order(frame),
        is_full_range(frame),
        frame.colorspace,
        frame.colorspace if frame.colorspace in MATRIX_OF_TAG else TAG_OF_MATRIX[get_colour_matrix(frame)],
        frame.color_primaries,
        frame.color_trc,
    )


def find_common_format(source: VideoSource) -> FrameFormat:
    """Read all of `source`, and return a format that holds every frame."""
    common = describe_frame(source.first, source)
    for item in source:
        if isinstance(item, av.VideoFrame) and not common.can_hold_frame(item):
            common = _merge_formats(common, describe_frame(item, source))
    return common


def _merge_formats(first: FrameFormat, second: FrameFormat) -> FrameFormat:
    largest = max(first, second, key=lambda member: member.width * member.height)
    # The colour tags go with the pixel format, so that a 10-bit HDR part keeps them.
    highest_depth = first if _can_hold_pixel_format(first.pixel_format, second.pixel_format) else second
    if first.pixel_format.name == second.pixel_format.name:
        highest_depth = largest
    return replace(
        highest_depth,
        width=largest.width,
        height=largest.height,
        sample_aspect_ratio=largest.sample_aspect_ratio,
        pixel_format=_find_common_pixel_format(
            [first.pixel_format, second.pixel_format], use_rgb=is_rgb(highest_depth.pixel_format)
        ),
        is_transparent=first.is_transparent or second.is_transparent,
        field_order=second.field_order if first.field_order == PROGRESSIVE else first.field_order,
    )


def _find_common_pixel_format(formats: list[av.VideoFormat], *, use_rgb: bool) -> av.VideoFormat:
    names = [f"{'gbrp' if use_rgb else 'yuv444p'}{suffix}" for suffix in ("", "10le", "12le", "16le")]
    for name in (*(member.name for member in formats), *names):
        candidate = av.VideoFormat(name)
        if all(_can_hold_pixel_format(candidate, member) for member in formats):
            break
    return candidate


def _can_hold_pixel_format(outer: av.VideoFormat, inner: av.VideoFormat) -> bool:
    if outer.name == inner.name:
        return True
    can_hold_chroma = is_grey(inner) or (
        not is_grey(outer)
        and outer.chroma_width(4) >= inner.chroma_width(4)
        and outer.chroma_height(4) >= inner.chroma_height(4)
    )
    return can_hold_chroma and get_bit_depth(outer) >= get_bit_depth(inner)


def _is_transparent(frame: av.VideoFrame) -> bool:
    if not (has_alpha(frame.format) or frame.format.has_palette):
        return False
    if not is_plain_planar(frame.format):
        frame = frame.reformat(format="gbrap")
    return bool(get_plane_arrays(frame)[3].min() < MIN_OPAQUE_ALPHA * (2 ** get_bit_depth(frame.format) - 1))


def _get_field_order(frame: av.VideoFrame) -> int:
    """Read the frame's own flag, since DV sets no other. PyAV does not expose it, but the `select` filter does."""
    if not frame.interlaced_frame:
        return PROGRESSIVE
    graph = av.filter.Graph()
    graph.link_nodes(
        graph.add_buffer(width=frame.width, height=frame.height, format=frame.format, time_base=frame.time_base),
        graph.add("select", "eq(interlace_type,BOTTOMFIRST)"),
        graph.add("buffersink"),
    ).configure()
    graph.push(frame)
    try:
        graph.pull()
    except BlockingIOError:
        return TOP_FIELD_FIRST
    return BOTTOM_FIELD_FIRST
