"""Play a video file as a live source.

It is decoded by the reader that `remove` uses, which opens no playlist, limits the frame size and detects corruption.
GStreamer's `decodebin` does none of these.
"""

import threading
import time
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange

from unshade.core.types import Size, UIntArray
from unshade.errors import MediaError
from unshade.media.av_frames import get_colour_matrix, get_plane_arrays, is_full_range
from unshade.media.file_types import IMAGE_SUFFIXES, check_input
from unshade.media.frame_format import BOTTOM_FIELD_FIRST, PROGRESSIVE, FrameFormat, describe_frame
from unshade.media.probe import is_animated
from unshade.media.video_reader import open_video
from unshade.runtime.live.buffers import COLOUR_MATRICES, FULL_RANGE, LIMITED_RANGE, BufferLayout
from unshade.runtime.live.capture import CapturedFrame
from unshade.runtime.live.frame_queue import LatestFrameQueue
from unshade.runtime.live.gst import Gst, GstVideo, format_codec_label
from unshade.runtime.live.logs import create_logger
from unshade.runtime.live.options import SourceOptions
from unshade.runtime.live.rate_limit import FrameRateLimiter

logger = create_logger(__name__)

GST_COLOUR_MATRICES = {name: matrix for matrix, name in COLOUR_MATRICES.items()}


class FileCapture:
    """Puts a video file's frames into a queue, upright and at the file's frame rate.

    It has the same attributes as `PipelineCapture`.

    Args:
        path: The video file.
        queue: Receives each frame.
        stop_event: Makes `run` return when it is set.
        options: The frame size and the maximum frame rate.

    Raises:
        MediaError: If `path` does not exist, or is a single image.
    """

    reconnect_count = 0
    is_file = True
    is_stalled = False
    outage = None

    def __init__(
        self, path: Path, queue: LatestFrameQueue[CapturedFrame], stop_event: threading.Event, options: SourceOptions
    ) -> None:
        check_input(path)
        if path.suffix.lower() in IMAGE_SUFFIXES and not is_animated(path):
            raise MediaError(f"{path}: is a single image; use 'unshade remove'")
        self._path = path
        self._size = options.size
        self._limiter = FrameRateLimiter(options.fps)
        self._queue = queue
        self._stop_event = stop_event
        self.decoder: str | None = None

    def run(self) -> None:
        """Play the file until it ends or `stop_event` is set.

        Raises:
            MediaError: If the file is not a video, or, after its last readable frame, if it is corrupt.
        """
        with open_video(self._path) as reader:
            self.decoder = format_codec_label(reader.decoder.context.name, is_hardware=False)
            logger.info("decoding with %s", self.decoder)
            frame_format = describe_frame(reader.first, reader)
            matrix = reader.get_display_matrix()
            first_pts = reader.first.pts or 0
            start_time = time.monotonic()
            for frame in (item for item in reader if isinstance(item, av.VideoFrame)):
                seconds = ((frame.pts or 0) - first_pts) * reader.time_base
                if not self._limiter.accept_frame(float(seconds)):
                    self._queue.skip_frame()
                    continue
                caps, buffer = _convert_frame(frame, matrix, reader.rate, frame_format, self._size)
                buffer.pts = round(seconds * Gst.SECOND)
                buffer.duration = round(frame.duration * reader.time_base * Gst.SECOND)
                if self._stop_event.wait(start_time + seconds - time.monotonic()):
                    return
                self._queue.put_frame(CapturedFrame(Gst.Sample.new(buffer, caps, None, None), connection_number=1))
            if corruption := reader.describe_corruption():
                raise MediaError(f"{self._path}: {corruption}")


def _convert_frame(
    frame: av.VideoFrame, matrix: list[int] | None, rate: Fraction, frame_format: FrameFormat, size: Size | None
) -> tuple[Any, Any]:
    """Return the caps and the buffer of a frame, transformed by its display `matrix` and scaled to `size`."""
    planes, format_fields = _extract_planes(frame)
    pixel_aspect_ratio = frame_format.sample_aspect_ratio or Fraction(1)
    x_scale = matrix[0] if matrix else 1
    y_scale = matrix[4] if matrix else 1
    if matrix and abs(matrix[1]) > abs(matrix[0]):
        planes = [plane.swapaxes(0, 1) for plane in planes]
        x_scale = matrix[3]
        y_scale = matrix[1]
        pixel_aspect_ratio = 1 / pixel_aspect_ratio
    elif frame_format.field_order != PROGRESSIVE and y_scale > 0 and size is None:
        first_field = "bottom" if frame_format.field_order == BOTTOM_FIELD_FIRST else "top"
        format_fields += f",interlace-mode=interleaved,field-order={first_field}-field-first"
    height, width = planes[0].shape[:2]
    if size is not None:
        pixel_aspect_ratio *= Fraction(width * size[1], height * size[0])
        width, height = size
    caps = Gst.Caps.from_string(
        f"video/x-raw,{format_fields},width={width},height={height},framerate={rate.numerator}/{rate.denominator},"
        f"pixel-aspect-ratio={pixel_aspect_ratio.numerator}/{pixel_aspect_ratio.denominator}"
    )
    layout = BufferLayout(caps)
    buffer = Gst.Buffer.new_allocate(None, layout.info.size, None)
    with layout.map_planes(buffer, writable=True) as destinations:
        for index, plane in enumerate(planes):
            upright_plane = plane[:: -1 if y_scale < 0 else 1, :: -1 if x_scale < 0 else 1]
            if size is None:
                np.copyto(destinations[index], upright_plane)
            else:
                plane_size = destinations[index].shape[1::-1]
                np.copyto(destinations[index], cv2.resize(upright_plane, plane_size, interpolation=cv2.INTER_AREA))
    return caps, buffer


def _extract_planes(frame: av.VideoFrame) -> tuple[list[UIntArray], str]:
    """Return a frame's 8-bit planes, as RGB or as I420 in its own matrix and range, and the caps fields for them."""
    if frame.format.is_rgb or frame.format.has_palette or len(frame.format.components) < 3:
        return [np.asarray(frame.to_ndarray(format="rgb24"), np.uint8)], "format=RGB"
    colorimetry = (
        FULL_RANGE if is_full_range(frame) else LIMITED_RANGE,
        GST_COLOUR_MATRICES[get_colour_matrix(frame)],
        GstVideo.video_transfer_function_from_iso(frame.color_trc),
        GstVideo.video_color_primaries_from_iso(frame.color_primaries),
    )
    if frame.format.name not in ("yuv420p", "yuvj420p"):
        color_range = ColorRange.JPEG if is_full_range(frame) else ColorRange.MPEG
        frame = frame.reformat(format="yuv420p", src_color_range=color_range, dst_color_range=color_range)
    return get_plane_arrays(frame), "format=I420,colorimetry=(string){:d}:{:d}:{:d}:{:d}".format(*map(int, colorimetry))
