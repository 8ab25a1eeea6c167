from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from unshade.media.ros_compression import decode_message, encode_pixels
from unshade.media.ros_encodings import ImagePixels, UnreadableImageError

from support.media import make_shadow_image

BGR = np.ascontiguousarray(make_shadow_image()[..., ::-1])
GREY = cv2.cvtColor(BGR, cv2.COLOR_BGR2GRAY)
JPEG = encode_pixels(BGR, 90).tobytes()
PNG = encode_pixels(BGR, None).tobytes()


@pytest.mark.parametrize(
    ("message_format", "pixels", "expected_encoding"),
    [
        ("png", BGR, "bgr8"),
        ("", GREY, "mono8"),
        ("rgb8; png compressed bgr8", BGR, "bgr8"),
        ("rgb8; png compressed rgb8", BGR, "rgb8"),
        ("rgba16; png compressed bgr16", cv2.cvtColor(BGR, cv2.COLOR_BGR2BGRA) * np.uint16(257), "bgra16"),
        ("bayer_gbrg8; png compressed ", GREY, "bayer_gbrg8"),
        ("bayer_gbrg16; png compressed ", GREY * np.uint16(257), "bayer_gbrg16"),
    ],
)
def test_format_and_data_give_encoding(message_format, pixels, expected_encoding):
    decoded = decode_message(SimpleNamespace(format=message_format, data=encode_pixels(pixels, None)))
    assert (decoded.encoding, decoded.jpeg_quality) == (expected_encoding, None)
    assert np.array_equal(decoded.pixels, pixels)
    assert ImagePixels(decoded).frame.size == (160, 96)


@pytest.mark.parametrize("quality", [30, 50, 80, 95])
def test_jpeg_quality_is_estimated(quality):
    assert decode_message(SimpleNamespace(format="jpeg", data=encode_pixels(BGR, quality))).jpeg_quality == quality


@pytest.mark.parametrize(
    ("message_format", "data", "expected_message"),
    [
        ("16UC1; compressedDepth png", PNG, "not depth"),
        ("16UC1; png compressed ", PNG, "not depth"),
        ("h264", b"\0\0\0\1", "format 'h264'"),
        ("jpeg", b"", "intact JPEG or PNG"),
        ("png", PNG[: len(PNG) // 2], "PNG data is damaged"),
        ("jpeg", JPEG.replace(b"\x08\x00\x60\x00\xa0", b"\x08\x23\x28\x23\x28"), "9000x9000 is larger than the limit"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_unreadable_data_is_rejected(message_format, data, expected_message):
    with pytest.raises(UnreadableImageError, match=expected_message):
        decode_message(SimpleNamespace(format=message_format, data=data))
