"""Distillation: use a teacher's predictions as targets for `swift`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from unshade.core.types import UInt8Array
from unshade.data.triplets import derive_mask
from unshade.models.checkpoint import load_checkpoint
from unshade.models.inference import predict_image
from unshade.runtime.model_paths import resolve_model_path
from unshade.training.sampling.image_store import ImageStore
from unshade.training.sampling.stored_images import PseudoPair, UnpairedImage


def add_teacher_labels(teacher_path: Path, store: ImageStore, device: torch.device) -> ImageStore:
    """Label every pair's input and every unpaired image in advance, so that a large teacher does not slow the steps.

    Args:
        teacher_path: A checkpoint or a run. If it needs a mask, that is derived from the pair's target, or for an
            unpaired image from the bundled model's prediction.
        store: The images to label.
        device: Where the teacher runs.

    Returns:
        A copy of `store` with `distilled_pairs`. Its unpaired images are replaced by the teacher's predictions, which
        contain fewer shadows.

    Raises:
        ModelError: If the teacher cannot be loaded.
    """
    teacher = load_checkpoint(teacher_path).to(device)
    mask_model = load_checkpoint(resolve_model_path("swift", ".safetensors")).to(device)

    def label_image(image: UInt8Array, target: UInt8Array | None = None) -> PseudoPair:
        mask = None
        if teacher.info.needs_mask:
            mask = derive_mask(image, predict_image(mask_model, image) if target is None else target)
        return PseudoPair(image, predict_image(teacher, image, mask), np.zeros(image.shape[:2], np.uint8))

    unpaired_group = [label_image(unpaired.image) for unpaired in store.unpaired_images]
    paired_group = [label_image(pair.input, pair.target) for pair in store.pairs]
    return replace(
        store,
        unpaired_images=[UnpairedImage.create_unlabelled(pair.target) for pair in unpaired_group],
        distilled_pairs=[group for group in (paired_group, unpaired_group) if group],
    )
