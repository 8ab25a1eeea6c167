"""The public Python API, with the bundled model."""

from concurrent.futures import ThreadPoolExecutor

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import unshade
from unshade import errors
from unshade.core import parallel
from unshade.evaluation.metrics import compute_psnr

from support.media import compute_psnr_gain, make_shadow_image, make_target_image

SHAPE_FUNCTIONS = {
    "rgb": lambda height, width: (height, width, 3),
    "bgra": lambda height, width: (height, width, 4),
    "gray": lambda height, width: (height, width),
    "i420": lambda height, width: (3 * height, 2 * width),
    "nv12": lambda height, width: (3 * height, 2 * width),
    "yuy2": lambda height, width: (height, 2 * width, 2),
}


@pytest.mark.parametrize("size", [(160, 96), (333, 517), (1280, 720)])
def test_bundled_model_removes_shadow(size):
    assert compute_psnr_gain(unshade.remove(make_shadow_image(*size))) > 8


def test_shadow_free_image_is_nearly_unchanged():
    assert compute_psnr(unshade.remove(make_target_image(640, 360)), make_target_image(640, 360)) > 40


def test_pillow_image_keeps_alpha_and_metadata():
    image = Image.fromarray(make_shadow_image()).convert("RGBA")
    image.putalpha(Image.linear_gradient("L").resize(image.size))
    image.info["icc_profile"] = b"profile"
    result = unshade.remove(image)
    assert (result.mode, result.size, result.info["icc_profile"]) == ("RGBA", image.size, b"profile")
    assert result.getchannel("A").tobytes() == image.getchannel("A").tobytes()
    assert np.array_equal(np.asarray(result)[..., :3], unshade.remove(make_shadow_image()))


def test_read_only_strided_array_is_accepted_and_not_modified(remover):
    strided = np.asfortranarray(make_shadow_image())
    strided.flags.writeable = False
    assert np.array_equal(remover.remove(strided), remover.remove(make_shadow_image()))
    assert np.array_equal(strided, make_shadow_image())


@pytest.mark.parametrize("pixel_format", SHAPE_FUNCTIONS)
def test_row_blocks_give_same_result_and_do_not_modify_input(remover, monkeypatch, pixel_format):
    frame = np.random.default_rng(0).integers(16, 235, SHAPE_FUNCTIONS[pixel_format](47, 60), np.uint8)
    frame[10:30] //= 3
    original = frame.copy()
    frame.flags.writeable = False
    expected = remover.stream().process(frame, pixel_format)
    monkeypatch.setattr(parallel, "SAMPLES_PER_BLOCK", 500)
    assert np.array_equal(remover.stream().process(frame, pixel_format), expected)
    assert np.array_equal(frame, original)


def test_uint16_result_matches_uint8(remover):
    result = remover.remove(make_shadow_image().astype(np.uint16) * 257)
    assert result.dtype == np.uint16
    assert compute_psnr(np.round(result / 257).astype(np.uint8), remover.remove(make_shadow_image())) > 45


@pytest.mark.parametrize(
    ("pixel_format", "av_format"), [("i420", "yuv420p"), ("nv12", "nv12"), ("yuy2", "yuyv422"), ("bgr", "bgr24")]
)
def test_pixel_format_result_matches_rgb(remover, pixel_format, av_format):
    frame = av.VideoFrame.from_ndarray(make_shadow_image(640, 360), "rgb24").reformat(format=av_format)
    result = av.VideoFrame.from_ndarray(
        remover.stream().process(frame.to_ndarray(), pixel_format=pixel_format), av_format
    )
    assert compute_psnr(result.to_ndarray(format="rgb24"), remover.remove(frame.to_ndarray(format="rgb24"))) > 38


@given(st.sampled_from(sorted(SHAPE_FUNCTIONS)), st.integers(1, 70), st.integers(1, 70), st.integers(0, 9))
def test_zero_strength_leaves_frame_unchanged(remover, pixel_format, height, width, seed):
    frame = np.random.default_rng(seed).integers(0, 256, SHAPE_FUNCTIONS[pixel_format](height, width), np.uint8)
    assert np.array_equal(remover.stream(strength=0).process(frame, pixel_format), frame)


@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 4, 3), (4, 1, 3), (2, 900, 3), (3, 3)])
@pytest.mark.parametrize("value", [0, 255])
def test_tiny_black_or_white_image_is_nearly_unchanged(remover, shape, value):
    image = np.full(shape, value, np.uint8)
    assert np.abs(remover.remove(image).astype(int) - image).max() <= 3


def test_strength_scales_the_correction(remover):
    means = [remover.remove(make_shadow_image(), strength).mean() for strength in (0, 0.5, 1, 1.5)]
    assert np.all(np.diff(means) > 1)


