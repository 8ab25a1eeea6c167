import copy
from types import SimpleNamespace

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unshade.evaluation.metrics import compute_psnr
from unshade.media.ros_encodings import DEMOSAIC_CODES, ENCODINGS, ImagePixels, UnreadableImageError

from support.media import make_shadow_image


def build_image(pixels, encoding, height=96):
    """Return a stub of a message whose rows are padded."""
    rows = np.ascontiguousarray(pixels).reshape(len(pixels), -1).view(np.uint8)
    rows = np.pad(rows, ((0, 0), (0, 6)), constant_values=7)
    fields = {"width": pixels.shape[1], "height": height, "step": rows.shape[1], "encoding": encoding}
    return SimpleNamespace(**fields, is_bigendian=pixels.dtype.byteorder == ">", data=bytearray(rows))


def process_image(stream, image):
    pixels = ImagePixels(image)
    stream.process_in_place(pixels.frame)
    pixels.update_message()


def process_pixels(stream, pixels, encoding):
    image = build_image(pixels, encoding)
    process_image(stream, image)
    rows = np.frombuffer(image.data, np.uint8).reshape(len(pixels), -1)
    assert (rows[:, -6:] == 7).all()
    return rows[:, :-6].copy().view(pixels.dtype).reshape(pixels.shape)


def make_frame(pixel_format):
    return av.VideoFrame.from_ndarray(make_shadow_image(), "rgb24").to_ndarray(format=pixel_format)


def swap_chroma(nv12):
    return np.concatenate([nv12[:96], nv12[96:].reshape(48, -1, 2)[..., ::-1].reshape(48, -1)])


def sample_mosaic(rgb, pattern):
    channels = np.tile(np.reshape(["rgb".index(colour) for colour in pattern], (2, 2)), (48, 80))
    return np.take_along_axis(rgb, channels[..., None], 2)[..., 0]


@pytest.mark.parametrize(
    ("encoding", "pixel_format", "source_format", "reorder"),
    [
        ("uyvy", "yuy2", "yuyv422", lambda pixels: pixels[..., ::-1]),
        ("yuv422", "yuy2", "yuyv422", lambda pixels: pixels[..., ::-1]),
        ("nv12", "nv12", "nv12", np.asarray),
        ("nv21", "nv12", "nv12", swap_chroma),
        ("8UC3", "rgb", "rgb24", lambda pixels: pixels[..., ::-1]),
        ("mono16", "gray", "gray16le", np.asarray),
        ("rgb16", "rgb", "rgb48le", np.asarray),
        ("rgb16", "rgb", "rgb48le", lambda pixels: pixels.astype(">u2")),
    ],
)
def test_encoding_matches_equivalent_pixel_format(remover, encoding, pixel_format, source_format, reorder):
    pixels = make_frame(source_format)
    expected = remover.stream().process(pixels, pixel_format)
    assert not np.array_equal(expected, pixels)
    assert np.array_equal(process_pixels(remover.stream(), reorder(pixels), encoding), reorder(expected))


@pytest.mark.parametrize(("bits", "scale"), [(8, np.uint8(1)), (16, np.uint16(257))])
@pytest.mark.parametrize("pattern", DEMOSAIC_CODES)
def test_bayer_mosaic_matches_processed_rgb_image(remover, pattern, bits, scale):
    mosaic = sample_mosaic(make_shadow_image(), pattern) * scale
    encoding = f"bayer_{pattern}{bits}"
    expected = sample_mosaic(remover.remove(make_shadow_image()), pattern)
    assert compute_psnr((process_pixels(remover.stream(), mosaic, encoding) // scale).astype(np.uint8), expected) > 35
    assert np.array_equal(process_pixels(remover.stream(strength=0), mosaic, encoding), mosaic)


@pytest.mark.parametrize(
    ("encoding", "make_pixels"),
    [
        ("rgb8", make_shadow_image),
        ("bgra8", lambda: make_frame("bgra")),
        ("rgb16", lambda: make_frame("rgb48le").astype(">u2")),
        ("yuyv", lambda: make_frame("yuyv422")),
        ("uyvy", lambda: make_frame("yuyv422")[..., ::-1]),
        ("nv12", lambda: make_frame("nv12")),
        ("nv21", lambda: swap_chroma(make_frame("nv12"))),
        ("bayer_grbg8", lambda: sample_mosaic(make_shadow_image(), "grbg")),
    ],
)
def test_conversion_to_8_bit_gives_bgr(encoding, make_pixels):
    bgr = ImagePixels(build_image(make_pixels(), encoding)).convert_to_8_bit()
    assert compute_psnr(bgr[..., ::-1], make_shadow_image()) > 30


def test_nv12_step_may_include_chroma_plane(remover):
    pixels = make_frame("nv12")
    image = SimpleNamespace(width=160, height=96, step=240, encoding="nv12", data=bytearray(pixels))
    process_image(remover.stream(), image)
    assert image.data == remover.stream().process(pixels, "nv12").tobytes()


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"encoding": "16UC1"}, "cannot read 16UC1"),
        ({"step": 160}, "disagree"),
        ({"height": 97}, "disagree"),
        ({"width": 0}, "disagree"),
        ({"width": 9000, "height": 9000}, "limit of 67 megapixels"),
    ],
)
def test_invalid_image_is_rejected(remover, fields, expected_message):
    image = build_image(make_shadow_image(), "rgb8")
    vars(image).update(fields)
    with pytest.raises(UnreadableImageError, match=expected_message):
        process_image(remover.stream(), image)


@pytest.mark.parametrize("encoding", ENCODINGS)
@given(st.integers(1, 9), st.integers(1, 9), st.integers(80, 83))
def test_strength_zero_changes_no_byte_at_any_size_or_step(remover, encoding, width, height, step):
    data = np.random.default_rng(0).bytes(step * 16)
    image = SimpleNamespace(width=width, height=height, step=step, encoding=encoding, is_bigendian=width % 2)
    image.data = bytearray(data)
    assert ImagePixels(copy.deepcopy(image)).convert_to_8_bit().shape[:2] == (height, width)
    process_image(remover.stream(strength=0), image)
    assert image.data == data
