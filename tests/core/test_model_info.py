"""The choice of a model's input size."""

from hypothesis import given
from hypothesis import strategies as st

from unshade.core.model_info import compute_working_size


@given(st.integers(1, 20000), st.integers(1, 20000))
def test_working_size_is_aligned_and_within_max_pixels(width, height):
    input_width, input_height = compute_working_size(width, height, 256 * 192, 32)
    assert input_width % 32 == input_height % 32 == 0
    assert min(input_width, input_height) >= 64
    assert 0.75 * 256 * 192 <= input_width * input_height <= 256 * 192
    assert input_width >= input_height if width >= height else input_width <= input_height
