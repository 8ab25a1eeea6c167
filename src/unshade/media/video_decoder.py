"""Decode a video track, with the alpha plane and the cropping that its container adds."""

import struct
from fractions import Fraction
from typing import Any

import av

from unshade.core.pixel_formats import MAX_FRAME_PIXELS
from unshade.media.av_frames import COLOUR_TAGS, to_fraction

DECODER_OPTIONS = {"max_pixels": str(MAX_FRAME_PIXELS + 2**21)}
"""FFmpeg's own size limit, which also applies while it probes a file. It counts a frame's padding."""
ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
"""FFmpeg's native decoders ignore the alpha plane that Matroska stores beside each frame."""


class VideoDecoder:
    """Decodes the packets of `stream` with `threads` threads; 0 lets FFmpeg choose.

    Attributes:
        side_data: the container's side data for the track, by type. PyAV 17 exposes none.
    """

    def __init__(self, stream: av.VideoStream, threads: int) -> None:
        context = stream.codec_context
        self.side_data: dict[str, bytes] = getattr(context, "coded_side_data", {})
        self._crop = struct.unpack_from("<4I", self.side_data.get("frame_cropping", bytes(16)))
        self._container_ratio = to_fraction(stream.sample_aspect_ratio)
        self._initial_ratio = to_fraction(context.sample_aspect_ratio)
        self._ratios: dict[tuple[int, int], Fraction | None] = {}
        has_alpha = any(key.lower() == "alpha_mode" and value == "1" for key, value in stream.metadata.items())
        if has_alpha and context.name in ALPHA_DECODERS and context.pix_fmt == "yuv420p":
            alpha_context = av.CodecContext.create(ALPHA_DECODERS[context.name], "r")
            assert isinstance(alpha_context, av.VideoCodecContext)
            for tag in COLOUR_TAGS:
                setattr(alpha_context, tag, getattr(context, tag))
            context = alpha_context
        context.options = dict(DECODER_OPTIONS)
        context.thread_type = "AUTO"
        context.thread_count = threads
        self.context = context

    def decode_packet(self, packet: "av.Packet[Any] | None") -> list[av.VideoFrame]:
        """Decode `packet`, or with None drain the decoder.

        Returns:
            The frames that are complete, cropped to the area that players show.

        Raises:
            av.FFmpegError: a packet is invalid.
        """
        frames = self.context.decode(packet)
        top, bottom, left, right = self._crop
        # PyAV's frames have no aspect ratio, and the context is ahead of them by the reordering delay.
        size = (self.context.width - left - right, self.context.height - top - bottom)
        self._ratios[size] = to_fraction(self.context.sample_aspect_ratio)
        for frame in frames if any(self._crop) else ():
            if left + right < frame.width and top + bottom < frame.height:
                frame.crop_top = top
                frame.crop_bottom = bottom
                frame.crop_left = left
                frame.crop_right = right
                frame.apply_cropping(unaligned=True)
        return frames

    def get_sample_aspect_ratio(self, frame: av.VideoFrame) -> Fraction | None:
        """Return the pixel aspect ratio of a recent `frame`. The container's value overrides the initial one."""
        ratio = self._ratios.get((frame.width, frame.height))
        return self._container_ratio if ratio in (None, self._initial_ratio) else ratio

    def close(self) -> None:
        """Stop the worker threads. PyAV frees a decoder under the GIL, which a worker that is logging waits for."""
        self.context.flush_buffers()
