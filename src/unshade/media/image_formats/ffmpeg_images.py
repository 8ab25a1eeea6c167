"""Decode and encode the image formats that only FFmpeg has. PyAV is imported on first use."""

from fractions import Fraction
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from unshade.core.pixel_formats import MAX_PIXELS

if TYPE_CHECKING:
    import av


def decode_image(data: bytes, codec: str) -> tuple[NDArray[Any], int]:
    """Decode a file.

    Args:
        data: its content.
        codec: FFmpeg's name for its format.

    Returns:
        The unscaled samples as (h, w, channels), in the order grey or RGB, then alpha; and their bit depth.

    Raises:
        ValueError: the file is damaged, too large or of an unsupported variant.
    """
    import av

    context = av.CodecContext.create(codec, "r")
    assert isinstance(context, av.VideoCodecContext)
    context.options = {"max_pixels": str(MAX_PIXELS), "err_detect": "explode"}
    context.thread_count = 1
    packet: av.Packet[Any] = av.Packet(len(data))
    packet.update(data)
    try:
        (frame,) = context.decode(packet) + context.decode(None)
    except (av.FFmpegError, ValueError) as error:
        raise ValueError(f"it is truncated, too large, or a type of {codec.upper()} that is not supported") from error
    bits = frame.format.components[0].bits
    if frame.format.name.startswith(("yuv", "uyvy", "abgr")):
        frame = frame.reformat(format="rgba" if len(frame.format.components) == 4 else "rgb24")
    return np.dstack(_get_channels(frame)), bits


def encode_image(samples: NDArray[Any], codec: str, pixel_format: str, options: dict[str, str]) -> bytes:
    """Encode a file.

    Args:
        samples: as `decode_image` returns them.
        codec: FFmpeg's name for the format.
        pixel_format: FFmpeg's name for the layout to store, which has the channels and the range of `samples`.
        options: the encoder's options.

    Returns:
        The file's content.
    """
    import av

    frame = av.VideoFrame(samples.shape[1], samples.shape[0], pixel_format)
    for index, channel in enumerate(_get_channels(frame)):
        channel[:] = samples[..., index]
    context = av.CodecContext.create(codec, "w")
    assert isinstance(context, av.VideoCodecContext)
    context.width = frame.width
    context.height = frame.height
    context.pix_fmt = pixel_format
    context.time_base = Fraction(1)
    context.thread_count = 1
    context.options = dict(options)
    return b"".join(map(bytes, context.encode(frame) + context.encode(None)))


def _get_channels(frame: "av.VideoFrame") -> list[NDArray[Any]]:
    """Return a view of each component of a planar frame, or of a packed one whose components are in order."""
    pixel_format = frame.format
    components = pixel_format.components
    byte_order = ">" if pixel_format.is_big_endian else "<"
    number_type = "f" if "f16" in pixel_format.name or "f32" in pixel_format.name else "u"
    dtype = f"{byte_order}{number_type}{(components[0].bits + 7) // 8}"
    planes = [np.frombuffer(cast(bytes, plane), dtype).reshape(plane.height, -1) for plane in frame.planes]
    if len(planes) == len(components):
        return [planes[component.plane][:, : frame.width] for component in components]
    count = len(components)
    return [planes[0][:, index : frame.width * count : count] for index in range(count)]
