import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from unshade.models.resampling import pixel_shuffle, upsample_bilinear

SIZES = st.integers(1, 40)


@given(SIZES, SIZES)
def test_upsampling_and_pixel_shuffle_match_pytorch(height, width):
    maps = torch.randn(2, 12, height, width, generator=torch.Generator().manual_seed(height))
    torch.testing.assert_close(
        upsample_bilinear((maps,), 4)[0], functional.interpolate(maps, scale_factor=4.0, mode="bilinear")
    )
    assert torch.equal(pixel_shuffle(maps), functional.pixel_shuffle(maps, 2))
