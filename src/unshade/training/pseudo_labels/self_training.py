"""Pseudo-labels for unpaired images: the foreground, the label uncertainty, and a target without confident shadows."""

import logging
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from unshade.construction.colour_correction import restore_lit_pixels
from unshade.construction.interfaces import Case
from unshade.construction.local_agents import LocalEditor, LocalJudge
from unshade.construction.metrics import compute_log_luminance
from unshade.construction.relight import refine_occlusion
from unshade.core.image_ops import dilate_mask, gaussian_blur
from unshade.core.types import BoolMask, FloatArray, UInt8Array
from unshade.evaluation.metrics import compute_edge_bands
from unshade.training.pseudo_labels.foreground_segmenter import ForegroundSegmenter
from unshade.training.pseudo_labels.label_cache import LABELS_FILENAME, load_labels, save_labels
from unshade.training.pseudo_labels.shadow_detector import ShadowDetector
from unshade.training.sampling.image_store import ImageStore
from unshade.training.sampling.stored_images import PseudoPair, UnpairedImage

SEGMENTER_NAME = "facebook/sam2.1-hiera-tiny"
DETECTOR_PRIOR_NAME = "facebook/dinov2-small"
DETECTOR_SAMPLE_COUNT = 2600
CANDIDATE_PROBABILITY = 0.6
"""Connected pixels above this shadow probability form a candidate region."""
CONFIDENT_PROBABILITY = 0.88
"""A region is accepted as shadow only if more than 40% of it is above this probability."""
MIN_EDGE_CONTRAST = 0.2
"""An accepted region must also be darker than its surroundings by this log gain."""

logger = logging.getLogger(__name__)


def _find_confident_shadows(image: UInt8Array, probability: FloatArray) -> BoolMask:
    """Return the accepted shadow regions, with their edges aligned to the image's edges."""
    luminance = compute_log_luminance(image)
    candidates = refine_occlusion(luminance, probability, 1.0) > CANDIDATE_PROBABILITY
    label_count, labels = cv2.connectedComponents(candidates.astype(np.uint8))
    inner_band, outer_band = compute_edge_bands(candidates)
    mask = np.zeros_like(candidates)
    for label in range(1, label_count):
        region = labels == label
        if region.sum() <= 60 or (probability[region] > CONFIDENT_PROBABILITY).mean() <= 0.4:
            continue
        outside = dilate_mask(region, 15) & outer_band
        inside = region & inner_band if (region & inner_band).sum() > 20 else region
        if outside.any() and np.median(luminance[outside]) - np.median(luminance[inside]) > MIN_EDGE_CONTRAST:
            mask |= region
    return mask


def create_pseudo_label(
    image: UInt8Array, probability: FloatArray, foreground: UInt8Array, editor: LocalEditor
) -> UnpairedImage:
    """Remove an image's confident shadows, and mark the possible shadows that remain as uncertain.

    Args:
        image: (h, w, 3) RGB.
        probability: (h, w), the detector's probability of shadow.
        foreground: (h, w) in 0..255, the main object's alpha map. The object is kept however dark it is, unless its
            mean probability is above `CONFIDENT_PROBABILITY`.
        editor: Proposes shadow-free images. The best is used only if the local judge passes it.

    Returns:
        The target, its label uncertainty, and the foreground, which is empty if it was classified as shadow.
    """
    if foreground.any() and probability[foreground > 0].mean() > CONFIDENT_PROBABILITY:
        foreground = np.zeros_like(foreground)
    probability = probability * (1 - foreground / np.float32(255))
    mask = _find_confident_shadows(image, probability)
    label_uncertainty = np.clip((gaussian_blur(probability, 2.0) - 0.15) / 0.3, 0, 1)
    target = image
    if 0.004 < mask.mean() < 0.7:
        case = Case("", "", image, mask)
        judge = LocalJudge()
        candidates = [editor.edit(case, name, None) for name in ("probe", "guided-1", "guided-2")]
        best_candidate = candidates[judge.select(case, candidates, None, fallback=False)[0]]
        if judge.evaluate(case, best_candidate).passes:
            target = np.where(foreground[..., None] > 127, image, restore_lit_pixels(image, best_candidate.image, mask))
            label_uncertainty *= 1 - 0.8 * gaussian_blur(dilate_mask(mask, 5).astype(np.float32), 1.5)
    return UnpairedImage(target, np.asarray(label_uncertainty * 255, np.uint8), foreground)


def _compute_labels(store: ImageStore) -> list[UnpairedImage]:
    """Label the store's unpaired images, followed by its shadow images."""
    segmenter = ForegroundSegmenter(SEGMENTER_NAME)
    detector = ShadowDetector(DETECTOR_PRIOR_NAME)
    editor = LocalEditor("swift")
    logger.info("Segmenting the foreground of %d images", len(store.unpaired_images))
    segmented_images = []
    for image, _, _ in store.unpaired_images:
        foreground = segmenter(image)
        segmented_images.append(UnpairedImage(image, 255 - foreground, foreground))
    logger.info("Training a shadow detector")
    detector.fit_head(detector.cache_batches(replace(store, unpaired_images=segmented_images), DETECTOR_SAMPLE_COUNT))
    logger.info("Detecting and removing the shadows in the unpaired images")
    return [
        create_pseudo_label(image, detector(image), foreground, editor)
        for image, _, foreground in (*segmented_images, *map(UnpairedImage.create_unlabelled, store.shadow_images))
    ]


def add_pseudo_labels(store: ImageStore, run_directory: Path) -> ImageStore:
    """Label a store's unpaired images and shadow images.

    Args:
        store: The images to label, and the pairs that the detector is trained on.
        run_directory: Where the labels are cached, so that they are computed only once.

    Returns:
        A copy of `store` whose `unpaired_images` are the labels. The images that labelling changed are also in
        `pseudo_labelled_pairs`.

    Raises:
        ModelError: If the segmenter or the detector's prior cannot be loaded.
    """
    images = [*(unpaired.image for unpaired in store.unpaired_images), *store.shadow_images]
    labels_path = run_directory / LABELS_FILENAME
    labels = load_labels(labels_path, images)
    if labels is None:
        labels = _compute_labels(store)
        save_labels(labels_path, images, labels)
    pairs = [
        PseudoPair(image, label.image, label.label_uncertainty) for image, label in zip(images, labels, strict=True)
    ]
    unpaired_count = len(store.unpaired_images)
    groups = [
        [pair for pair in group if not np.array_equal(pair.input, pair.target)]
        for group in (pairs[:unpaired_count], pairs[unpaired_count:])
    ]
    return replace(store, unpaired_images=labels, pseudo_labelled_pairs=[group for group in groups if group])
