"""Turn a source's frames into upright images."""

from dataclasses import replace
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from unshade.core.types import UIntArray
from unshade.media.av_frames import (
    convert_to_rgb,
    get_bit_depth,
    get_plane_arrays,
    get_quarter_turns,
    has_alpha,
    is_grey,
)
from unshade.media.frame_format import is_standard_colour
from unshade.media.image_formats.metadata import Info
from unshade.media.image_io import DecodedImage
from unshade.media.sequence_io import SequenceReader
from unshade.media.video_source import VideoSource


def convert_for_image_output(frame: av.VideoFrame) -> av.VideoFrame:
    """Convert `frame` to the 8-bit or 16-bit planar RGB or grey format that `interleave_planes` takes."""
    source = frame.format
    name = "gbrap" if has_alpha(source) or source.has_palette else "gray" if is_grey(source) else "gbrp"
    return convert_to_rgb(frame, f"{name}16le" if get_bit_depth(source) > 8 else name)


def interleave_planes(frame: av.VideoFrame) -> UIntArray:
    """Return the pixels of a planar RGB or grey `frame` as an (h, w), (h, w, 3) or (h, w, 4) array."""
    planes = get_plane_arrays(frame)
    return np.dstack([planes[2], *planes[:2], *planes[3:]]) if len(planes) > 1 else planes[0]


class ImageBuilder:
    """Makes an image of each frame of `source`. The frames of a sequence keep their own metadata."""

    def __init__(self, source: VideoSource) -> None:
        self._source = source
        matrix = source.get_display_matrix()
        self._quarter_turns = get_quarter_turns(matrix)
        self._column_step = -1 if matrix and matrix[0] * matrix[4] < matrix[1] * matrix[3] else 1
        first = source.first
        self._info: Info = {"icc_profile": source.get_icc_profile(first), "bit_depth": get_bit_depth(first.format)}
        if not is_standard_colour(first):
            tags = {"color_primaries": first.color_primaries, "transfer_characteristics": first.color_trc}
            self._info["nclx_profile"] = tags

    def orient_pixels(self, pixels: NDArray[Any]) -> NDArray[Any]:
        """Return a frame's `pixels` rotated and mirrored as a player shows them."""
        return np.ascontiguousarray(np.rot90(pixels, self._quarter_turns)[:, :: self._column_step])

    def build_image(self, frame: av.VideoFrame) -> DecodedImage:
        """Return the image of a `frame` from `convert_for_image_output`."""
        pixels = self.orient_pixels(interleave_planes(frame))
        if not isinstance(self._source, SequenceReader):
            return DecodedImage(pixels, self._info, {})
        original = self._source.take_image(frame.pts or 0)
        if original.pixels.shape[2:] == (2,):
            pixels = np.ascontiguousarray(pixels[..., 2:])
        return replace(original, pixels=pixels)
