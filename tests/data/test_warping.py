import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from unshade.data.synthesis.warping import warp_cubic

PAD_MODES = {cv2.BORDER_REFLECT: "symmetric", cv2.BORDER_WRAP: "wrap"}


@given(st.sampled_from(sorted(PAD_MODES)), st.integers(0, 359), st.integers(-60, 60), st.integers(2, 30))
def test_cubic_warp_tiles_the_source_at_any_distance(border_mode, angle, offset, tile_size):
    image = np.random.default_rng(0).integers(0, 256, (tile_size, tile_size + 3, 3), np.uint8)
    transform = cv2.getRotationMatrix2D((0, 0), angle, 1)
    transform[:, 2] = offset
    actual = warp_cubic(image, transform, (96, 64), border_mode)
    tiled = np.pad(image, ((256, 256), (256, 256), (0, 0)), PAD_MODES[border_mode])
    transform[:, 2] -= transform[:, :2] @ (256, 256)
    expected = cv2.warpAffine(tiled, transform, (96, 64), flags=cv2.INTER_CUBIC)
    assert cv2.absdiff(actual, expected).mean() < 0.5
