from unshade.construction.relight import cancel_edge_step

from support.media import compute_psnr_gain, make_shadow_image
from support.tiny_models import make_shadow_mask


def test_relighting_removes_a_shadow_without_a_model():
    input_image = make_shadow_image(480, 288)
    assert compute_psnr_gain(cancel_edge_step(input_image, input_image, make_shadow_mask(480, 288), 0.15)) > 9
