"""The pixels of a `sensor_msgs/Image`, as a frame that a `Stream` processes. It does not import ROS."""

from typing import Any

import cv2
import numpy as np

from unshade.core.pixel_formats import check_frame_size, view_strided_planes, wrap_frame
from unshade.core.types import UIntArray
from unshade.errors import MediaError, UnshadeError

DEMOSAIC_CODES = {
    "rggb": cv2.COLOR_BayerRGGB2RGB,
    "bggr": cv2.COLOR_BayerBGGR2RGB,
    "gbrg": cv2.COLOR_BayerGBRG2RGB,
    "grbg": cv2.COLOR_BayerGRBG2RGB,
}
ENCODINGS = {
    **{f"{name}{bits}": (name, bits) for name in ("rgb", "bgr", "rgba", "bgra") for bits in (8, 16)},
    **{f"bayer_{pattern}{bits}": (pattern, bits) for pattern in DEMOSAIC_CODES for bits in (8, 16)},
    "mono8": ("gray", 8),
    "mono16": ("gray", 16),
    "8UC1": ("gray", 8),
    "8UC3": ("bgr", 8),
    "8UC4": ("bgra", 8),
    "yuyv": ("yuy2", 8),
    "yuv422_yuy2": ("yuy2", 8),
    "uyvy": ("uyvy", 8),
    "yuv422": ("uyvy", 8),
    "nv12": ("nv12", 8),
    "nv21": ("nv21", 8),
}
"""The pixel format or Bayer pattern, and the bits per sample. `16UC1` and `32FC1` are depth, so they are left out."""
BGR_CODES = {
    "rgb": cv2.COLOR_RGB2BGR,
    "rgba": cv2.COLOR_RGBA2BGR,
    "bgra": cv2.COLOR_BGRA2BGR,
    "yuy2": cv2.COLOR_YUV2BGR_YUY2,
    "uyvy": cv2.COLOR_YUV2BGR_UYVY,
    "nv12": cv2.COLOR_YUV2BGR_NV12,
    "nv21": cv2.COLOR_YUV2BGR_NV21,
}


class UnreadableImageError(MediaError):
    """An image message cannot be processed. The node drops it, and a bag keeps it unchanged."""


class ImagePixels:
    """A view of an image message. Correct `frame` in place, then call `update_message`.

    The message's encoding, byte order and row padding are unchanged.

    Args:
        message: A `sensor_msgs/Image` whose `data` is writable.

    Attributes:
        message: The argument.
        frame: Its pixels in native byte order. A Bayer mosaic is demosaiced.

    Raises:
        UnreadableImageError: If the encoding is not in `ENCODINGS`, or the size is invalid or over the limit.
    """

    def __init__(self, message: Any) -> None:
        if message.encoding not in ENCODINGS:
            raise UnreadableImageError(f"cannot read {message.encoding} images; send {', '.join(ENCODINGS)}")
        self.message = message
        self._format, bits = ENCODINGS[message.encoding]
        is_bayer = self._format in DEMOSAIC_CODES
        self._planes = _map_planes(message, "gray" if is_bayer else self._format, bits // 8)
        self._samples = self._planes[0]
        self._is_swapped = bits == 16 and bool(message.is_bigendian)
        if self._is_swapped:
            self._samples.byteswap(inplace=True)
        self._pattern = ""
        if is_bayer:
            # OpenCV replicates the outermost rows and columns, so pad by one 2x2 cell.
            padded = cv2.copyMakeBorder(self._samples, 2, 2, 2, 2, cv2.BORDER_REFLECT_101)
            rgb: Any = cv2.cvtColor(padded, DEMOSAIC_CODES[self._format])[2:-2, 2:-2]
            self._planes = [rgb]
            self._pattern = self._format
            self._format = "rgb"
        self.frame = wrap_frame(self._planes, self._format)

    def convert_to_8_bit(self) -> UIntArray:
        """Convert `frame` as cv_bridge would. Call it before `update_message`.

        Returns:
            uint8 grey (h, w) or BGR (h, w, 3), which may be a view of the message.
        """
        pixels: Any = self._planes[0]
        if len(self._planes) == 2:
            luma = np.pad(pixels, [(0, length % 2) for length in pixels.shape])
            pixels = np.vstack([luma, self._planes[1].reshape(-1, luma.shape[1])])
        elif pixels.itemsize == 2:
            pixels = cv2.convertScaleAbs(pixels, alpha=1 / 257)
        if self._format in BGR_CODES:
            pixels = cv2.cvtColor(pixels, BGR_CODES[self._format])
        cropped: UIntArray = pixels[: self.message.height, : self.message.width]
        return cropped

    def update_message(self) -> None:
        """Write `frame` back, once. Bilinear demosaicing keeps the measured samples, so lit pixels are exact."""
        for index, colour in enumerate(self._pattern):
            row, column = divmod(index, 2)
            np.copyto(self._samples[row::2, column::2], self._planes[0][row::2, column::2, "rgb".index(colour)])
        if self._is_swapped:
            self._samples.byteswap(inplace=True)


def _map_planes(image: Any, pixel_format: str, sample_bytes: int) -> list[UIntArray]:
    data = memoryview(image.data)
    stride = image.step
    if pixel_format in ("nv12", "nv21") and len(data) == image.step * image.height:
        stride = image.step * 2 // 3  # Some drivers count the chroma plane in `step`.
    size = (image.width, image.height)
    try:
        check_frame_size(*size)
        planes = view_strided_planes(data, pixel_format, size, [stride] * 2, [0, stride * image.height], sample_bytes)
    except UnshadeError as error:
        raise UnreadableImageError(str(error)) from error
    except (TypeError, ValueError):
        planes = []
    if not planes or any(plane.size == 0 or plane[0].nbytes > stride for plane in planes):
        raise UnreadableImageError(
            f"an image's size, step and data disagree: {image.width}x{image.height} {image.encoding}, "
            f"step {image.step}, {len(data)} bytes"
        )
    return planes
