"""Every architecture, small enough for tests."""

import numpy as np
import torch

from unshade.models.base import randomise_zero_parameters
from unshade.models.checkpoint import load_checkpoint
from unshade.models.homoformer import HomoFormerSettings
from unshade.models.large import LargeSettings
from unshade.models.prior_fusion import FusionSettings
from unshade.models.registry import build_model
from unshade.models.shadowformerpp import ShadowFormerSettings
from unshade.models.swift import SwiftSettings
from unshade.runtime.bundled_models import BUNDLED_DIRECTORY

from support.media import make_shadow_image, make_target_image

PRIORS = {"semantic": "random-tiny", "semantic_side": 56, "depth": "random-tiny", "depth_side": 56, "pyramid_width": 4}
SETTINGS = {
    "swift": SwiftSettings(),
    "shadowformerpp": ShadowFormerSettings(side=64, width=96, heads=2, layers=2),
    "shadowformerpp-mf": ShadowFormerSettings(needs_mask=False, side=64, width=96, heads=2, layers=2),
    "homoformer": HomoFormerSettings(side=128, width=4),
    "pf": FusionSettings(side=128, width=4, **PRIORS),
    "pf-mf": FusionSettings(needs_mask=False, side=128, width=4, **PRIORS),
    "large": LargeSettings(128 * 128, "random-tiny", width=4, adapter_rank=2),
}


def build_tiny_model(name):
    """Return a model whose output differs from its input."""
    torch.manual_seed(0)
    return (
        load_checkpoint(BUNDLED_DIRECTORY / "swift.safetensors")
        if name == "swift"
        else randomise_zero_parameters(build_model(SETTINGS[name]))
    )


def make_shadow_mask(width=160, height=96, index=0):
    return make_shadow_image(width, height, index)[..., 1] < 0.8 * make_target_image(width, height, index)[..., 1]


def make_input_tensors(size=128):
    image = torch.tensor(make_shadow_image(size, size)).permute(2, 0, 1)[None].contiguous() / 255
    return image, torch.tensor(make_shadow_mask(size, size).astype(np.float32))[None, None]
