"""Run a model on one 8-bit image in PyTorch, as training does to validate and to distil."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from unshade.models.base import Model
from unshade.models.gain_field import apply_gain, to_image_tensor


@torch.no_grad()
def predict_image(model: Model, pixels: NDArray[np.uint8], mask: NDArray[np.bool_] | None = None) -> NDArray[np.uint8]:
    """Correct an image by one pass at the model's input size.

    Args:
        model: A model in evaluation mode.
        pixels: (h, w, 3) RGB.
        mask: (h, w), true in shadow, if the model takes one.

    Returns:
        (h, w, 3) RGB.
    """
    device = next(model.parameters()).device
    image = to_image_tensor(pixels, device)
    size = model.info.get_input_size(pixels.shape[1], pixels.shape[0])[::-1]
    downsampled = functional.interpolate(image, size, mode="bilinear", antialias=True)
    downsampled_mask = None
    if mask is not None:
        downsampled_mask = functional.interpolate(
            torch.tensor(mask).to(downsampled)[None, None], size, mode="nearest-exact"
        )
    result = apply_gain(image, model.predict_gain_field(downsampled, downsampled_mask)[0].float())
    return (result.clamp(0, 1) * 255).round().byte()[0].permute(1, 2, 0).contiguous().cpu().numpy()
