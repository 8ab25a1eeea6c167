"""Segment an image's main object with SAM 2, so that real objects can be composited into training scenes."""

from typing import Any

import cv2
import numpy as np
import torch

from unshade.core.types import FloatArray, UInt8Array
from unshade.models.gain_field import to_image_tensor
from unshade.models.priors import FrozenBackbone

INPUT_SIZE = 448
"""Under half of SAM 2's native size, which is much faster, and sufficient for images at the working size."""
PROMPT_BOXES = ((0.04, 0.04, 0.96, 0.96), (0.14, 0.1, 0.86, 0.92), (0.27, 0.12, 0.73, 0.92), (0.12, 0.3, 0.88, 0.85))
"""Likely bounds of the main object: left, top, right and bottom, as fractions of the image."""
MIN_IOU_SCORE = 0.8
MIN_AREA_FRACTION = 0.03
MAX_AREA_FRACTION = 0.65
MAX_BORDER_FRACTION = 0.3
"""A mask that includes more of the image's border than this is taken to be background."""


class ForegroundSegmenter(FrozenBackbone):
    """Maps (h, w, 3) uint8 RGB to the (h, w) uint8 alpha map of its main object; see `select_foreground_mask`.

    Args:
        name: A SAM 2 repository or directory, or the name of a random-weight prior.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name, INPUT_SIZE)

    def get_network_class(self) -> Any:
        from transformers import Sam2Model

        return Sam2Model

    def get_config_overrides(self) -> dict[str, Any]:
        sizes = [[INPUT_SIZE // stride] * 2 for stride in (4, 8, 16)]
        return {"prompt_encoder_config": {"image_size": INPUT_SIZE}, "vision_config": {"backbone_feature_sizes": sizes}}

    def build_random_config(self, encoder: dict[str, Any]) -> Any:
        return self.get_network_class().config_class(**self.get_config_overrides())

    @torch.no_grad()
    def forward(self, image: UInt8Array) -> UInt8Array:
        boxes = torch.tensor([PROMPT_BOXES]) * INPUT_SIZE
        output = self.run_backbone(to_image_tensor(image), input_boxes=boxes, multimask_output=False)
        logits = [cv2.resize(mask_logits, image.shape[1::-1]) for mask_logits in output.pred_masks[0, :, 0].numpy()]
        return select_foreground_mask(np.array(logits), output.iou_scores.flatten().numpy())


def select_foreground_mask(logits: FloatArray, scores: FloatArray) -> UInt8Array:
    """Select the best candidate mask that is an object, and not the background.

    Args:
        logits: (n, h, w), the candidates.
        scores: (n,), their predicted IoU.

    Returns:
        The (h, w) alpha map of that mask's largest connected component, in 0..255. It is all zero if no candidate
        meets the limits on score, area and border.
    """
    masks = np.array([cv2.medianBlur(mask.view(np.uint8), 3) for mask in logits > 0])
    areas = masks.mean((1, 2))
    border_fractions = np.concatenate([masks[:, 2], masks[:, -3], masks[:, :, 2], masks[:, :, -3]], 1).mean(1)
    is_eligible = (
        (scores > MIN_IOU_SCORE)
        & (areas > MIN_AREA_FRACTION)
        & (areas < MAX_AREA_FRACTION)
        & (border_fractions < MAX_BORDER_FRACTION)
    )
    if not is_eligible.any():
        return np.zeros(masks.shape[1:], np.uint8)
    best_mask = masks[np.argmax(np.where(is_eligible, scores + 0.3 * areas, 0))]
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(best_mask)
    largest_component = labels == 1 + np.argmax(statistics[1:, cv2.CC_STAT_AREA])
    return np.asarray(cv2.GaussianBlur(largest_component.astype(np.uint8) * 255, (0, 0), 0.6), np.uint8)
