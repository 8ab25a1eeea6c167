import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from unshade.construction.remote.alignment import Canvas
from unshade.core.image_ops import dilate_mask
from unshade.evaluation.metrics import compute_psnr
from unshade.media.image_io import read_rgb
from unshade.media.mask_io import read_mask

from support.media import make_shadow_image, make_target_image


def shift_left(image):
    return image.transform(image.size, Image.Transform.AFFINE, (1, 0, image.width / 80, 0, 1, 0), Image.BICUBIC)


@given(st.integers(32, 9000), st.integers(32, 9000))
def test_canvas_is_within_the_service_limits(image_width, image_height):
    width, height = Canvas(image_width, image_height).size
    assert width % 16 == height % 16 == 0
    assert max(width, height) <= min(3840, 3 * min(width, height))
    assert 655_360 <= width * height <= 8_294_400


@pytest.mark.parametrize("size", [(160, 96), (96, 200), (480, 100)])
def test_shifted_edit_is_realigned_and_lit_pixels_are_restored(run_construct, server, output_directory, size):
    server.transform_image = shift_left
    input_image = make_shadow_image(*size)
    target_path = output_directory / "target/0.png"

    run_construct("--yes", "--variant", "probe", "--no-keep-lit", size=size)
    is_lit = ~dilate_mask(read_mask(output_directory / "mask/0.png"), 29)
    is_lit[:, :8] = False  # The shift moved these columns out of the image.
    assert 36 < compute_psnr(read_rgb(target_path)[is_lit], input_image[is_lit]) < 100

    run_construct("--yes", "--variant", "probe", "--overwrite", size=size)
    np.testing.assert_array_equal(read_rgb(target_path)[is_lit], input_image[is_lit])


def test_normalise_shifts_the_mask_with_the_image(run_construct, server, tmp_path, output_directory):
    server.transform_image = shift_left
    run_construct("--yes", "--variant", "probe", "--normalise")
    expected_mask = np.roll(read_mask(tmp_path / "masks/0.png"), -2, 1)
    assert (read_mask(output_directory / "mask/0.png") == expected_mask)[:, :-2].mean() > 0.995
    assert compute_psnr(read_rgb(output_directory / "input/0.png"), make_target_image()) < 22
