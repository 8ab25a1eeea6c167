"""GStreamer video buffers as the NumPy planes that a `Stream` processes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from unshade.core.frame import Frame
from unshade.core.pixel_formats import check_frame_size, view_strided_planes, wrap_frame
from unshade.core.types import Size, UIntArray
from unshade.errors import MissingDependencyError
from unshade.runtime.live.gst import Gst, GstVideo

PIXEL_FORMATS = {
    "I420": "i420",
    "NV12": "nv12",
    "YUY2": "yuy2",
    "UYVY": "uyvy",
    "RGB": "rgb",
    "BGR": "bgr",
    "RGBA": "rgba",
    "RGBx": "rgba",
    "BGRA": "bgra",
    "BGRx": "bgra",
    "GRAY8": "gray",
}
"""Maps GStreamer's format names to those of `Stream`."""
SUPPORTED_CAPS = f"video/x-raw,format={{{','.join(PIXEL_FORMATS)}}}"
COLOUR_MATRICES = {
    GstVideo.VideoColorMatrix.BT601: "bt601",
    GstVideo.VideoColorMatrix.BT709: "bt709",
    GstVideo.VideoColorMatrix.BT2020: "bt2020",
}
FULL_RANGE = GstVideo.VideoColorRange(1)
LIMITED_RANGE = GstVideo.VideoColorRange(2)

if not hasattr(Gst.MapInfo, "__enter__"):  # Without gst-python, a mapped buffer is a copy and writes to it are lost.
    raise MissingDependencyError("GStreamer's Python overrides are not installed; install python3-gst-1.0")


class BufferLayout:
    """The size, pixel format, strides and colour encoding of the buffers that have the same caps.

    Args:
        caps: Fixed `Gst.Caps` that match `SUPPORTED_CAPS`.

    Raises:
        MediaError: If the frame size exceeds the limit.
    """

    def __init__(self, caps: Any) -> None:
        self.caps = caps
        self.info = GstVideo.VideoInfo.new_from_caps(caps)
        self.size: Size = (self.info.width, self.info.height)
        check_frame_size(*self.size)
        self.pixel_format = PIXEL_FORMATS[self.info.finfo.name]
        self._strides = list(self.info.stride)
        self._offsets = list(self.info.offset)
        self.matrix = COLOUR_MATRICES.get(self.info.colorimetry.matrix)
        self.full_range = {FULL_RANGE: True, LIMITED_RANGE: False}.get(self.info.colorimetry.range)

    @contextmanager
    def map_planes(self, buffer: Any, *, writable: bool) -> Iterator[list[UIntArray]]:
        """Map a buffer's memory, without copying it.

        Args:
            buffer: A `Gst.Buffer`. The strides and offsets of its video meta, if any, override those of the caps.
            writable: Whether to map it for writing too.

        Yields:
            A view of each plane, valid only inside the `with` block.
        """
        meta = GstVideo.buffer_get_video_meta(buffer)
        strides = list(meta.stride) if meta else self._strides
        offsets = list(meta.offset) if meta else self._offsets
        with buffer.map(Gst.MapFlags.READ | Gst.MapFlags.WRITE if writable else Gst.MapFlags.READ) as mapping:
            planes = view_strided_planes(mapping.data, self.pixel_format, self.size, strides, offsets)
            try:
                yield planes
            finally:
                planes.clear()

    def wrap_planes(self, planes: Sequence[UIntArray]) -> Frame:
        """Describe a mapped buffer, without copying it.

        Args:
            planes: The result of `map_planes`.

        Returns:
            A frame with the colour encoding of the caps.
        """
        return wrap_frame(planes, self.pixel_format, matrix=self.matrix, full_range=self.full_range)
