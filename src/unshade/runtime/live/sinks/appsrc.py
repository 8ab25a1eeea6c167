"""Push frames into a GStreamer pipeline through an appsrc."""

import re
from typing import Any

from unshade.core.frame import get_default_matrix
from unshade.runtime.live.buffers import BufferLayout
from unshade.runtime.live.gst import Gst

APPSRC = "appsrc name=frames is-live=true format=time min-latency=50000000 max-bytes=0 leaky-type=downstream"
FIXED_SIZE_FILTER = "videoconvert ! videoscale ! capsfilter name=size"
"""Scales to the first frame's size, with borders, for sinks that do not support a change of size."""
DEFAULT_QUEUE_SIZE = 2


class AppSrcWriter:
    """Writes to a pipeline that starts with `APPSRC`, and configures its `FIXED_SIZE_FILTER` if it has one.

    Args:
        pipeline: The pipeline.
        queue_size: The maximum number of buffers in the appsrc's queue.
        output_format: The GStreamer format after `FIXED_SIZE_FILTER`. None means NV12 for NV12 input, and else I420.
    """

    def __init__(
        self, pipeline: Any, *, queue_size: int = DEFAULT_QUEUE_SIZE, output_format: str | None = None
    ) -> None:
        self._appsrc = pipeline.get_by_name("frames")
        self._appsrc.set_property("max-buffers", queue_size)
        self._size_filter = pipeline.get_by_name("size")
        self._queue_size = queue_size
        self._output_format = output_format
        self._layout: BufferLayout | None = None
        self._framerate_field = ""

    def push_buffer(self, buffer: Any, layout: BufferLayout) -> bool:
        """Enqueue a buffer without blocking.

        Args:
            buffer: A `Gst.Buffer`.
            layout: The layout of `buffer`. A new object renegotiates the caps.

        Returns:
            True if the queue was full, so that its oldest buffer was dropped.
        """
        if layout is not self._layout:
            self._update_caps(layout)
        is_full = self.get_backlog() >= self._queue_size
        self._appsrc.emit("push-buffer", buffer)
        return is_full

    def get_backlog(self) -> int:
        """Read the length of the appsrc's queue.

        Returns:
            The number of queued buffers.
        """
        return int(self._appsrc.get_property("current-level-buffers"))

    def send_eos(self) -> None:
        """Signal the end of the stream."""
        self._appsrc.emit("end-of-stream")

    def _update_caps(self, layout: BufferLayout) -> None:
        caps = layout.caps
        if self._size_filter is not None:
            if self._layout is None:
                self._fix_output_caps(layout)
            # The filter cannot convert the frame rate, so the input caps keep that of the first frame.
            caps = Gst.Caps.from_string(re.sub(r"framerate=[^,]+", self._framerate_field, caps.to_string()))
        self._layout = layout
        self._appsrc.set_property("caps", caps)

    def _fix_output_caps(self, layout: BufferLayout) -> None:
        """Fix every field that an encoder writes in its header to the value in the first frame's `layout`."""
        info = layout.info
        self._framerate_field = f"framerate=(fraction){info.fps_n}/{info.fps_d}"
        width = info.width + info.width % 2
        height = info.height + info.height % 2
        is_yuv = layout.pixel_format in ("i420", "nv12", "yuy2", "uyvy")
        colorimetry = (is_yuv and info.colorimetry.to_string()) or get_default_matrix(width, height)
        output_format = self._output_format or ("NV12" if layout.pixel_format == "nv12" else "I420")
        caps = Gst.Caps.from_string(
            f"video/x-raw,format={output_format},width={width},height={height},"
            f"pixel-aspect-ratio={info.par_n}/{info.par_d},colorimetry=(string){colorimetry},chroma-site=mpeg2"
        )
        self._size_filter.set_property("caps", caps)