@pytest.mark.parametrize(
    ("frame", "message"),
    [(np.zeros((4, 4, 3), np.float32), "uint8 or uint16, got float32"), ([[1]], "NumPy array, got list")],
)
def test_wrong_type_raises_type_error(remover, frame, message):
    for correct_frame in (remover.stream().process, remover.remove):
        with pytest.raises(TypeError, match=message):
            correct_frame(frame)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((3, 4, 5), {}, r"\(height, width, 3\), got \(3, 4, 5\)"),
        ((0, 4, 3), {}, "shape"),
        ((4, 4), {"pixel_format": "i420"}, r"height \* 3 // 2"),
        ((6, 4), {"pixel_format": "p010"}, "unknown pixel format"),
        ((6, 4), {"pixel_format": None}, "unknown pixel format"),
        ((6, 4), {"pixel_format": "i420", "matrix": "bt470"}, "unknown matrix"),
        ((20000, 20000, 3), {}, "at most 178 megapixels"),
    ],
)
def test_invalid_frame_argument_raises_config_error(remover, shape, options, message):
    with pytest.raises(unshade.ConfigError, match=message):
        remover.stream().process(np.broadcast_to(np.uint8(0), shape), **options)


@pytest.mark.parametrize("shape", [(), (5,), (0, 0, 3), (4, 4, 5), (2, 4, 4, 3)])
def test_invalid_image_shape_raises_config_error(remover, shape):
    with pytest.raises(unshade.ConfigError, match="shape"):
        remover.remove(np.zeros(shape, np.uint8))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "fast"}, "fast: no such mode"),
        ({"backend": "metal"}, "metal: no such backend"),
        ({"threads": 0}, "1 or more, got 0"),
        ({"threads": 1.5}, "1 or more, got 1.5"),
    ],
)
def test_invalid_remover_argument_raises_config_error(options, message):
    with pytest.raises(unshade.ConfigError, match=message):
        unshade.Remover(**options)


def test_missing_model_raises_model_error(tmp_path):
    with pytest.raises(unshade.ModelError, match="no such model"):
        unshade.Remover(tmp_path / "missing.onnx")


def test_every_error_class_is_exported():
    error_classes = [value for name, value in vars(errors).items() if name.endswith("Error")]
    for error_class in error_classes:
        assert error_class.__name__ in unshade.__all__
        assert getattr(unshade, error_class.__name__) is error_class
        assert issubclass(error_class, unshade.UnshadeError)
    assert issubclass(unshade.ConfigError, ValueError)


@pytest.mark.parametrize("strength", [-0.1, 2.5, float("nan")])
def test_invalid_strength_raises_config_error(remover, strength):
    with pytest.raises(unshade.ConfigError, match="from 0 to 2"):
        remover.stream(strength)
    stream = remover.stream(0.5)
    with pytest.raises(unshade.ConfigError, match="from 0 to 2"):
        stream.strength = strength
    assert stream.strength == 0.5


def test_concurrent_streams_have_independent_state(remover):
    def process_clip(start_index):
        stream = remover.stream()
        return np.array([stream.process(make_shadow_image(index=start_index + index)) for index in range(4)])

    with ThreadPoolExecutor(3) as pool:
        concurrent_results = list(pool.map(process_clip, (0, 40, 80)))
    assert all(
        np.array_equal(result, process_clip(start_index))
        for result, start_index in zip(concurrent_results, (0, 40, 80), strict=True)
    )


def test_stream_reduces_flicker_in_static_scene(remover):
    rng = np.random.default_rng(0)
    stream = remover.stream()
    frames = [cv2.add(make_shadow_image(), rng.normal(0, 2, (96, 160, 3)), dtype=cv2.CV_8U) for _ in range(12)]

    def measure_flicker(correct_frame):
        changes = [cv2.blur(correct_frame(frame) - frame.astype(float), (9, 9)) for frame in frames]
        return np.abs(np.diff(changes, axis=0)).mean()

    assert measure_flicker(stream.process) < 0.8 * measure_flicker(remover.remove)


@pytest.mark.parametrize("next_frame", [255 - make_shadow_image(index=60), make_shadow_image(96, 160)])
def test_scene_cut_or_size_change_resets_state(remover, next_frame):
    stream = remover.stream()
    stream.process(make_shadow_image())
    assert np.array_equal(stream.process(next_frame), remover.remove(next_frame))
    assert stream.report()["frames"] == 2


def test_stream_accepts_changing_shape_and_dtype():
    remover = unshade.Remover()
    rng = np.random.default_rng(0)
    stream = remover.stream()
    for pixel_format, shape, dtype in [
        ("rgb", (64, 96, 3), "u1"),
        ("rgba", (64, 98, 4), "u1"),
        ("bgr", (64, 96, 3), "u2"),
        ("yuy2", (64, 96, 2), "u1"),
        ("nv12", (96, 64), "u1"),
        ("rgb", (1, 1, 3), "u1"),
    ]:
        frame = rng.integers(0, 256, shape, dtype)
        assert np.array_equal(stream.process(frame, pixel_format), remover.stream().process(frame, pixel_format))
