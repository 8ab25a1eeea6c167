import numpy as np

from unshade.construction.colour_correction import correct_regions
from unshade.construction.segmenters import open_segmenter
from unshade.core.image_ops import to_uint8
from unshade.evaluation.metrics import compute_psnr

from support.media import make_shadow_image, make_target_image
from support.tiny_models import make_shadow_mask


def test_regional_correction_undoes_per_region_colour_shifts():
    is_right_region = (np.arange(320) > 130)[None, :, None].repeat(192, 0)
    albedo = np.where(is_right_region, 1, (0.4, 0.9, 0.5))
    input_image = to_uint8(make_shadow_image(320, 192) * albedo)
    target = to_uint8(make_target_image(320, 192) * albedo)
    mask = make_shadow_mask(320, 192)
    candidate = to_uint8(target + np.where(is_right_region, (14, -6, 9), (-10, 8, 12)))

    corrected, record = correct_regions(input_image, candidate, mask, open_segmenter("felzenszwalb")(candidate))
    globally_corrected, _ = correct_regions(input_image, candidate, mask, np.zeros((192, 320), int))

    assert record["local_regions"] >= 1
    assert compute_psnr(corrected, target) > compute_psnr(candidate, target) + 10
    assert compute_psnr(corrected, target) > compute_psnr(globally_corrected, target) + 6
