"""Guided upsampling of a gain field, on the CPU."""

import cv2
import numpy as np
import pytest
import torch

from unshade.core.frame import Frame, get_rgb_encoding, get_yuv_encoding
from unshade.core.gain_field import BLACK_OFFSET, GainField
from unshade.evaluation.metrics import compute_psnr
from unshade.models.gain_field import apply_gain
from unshade.runtime.ops.numpy_ops import NumpyOps
from unshade.runtime.pipeline.downsample import downsample_frame
from unshade.runtime.pipeline.upsample import apply_gain_field

from support.media import make_shadow_image, make_target_image

OPS = NumpyOps(None, None, None)


def encode_frame(rgb, encoding):
    samples = np.einsum("pc,hwc->phw", encoding.from_rgb, rgb / 255) + encoding.black[:, None, None]
    dtype = np.uint8 if encoding.max_values[0] < 256 else np.uint16
    return Frame(tuple(samples.round().astype(dtype, order="C")), encoding)


def decode_frame(frame):
    rgb = np.einsum("cp,phw->hwc", frame.encoding.to_rgb, np.array(frame.planes) - frame.encoding.black[:, None, None])
    return (rgb.clip(0, 1) * 255).round().astype(np.uint8)


def correct_image(rgb, gain, encoding, *, follow_edges):
    frame = encode_frame(rgb, encoding)
    gain_field = GainField(downsample_frame(OPS, frame, gain.shape[:0:-1]), gain, gain[0])
    apply_gain_field(OPS, gain_field, frame, follow_edges=follow_edges)
    return frame


def compute_exact_gain(image, target, size):
    """Return the log gain, at `size`, that maps `image` to `target`."""
    image, target = (downsample_frame(OPS, encode_frame(rgb, get_rgb_encoding()), size) for rgb in (image, target))
    return np.log((target + BLACK_OFFSET) / (image + BLACK_OFFSET))


@pytest.mark.parametrize(
    ("encoding", "min_psnr"),
    [
        (get_rgb_encoding(8), 60),
        (get_rgb_encoding(16), 60),
        (get_yuv_encoding("bt601", full_range=False), 45),
        (get_yuv_encoding("bt709", full_range=True), 45),
        (get_yuv_encoding("bt2020", full_range=False, bits=10), 48),
    ],
)
def test_cpu_upsampling_matches_training_implementation(encoding, min_psnr):
    rng = np.random.default_rng(0)
    image = make_shadow_image(480, 270) // 2
    coarse_gain = rng.uniform(0, 0.6, (4, 6, 1)) * (1.15, 1, 0.8)
    gain = cv2.resize(coarse_gain, (96, 64)).transpose(2, 0, 1).astype(np.float32, order="C")
    expected = apply_gain(torch.tensor(image).permute(2, 0, 1)[None] / 255, torch.tensor(gain)[None])
    expected = (expected[0].permute(1, 2, 0).clamp(0, 1) * 255).round().byte().numpy()
    assert compute_psnr(decode_frame(correct_image(image, gain, encoding, follow_edges=False)), expected) > min_psnr


def test_edge_guidance_reduces_halo_of_hard_shadow():
    target = make_target_image(960, 540)
    occlusion = cv2.circle(np.zeros((540, 960, 3), np.uint8), (480, 270), 200, (1, 1, 1), -1)
    image = (target * (1 - 0.6 * occlusion)).astype(np.uint8)
    gain = compute_exact_gain(image, target, (160, 96))
    unguided = decode_frame(correct_image(image, gain, get_rgb_encoding(), follow_edges=False))
    guided = decode_frame(correct_image(image, gain, get_rgb_encoding(), follow_edges=True))
    assert compute_psnr(guided, target) > compute_psnr(unguided, target) + 4


def test_noise_suppression_keeps_mean_brightness_and_reduces_noise():
    image = np.random.default_rng(0).normal(15, 2, (512, 512, 3)).round()
    gain = np.full((3, 32, 32), 2, np.float32)
    unguided = decode_frame(correct_image(image, gain, get_rgb_encoding(), follow_edges=False))
    guided = decode_frame(correct_image(image, gain, get_rgb_encoding(), follow_edges=True))
    assert guided.mean() == pytest.approx(unguided.mean(), rel=0.015)
    assert 0.5 < guided.std() / unguided.std() < 0.7


def test_limited_range_is_clipped_to_legal_maximum():
    frame = correct_image(
        make_target_image(),
        np.ones((3, 8, 8), np.float32),
        get_yuv_encoding("bt709", full_range=False, bits=10),
        follow_edges=True,
    )
    assert frame.planes[0].max() == 940


def test_yuv_matrices_match_standard_colour_bars():
    red = np.array([[[255, 0, 0]]])
    assert np.ravel(encode_frame(red, get_yuv_encoding("bt601", full_range=False)).planes).tolist() == [81, 90, 240]
    assert np.ravel(encode_frame(red, get_yuv_encoding("bt709", full_range=False)).planes).tolist() == [63, 102, 240]


def test_thin_print_keeps_its_contrast_along_hard_edge():
    target = np.full((1080, 1920, 3), 220, np.uint8)
    target[np.arange(1080) % 27 < 2] = 30
    corners = np.array([(0, 0), (800, 0), (1100, 1080), (0, 1080)])
    occlusion = cv2.fillConvexPoly(np.zeros((1080, 1920), np.uint8), corners, 1)
    image = (target * (1 - 0.6 * occlusion[..., None])).astype(np.uint8)
    gain = compute_exact_gain(image, target, (288, 160))
    result = decode_frame(correct_image(image, gain, get_rgb_encoding(), follow_edges=True))[..., 1]
    band = cv2.morphologyEx(occlusion, cv2.MORPH_GRADIENT, np.ones((25, 25))) > 0
    is_ink = target[..., 1] == 30
    assert result[band & ~is_ink].mean() - result[band & is_ink].mean() > 0.85 * (220 - 30)
