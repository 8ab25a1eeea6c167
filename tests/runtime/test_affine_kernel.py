"""The CPU kernel that applies affine coefficients."""

from unittest import mock

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unshade.core.pixel_formats import SHAPE_DESCRIPTIONS, allocate_planes, wrap_frame
from unshade.runtime.ops import affine_kernel, jit
from unshade.runtime.ops.base import AffineMaps
from unshade.runtime.ops.numpy_ops import NumpyOps

OPS = NumpyOps(None, None, None)


def compute_medians(plane, radius):
    padded = np.pad(plane, ((radius, radius), (0, 0)), "edge")
    medians = np.median([padded[: -2 * radius], plane, padded[2 * radius :]], 0)
    if plane.shape[1] > 2 * radius:
        shifted = [medians[:, : -2 * radius], medians[:, radius:-radius], medians[:, 2 * radius :]]
        medians[:, radius:-radius] = np.median(shifted, 0)
    return medians


@given(
    size=st.tuples(st.integers(1, 500), st.integers(1, 100)),
    map_shape=st.tuples(st.integers(1, 40), st.integers(1, 40)),
    pixel_format=st.sampled_from(sorted(SHAPE_DESCRIPTIONS)),
    dtype=st.sampled_from(["u1", "u2"]),
)
def test_compiled_and_numpy_kernels_match_formula(size, map_shape, pixel_format, dtype):
    rng = np.random.default_rng(size)
    max_value = np.iinfo(dtype).max
    planes = [rng.integers(0, max_value, plane.shape, dtype) for plane in allocate_planes(pixel_format, size)]
    frame = wrap_frame(planes, pixel_format)
    patches = (rng.random((3, len(frame.planes), *map_shape)) < 0.02).astype(np.float32)
    patches[2, 1:] *= len({plane.shape for plane in frame.planes}) == 1 and pixel_format not in ("nv12", "nv21")
    maps = AffineMaps(0.7 * patches[0], -0.1 * max_value * patches[1], 0.5 * patches[2])
    results = []
    for sample_count in (-(10**9), 10**9):
        result = frame.replace_samples([np.pad(samples, 3)[3:-3, 3:-3] for samples, _ in frame.buffers])
        with (
            mock.patch.object(jit, "_sample_count", sample_count),
            mock.patch.object(affine_kernel, "SAMPLES_PER_TASK", 5000),
        ):
            results.append(OPS.apply_affine(result, maps, np.full(len(frame.planes), max_value, np.float32)))
    assert all(np.array_equal(*pair) for pair in zip(*results, strict=True))
    for index, plane in enumerate(frame.planes):
        slope, offset, detail = (cv2.resize(part[index], plane.shape[::-1]) for part in vars(maps).values())
        medians = compute_medians(plane, maps.get_median_radius(frame.size))
        expected = (plane + slope * plane + offset + detail * (plane - medians)).clip(0, max_value)
        assert np.abs(result.planes[index] - expected).max() < 0.51 + max_value * 1e-4
    if pixel_format in ("rgba", "bgra"):
        assert np.array_equal(results[0][0][:, 3::4], planes[0][..., 3])


@pytest.mark.parametrize("slope", [0.0015, 0.0026])
def test_tile_is_skipped_only_if_no_sample_would_change(slope):
    plane = np.arange(256, dtype=np.uint8)[None]
    zeros = np.zeros((1, 2, 2), np.float32)
    expected = np.minimum(plane * (1 + slope), 255).round()
    OPS.apply_affine(wrap_frame([plane], "gray"), AffineMaps(zeros + slope, zeros, zeros), np.float32([255]))
    assert np.array_equal(plane, expected)
