import torch
from hypothesis import given
from hypothesis import strategies as st

from unshade.models.poisson import integrate_gated_gradients


@given(st.integers(2, 12), st.integers(2, 12), st.integers(0, 99))
def test_cancelling_every_gradient_gives_a_constant_image(height, width, seed):
    image = torch.rand(1, 3, height, width, generator=torch.Generator().manual_seed(seed))
    result = image + integrate_gated_gradients(image, torch.ones(1, 2, height, width))
    assert torch.allclose(result, image.mean((2, 3), keepdim=True), atol=0.01)
