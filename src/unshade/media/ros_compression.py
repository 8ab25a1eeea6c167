"""Decode and encode the JPEG or PNG data of a `sensor_msgs/CompressedImage`. It does not import ROS."""

import io
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from PIL import Image

from unshade.core.pixel_formats import check_frame_size
from unshade.core.types import UIntArray
from unshade.errors import MediaError
from unshade.media.ros_encodings import ENCODINGS, UnreadableImageError

DEFAULT_JPEG_QUALITY = 95
"""The default of compressed_image_transport."""
STANDARD_LUMA_TABLE_SUM = 3688
"""The sum of the JPEG standard's luma quantisation table, which libjpeg uses at quality 50."""


@dataclass(frozen=True)
class DecodedMessage:
    """The pixels of a compressed image. The properties are the fields of the equivalent `sensor_msgs/Image`.

    Attributes:
        pixels: (h, w) or (h, w, channels), in the channel order that `encoding` names.
        encoding: A key of `ENCODINGS`.
        jpeg_quality: The estimated libjpeg quality of the data, or None if it was PNG.
    """

    pixels: UIntArray
    encoding: str
    jpeg_quality: int | None
    is_bigendian = 0

    @property
    def width(self) -> int:
        return int(self.pixels.shape[1])

    @property
    def height(self) -> int:
        return len(self.pixels)

    @property
    def step(self) -> int:
        return self.pixels.strides[0]

    @property
    def data(self) -> memoryview:
        return self.pixels.data.cast("B")


def decode_message(message: Any) -> DecodedMessage:
    """Decode a compressed image.

    Args:
        message: A `sensor_msgs/CompressedImage`. Its `format` is a codec's name or, from image_transport, text such as
            "rgb8; jpeg compressed bgr8", which names the camera's encoding and that of the data.

    Returns:
        Its pixels.

    Raises:
        UnreadableImageError: If it holds depth or another codec, is damaged, or is over the size limit.
    """
    camera_encoding, separator, description = message.format.partition(";")
    unsupported = f"cannot read compressed images of format {message.format!r}; send an intact JPEG or PNG, not depth"
    if "compressedDepth" in message.format or (separator and camera_encoding not in ENCODINGS):
        raise UnreadableImageError(unsupported)
    try:
        header = Image.open(io.BytesIO(message.data), formats=("JPEG", "PNG"))
        check_frame_size(*header.size)
    except (MediaError, Image.DecompressionBombError) as error:
        raise UnreadableImageError(str(error)) from error
    except (OSError, ValueError) as error:
        raise UnreadableImageError(unsupported) from error
    pixels: Any = cv2.imdecode(np.frombuffer(message.data, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise UnreadableImageError(f"a compressed image's {header.format} data is damaged")
    if pixels.ndim == 3:
        name = ("rgb" if "compressed rgb" in description else "bgr") + "a" * (pixels.shape[2] - 3)
    else:
        name = camera_encoding.rstrip("168") if separator and camera_encoding.startswith("bayer") else "mono"
    tables = getattr(header, "quantization", None)
    return DecodedMessage(pixels, f"{name}{8 * pixels.itemsize}", _estimate_quality(tables) if tables else None)


def encode_pixels(pixels: UIntArray, jpeg_quality: int | None) -> UIntArray:
    """Compress an image.

    Args:
        pixels: Grey, BGR or BGRA. JPEG takes 8-bit samples and no alpha.
        jpeg_quality: From 1 to 100, or None for PNG.

    Returns:
        The bytes for a `sensor_msgs/CompressedImage`.

    Raises:
        UnreadableImageError: If the codec cannot hold the image.
    """
    suffix, settings = (".jpg", [cv2.IMWRITE_JPEG_QUALITY, jpeg_quality]) if jpeg_quality else (".png", [])
    is_encoded, data = cv2.imencode(suffix, pixels, settings)
    if not is_encoded:
        raise UnreadableImageError(f"cannot compress a {pixels.shape[1]}x{pixels.shape[0]} image as {suffix}")
    return data.ravel()


def _estimate_quality(tables: dict[int, list[int]]) -> int:
    """Invert libjpeg's scaling of the luma quantisation table."""
    scale_percent = 100 * sum(tables[min(tables)]) / STANDARD_LUMA_TABLE_SUM
    quality = (200 - scale_percent) / 2 if scale_percent <= 100 else 5000 / scale_percent
    return min(100, max(1, round(quality)))
