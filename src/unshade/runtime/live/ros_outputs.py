"""The ROS 2 node's image publishers. An output that takes work is made only while it has a subscriber."""

import array
from typing import Any

import cv2

from unshade.core.types import UIntArray
from unshade.media.ros_compression import DecodedMessage, encode_pixels
from unshade.media.ros_encodings import ImagePixels
from unshade.runtime.live.ros_imports import CompressedImage, Image

QUEUE_DEPTH = 2


class ImageOutputs:
    """Publishes `unshaded/image_raw`, its `compressed` subtopic and `unshaded/matte`.

    Args:
        node: The node that publishes.
    """

    def __init__(self, node: Any) -> None:
        self._raw_publisher = node.create_publisher(Image, "unshaded/image_raw", QUEUE_DEPTH)
        subtopic = f"{self._raw_publisher.topic_name}/compressed"
        self._compressed_publisher = node.create_publisher(CompressedImage, subtopic, QUEUE_DEPTH)
        self._matte_publisher = node.create_publisher(Image, "unshaded/matte", QUEUE_DEPTH)

    @property
    def needs_matte(self) -> bool:
        """Whether the matte has a subscriber."""
        return bool(self._matte_publisher.get_subscription_count())

    def publish_frame(self, message: Any, pixels: ImagePixels, matte: UIntArray | None, jpeg_quality: int) -> None:
        """Publish a corrected frame with the header of its input.

        Args:
            message: The input, an `Image` or a `CompressedImage`. It is modified.
            pixels: Its corrected pixels.
            matte: The uint16 matte at the frame's size, or None to publish none.
            jpeg_quality: From 1 to 100.

        Raises:
            UnreadableImageError: If the image cannot be compressed.
        """
        needs_compressed = bool(self._compressed_publisher.get_subscription_count())
        if isinstance(pixels.message, DecodedMessage):
            pixels.update_message()
            decoded = pixels.message
            if self._raw_publisher.get_subscription_count():
                self._raw_publisher.publish(_build_image(message.header, decoded.pixels, decoded.encoding))
            if needs_compressed:
                message.data = _copy_bytes(encode_pixels(decoded.pixels, decoded.jpeg_quality and jpeg_quality))
                self._compressed_publisher.publish(message)
        else:
            compressed = _build_jpeg(message.header, pixels, jpeg_quality) if needs_compressed else None
            pixels.update_message()
            self._raw_publisher.publish(message)
            if compressed:
                self._compressed_publisher.publish(compressed)
        if matte is not None:
            self._matte_publisher.publish(
                _build_image(message.header, cv2.convertScaleAbs(matte, alpha=1 / 257), "mono8")
            )


def _build_image(header: Any, pixels: Any, encoding: str) -> Any:
    height, width = pixels.shape[:2]
    image = Image(header=header, height=height, width=width, step=pixels.strides[0], encoding=encoding)
    image.data = _copy_bytes(pixels)
    return image


def _build_jpeg(header: Any, pixels: ImagePixels, quality: int) -> Any:
    samples = pixels.convert_to_8_bit()
    encoding = "bgr8" if samples.ndim == 3 else "mono8"
    image = CompressedImage(header=header, format=f"{encoding}; jpeg compressed {encoding}")
    image.data = _copy_bytes(encode_pixels(samples, quality))
    return image


def _copy_bytes(samples: UIntArray) -> "array.array[int]":
    """A message's setter checks any other sequence element by element."""
    data = array.array("B")
    data.frombytes(samples.data.cast("B"))
    return data
