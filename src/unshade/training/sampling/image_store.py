"""The images that samples are drawn from."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from unshade.core.gain_field import BLACK_OFFSET
from unshade.core.types import FloatArray, UInt8Array
from unshade.data.datasets import Pair
from unshade.data.triplets import read_triplet
from unshade.media.image_io import read_rgb
from unshade.training.sampling.manifest_store import DOCUMENT_GROUP, ManifestStore, crop_to_alpha
from unshade.training.sampling.stored_images import (
    PseudoPair,
    PseudoPairGroups,
    RealPair,
    UnpairedImage,
    get_group_weight,
    resize_for_storage,
)
from unshade.training.sampling.weighted_pool import WeightedPool


@dataclass(frozen=True)
class ImageStore:
    """The images that samples are drawn from.

    Attributes:
        pairs: The real pairs.
        unpaired_images: Backgrounds for synthetic shadows.
        shadow_images: Images of shadows, which are not sampled until they have pseudo-labels.
        distilled_pairs: Images with a teacher's predictions as targets.
        pseudo_labelled_pairs: Images whose own shadows self-training has removed.
        manifest: A manifest's images without targets.
        group_weights: The recipe's `mix.groups`.
        round_pairs: The manifest's unlabelled images, with the current round's labels.
    """

    pairs: Sequence[RealPair]
    unpaired_images: Sequence[UnpairedImage]
    shadow_images: Sequence[UInt8Array] = ()
    distilled_pairs: PseudoPairGroups = ()
    pseudo_labelled_pairs: PseudoPairGroups = ()
    manifest: ManifestStore = field(default_factory=ManifestStore)
    group_weights: Mapping[str, float] | None = None
    round_pairs: WeightedPool[PseudoPair] = field(default_factory=WeightedPool)

    @cached_property
    def ground_pairs(self) -> Sequence[RealPair]:
        """The pairs whose targets and shadow shapes synthesis uses: all but documents, unless there are no others."""
        return [pair for pair in self.pairs if pair.group != DOCUMENT_GROUP] or self.pairs

    @cached_property
    def backgrounds(self) -> list[UnpairedImage]:
        """The images to render shadows and objects on."""
        return [*self.unpaired_images, *self.manifest.backgrounds]

    @cached_property
    def pair_pool(self) -> WeightedPool[RealPair]:
        """Every pair, with its group's weight."""
        return WeightedPool((pair, get_group_weight(self.group_weights, "pair", pair.group)) for pair in self.pairs)

    @cached_property
    def clean_pool(self) -> WeightedPool[UInt8Array]:
        """The manifest's shadow-free images, with their groups' weights."""
        return WeightedPool(
            (image, get_group_weight(self.group_weights, row.kind, row.group))
            for row, image, _ in self.manifest.clean_images
        )

    @cached_property
    def cutouts(self) -> list[UInt8Array]:
        """The foreground objects of `unpaired_images` and the manifest's cutouts, as RGBA."""
        foregrounds = [np.dstack([image, alpha]) for image, _, alpha in self.unpaired_images if alpha.any()]
        return [*map(crop_to_alpha, foregrounds), *self.manifest.cutouts]


def compute_log_gain(input_image: FloatArray, target: FloatArray) -> FloatArray:
    """Compute the log gain between two images, blurred to tolerate a small misalignment.

    Args:
        input_image: (h, w, 3) RGB in 0..1, with the shadow.
        target: (h, w, 3) RGB in 0..1, without it.

    Returns:
        The (h, w, 3) log gain from `input_image` to `target`.
    """
    ratio = (cv2.blur(target, (3, 3)) + BLACK_OFFSET) / (cv2.blur(input_image, (3, 3)) + BLACK_OFFSET)
    return np.asarray(np.log(ratio), np.float32)


def compute_luma(image: FloatArray) -> FloatArray:
    """Return the (h, w) luma of `image`, which is (h, w, 3) RGB or log gain."""
    return np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), np.float32)


def _load_pair(pair: Pair, working_pixels: int) -> RealPair:
    triplet = read_triplet(pair)
    input_image = resize_for_storage(triplet.input, working_pixels)
    target = resize_for_storage(triplet.target, working_pixels)
    log_gain = compute_log_gain(input_image / np.float32(255), target / np.float32(255))
    depth = compute_luma(log_gain)
    subsampled_depth = cv2.blur(depth, (7, 7))[::4, ::4]
    # The least darkened pixels are taken as lit. The clip limits the error if the shadow fills the image.
    is_lit = subsampled_depth <= np.quantile(subsampled_depth, 0.1) + 0.1
    log_exposure = np.clip(np.median(log_gain[::4, ::4][is_lit], axis=0), -0.25, 0.25)
    depth -= log_exposure.mean()
    max_depth = max(0.2, float(np.quantile(depth[::2, ::2], 0.99)))
    blocked_fraction = (1 - np.exp(-2 * np.maximum(depth - 0.06, 0))) / (1 - math.exp(-2 * (max_depth * 0.85 - 0.06)))
    occlusion = cv2.medianBlur((np.clip(blocked_fraction, 0, 1) * 255).astype(np.uint8), 5)
    return RealPair(input_image, target, np.exp(-log_exposure).astype(np.float32), np.asarray(occlusion), pair.group)


def load_image_store(
    pairs: Sequence[Pair], unpaired_paths: Sequence[Path], shadow_paths: Sequence[Path], working_pixels: int
) -> ImageStore:
    """Read every file, so that errors are reported before training starts.

    Args:
        pairs: The real pairs.
        unpaired_paths: Images to use as backgrounds.
        shadow_paths: Images of shadows, for pseudo-labelling.
        working_pixels: The number of pixels in the model's input.

    Returns:
        The resized images, without pseudo-labels.

    Raises:
        DatasetError: If a pair's files differ in size.
        MediaError: If a file cannot be read.
    """

    def load_image(path: Path) -> UInt8Array:
        return resize_for_storage(read_rgb(path), working_pixels)

    with ThreadPoolExecutor() as executor:
        return ImageStore(
            pairs=list(executor.map(lambda pair: _load_pair(pair, working_pixels), pairs)),
            unpaired_images=list(map(UnpairedImage.create_unlabelled, executor.map(load_image, unpaired_paths))),
            shadow_images=list(executor.map(load_image, shadow_paths)),
        )
