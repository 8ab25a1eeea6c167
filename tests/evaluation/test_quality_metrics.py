import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.color import rgb2lab
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from unshade.evaluation.metrics import compute_cdd, compute_edge_bands, compute_psnr
from unshade.evaluation.protocols import compute_reference_metrics

from support.media import make_shadow_image, make_target_image
from support.tiny_models import make_shadow_mask


def compute_expected_metrics(result, target, region, *, legacy):
    lab_error = (rgb2lab(result) - rgb2lab(target))[region]
    if legacy:
        masked_images = [np.where(region[..., None], image, 0) for image in (target, result)]
        psnr = peak_signal_noise_ratio(*masked_images)
        ssim = structural_similarity(*masked_images, channel_axis=2)
        lab_rmse = np.abs(lab_error).sum(1).mean()
    else:
        _, ssim_map = structural_similarity(target, result, channel_axis=2, full=True)
        psnr = peak_signal_noise_ratio(target[region], result[region])
        ssim = ssim_map[3:-3, 3:-3][region[3:-3, 3:-3]].mean()
        lab_rmse = np.sqrt(np.square(lab_error).mean())
    return {"psnr": psnr, "ssim": ssim, "lab_rmse": lab_rmse}


@given(st.integers(0, 999), st.integers(1, 80), st.booleans())
def test_metrics_match_scikit_image(seed, noise_sigma, legacy):
    target = make_target_image()
    mask = make_shadow_mask()
    noise = np.random.default_rng(seed).normal(0, noise_sigma, target.shape)
    result = np.clip(make_shadow_image() + noise, 0, 255).astype(np.uint8)

    metrics = compute_reference_metrics(result, target, mask, legacy=legacy)

    for actual, region in ((metrics, np.ones_like(mask)), (metrics["shadow"], mask), (metrics["lit"], ~mask)):
        expected = compute_expected_metrics(result, target, region, legacy=legacy)
        assert {name: actual[name] for name in expected} == pytest.approx(expected, rel=1e-3, abs=1e-4)
        assert actual["mae"] == pytest.approx(np.abs(result.astype(int) - target)[region].mean())


def test_psnr_of_a_known_error():
    result = np.full((4, 4, 3), 10, np.uint8)
    assert compute_psnr(result, result + 5) == pytest.approx(34.1514, abs=1e-3)


def test_cdd_of_a_known_step():
    mask = np.arange(60)[None].repeat(40, 0) < 30
    image = np.where(mask[..., None], 50, 114).repeat(3, 2).astype(np.uint8)
    inner_band, outer_band = compute_edge_bands(mask)
    assert np.flatnonzero(inner_band[20]).tolist() == [23, 24, 25, 26]
    assert np.flatnonzero(outer_band[20]).tolist() == [33, 34, 35, 36]
    assert compute_cdd(image, image, inner_band, outer_band) == pytest.approx(1000 * 64 / 256)
    assert compute_cdd(np.full_like(image, 114), image, inner_band, outer_band) == 0
