"""Convert a source's frames to the size, pixel format, matrix and range that an encoder was opened with."""

from fractions import Fraction

import av
from av.video.reformatter import ColorRange, Interpolation, VideoReformatter

from unshade.media.av_frames import (
    MATRIX_OF_TAG,
    SWSCALE_MATRICES,
    allocate_frame,
    get_bit_depth,
    get_colour_matrix,
    get_plane_arrays,
    is_full_range,
)
from unshade.media.frame_format import FrameFormat, is_standard_colour
from unshade.media.source_log import get_source_logger

ALIGNMENT = 4
"""A padded image's position is a multiple of this, which keeps chroma samples and fields whole."""
ASPECT_TOLERANCE = 0.01

logger = get_source_logger(__name__)


def _get_range(*, is_full: bool) -> ColorRange:
    return ColorRange.JPEG if is_full else ColorRange.MPEG


class FrameConverter:
    """Converts frames to `target`, whose pixel format is plain planar. Each lossy change is logged."""

    def __init__(self, target: FrameFormat) -> None:
        self._target = target
        self._target_range = _get_range(is_full=target.is_full_range)
        self._reformatter = VideoReformatter()

    def convert_frame(self, frame: av.VideoFrame, sample_aspect_ratio: Fraction | None) -> av.VideoFrame:
        """Convert one frame.

        Args:
            frame: a decoded frame.
            sample_aspect_ratio: its pixel aspect ratio, or None for square pixels.

        Returns:
            A frame in the target format, which is nearly always `frame` itself.
        """
        target = self._target
        size = self._fit_size(frame, sample_aspect_ratio)
        is_resized = size != (frame.width, frame.height)
        is_padded = size != (target.width, target.height)
        if is_resized or is_padded:
            logger.warning(
                "its frames change size or shape; all are scaled to fit %dx%d, with their aspect ratio kept",
                target.width,
                target.height,
            )
        has_same_tags = (frame.color_trc, frame.color_primaries) == (target.color_trc, target.color_primaries)
        if not has_same_tags and not (is_standard_colour(frame) and is_standard_colour(target)):
            logger.warning(
                "its transfer function or primaries change; they are not converted, so a part has wrong colours"
            )
        source_matrix = get_colour_matrix(frame)
        matrix = source_matrix if target.pixel_format.is_rgb else MATRIX_OF_TAG[target.matrix_tag]
        is_full = is_full_range(frame)
        has_target_encoding = source_matrix == matrix and is_full == target.is_full_range
        if is_resized or frame.format.name != target.pixel_format.name or not has_target_encoding:
            frame = self._reformatter.reformat(
                frame,
                *size,
                target.pixel_format.name,
                SWSCALE_MATRICES[source_matrix],
                SWSCALE_MATRICES[matrix],
                Interpolation.BICUBIC if is_resized else Interpolation.BILINEAR,
                _get_range(is_full=is_full),
                self._target_range,
            )
        frame.colorspace = target.colorspace
        frame.color_range = self._target_range
        return self._pad_frame(frame) if is_padded else frame

    def _fit_size(self, frame: av.VideoFrame, sample_aspect_ratio: Fraction | None) -> tuple[int, int]:
        """Return the largest size within the target's that is displayed with the aspect ratio of `frame`."""
        target = self._target
        stretch = float(sample_aspect_ratio or 1) / float(target.sample_aspect_ratio or 1)
        relative_width = stretch * frame.width * target.height / (frame.height * target.width)
        if abs(relative_width - 1) < ASPECT_TOLERANCE:
            return target.width, target.height
        if relative_width < 1:
            return min(target.width, max(2, 2 * round(target.width * relative_width / 2))), target.height
        return target.width, min(target.height, max(2, 2 * round(target.height / relative_width / 2)))

    def _pad_frame(self, frame: av.VideoFrame) -> av.VideoFrame:
        """Centre `frame` on opaque black of the target's size."""
        target = self._target
        pixel_format = target.pixel_format
        padded = allocate_frame(frame, target.width, target.height)
        scale = 2 ** (get_bit_depth(pixel_format) - 8)
        luma = 0 if target.is_full_range else 16 * scale
        chroma = 0 if pixel_format.is_rgb else 128 * scale
        left = (target.width - frame.width) // (2 * ALIGNMENT) * ALIGNMENT
        top = (target.height - frame.height) // (2 * ALIGNMENT) * ALIGNMENT
        black = (luma, chroma, chroma, 256 * scale - 1)
        for index, (source, destination) in enumerate(
            zip(get_plane_arrays(frame), get_plane_arrays(padded), strict=True)
        ):
            is_chroma = index in (1, 2)
            x = pixel_format.chroma_width(left) if is_chroma and left else left
            y = pixel_format.chroma_height(top) if is_chroma and top else top
            destination[:] = black[index]
            destination[y : y + source.shape[0], x : x + source.shape[1]] = source
        return padded
