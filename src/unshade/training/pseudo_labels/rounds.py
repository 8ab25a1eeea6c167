"""Label a manifest's unlabelled images: once with a teacher, or in rounds with the model that is being trained."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from unshade.errors import ConfigError
from unshade.models.base import Model
from unshade.models.checkpoint import load_checkpoint
from unshade.models.swift import SwiftSettings
from unshade.training.callbacks import LOG_INTERVAL_SECONDS
from unshade.training.lightning_module import TrainingModule
from unshade.training.pseudo_labels.confident_shadows import label_image
from unshade.training.pseudo_labels.label_cache import load_labels, save_labels
from unshade.training.recipe import Recipe
from unshade.training.sampling.image_store import ImageStore
from unshade.training.sampling.stored_images import PseudoPair, UnpairedImage, get_group_weight
from unshade.training.sampling.weighted_pool import WeightedPool
from unshade.training.training_data import hash_checkpoint, hash_contents

TEACHER_LABELS_FILENAME = "labels-teacher.npz"
FREQUENCIES = {(True, True): 1.0, (True, False): 0.0, (False, True): 0.4, (False, False): 0.2}
"""An image's relative frequency, by whether the manifest says that it has a shadow and whether one was removed."""

logger = logging.getLogger(__name__)


@contextmanager
def _disable_suppression(model: Model) -> Iterator[None]:
    """Turn off `swift`'s low-confidence suppression, since the average over views replaces it."""
    settings = model.settings
    if isinstance(settings, SwiftSettings):
        model.settings = replace(settings, caution=0.0)
    try:
        yield
    finally:
        model.settings = settings


class LabelRounds:
    """Divides a run into rounds, and gives each its labels. They are cached, so a resumed run has the same ones.

    Args:
        store: The run's images. Its manifest must have unlabelled ones.
        module: The module being trained.
        recipe: The run's settings.
        run_directory: Where the labels are cached.
        teacher_path: A checkpoint or a run, whose labels are used throughout; or None for self-training.

    Raises:
        ConfigError: If the model that would make the labels needs a mask.
        ModelError: If the teacher cannot be loaded.
    """

    def __init__(
        self, store: ImageStore, module: TrainingModule, recipe: Recipe, run_directory: Path, teacher_path: Path | None
    ) -> None:
        self._store = store
        self._module = module
        self._recipe = recipe
        self._run_directory = run_directory
        self._teacher_path = teacher_path
        self._fractions = (0.0,) if teacher_path else recipe.labels.rounds
        self._teacher = load_checkpoint(teacher_path) if teacher_path else None
        if self._fractions and (self._teacher or module.model).info.needs_mask:
            raise ConfigError(
                "a manifest's unlabelled images need a mask-free model to label them; pass one as `teacher`"
            )
        if not self._fractions:
            logger.warning("The manifest's unlabelled images get no labels; pass `teacher`, or set labels.rounds")

    def iterate_rounds(self) -> Iterator[tuple[range, ImageStore]]:
        """Yield the remaining steps of each round, with its images. A round is labelled only when it is requested."""
        trainer = self._module.trainer
        first_step = trainer.global_step
        boundaries = [*(math.ceil(fraction * trainer.max_steps) for fraction in self._fractions), trainer.max_steps]
        if steps := range(first_step, boundaries[0]):
            yield steps, self._store
        for round_index, start_step in enumerate(boundaries[:-1]):
            if steps := range(max(first_step, start_step), boundaries[round_index + 1]):
                # A file for a round that the run has not reached was written with other weights.
                was_reached = first_step > 0 and first_step >= start_step
                yield steps, self._add_labels(self._get_labels(round_index, was_reached=was_reached))

    def _get_labels(self, round_index: int, *, was_reached: bool) -> list[UnpairedImage]:
        loaded_images = self._store.manifest.unlabelled_images
        images = [loaded.image for loaded in loaded_images]
        path = self._run_directory / f"labels-round-{round_index + 1}.npz"
        key = repr(replace(self._recipe.labels, rounds=()))
        key += hash_contents(loaded.objects.tobytes() for loaded in loaded_images)
        if self._teacher_path:
            path = self._run_directory / TEACHER_LABELS_FILENAME
            key += hash_checkpoint(self._teacher_path)
        labels = load_labels(path, images, key) if was_reached or self._teacher_path else None
        if labels is None:
            labels = self._compute_labels()
            if self._module.trainer.is_global_zero:
                save_labels(path, images, labels, key)
        return labels

    def _compute_labels(self) -> list[UnpairedImage]:
        model = (self._teacher or self._module.output_model).to(self._module.device).eval()
        loaded_images = self._store.manifest.unlabelled_images
        labels: list[UnpairedImage] = []
        log_time = -math.inf
        with _disable_suppression(model):
            for _, image, objects in loaded_images:
                if self._module.trainer.is_global_zero and time.monotonic() - log_time > LOG_INTERVAL_SECONDS:
                    logger.info("Labelling image %d/%d", len(labels) + 1, len(loaded_images))
                    log_time = time.monotonic()
                labels.append(label_image(model, image, objects, self._recipe.labels))
        if self._teacher:
            self._teacher.cpu()
        return labels

    def _add_labels(self, labels: list[UnpairedImage]) -> ImageStore:
        weighted_pairs = []
        changed_count = 0
        for (row, image, _), label in zip(self._store.manifest.unlabelled_images, labels, strict=True):
            is_changed = not np.array_equal(image, label.image)
            if is_changed:
                changed_count += 1
            frequency = FREQUENCIES[row.label == "shadow", is_changed]
            frequency *= get_group_weight(self._recipe.mix.groups, row.kind, row.group)
            weighted_pairs.append((PseudoPair(image, label.image, label.label_uncertainty), frequency))
        if self._module.trainer.is_global_zero:
            logger.info("The labels remove shadows from %d of %d images", changed_count, len(labels))
        # A model that finds no shadow, such as an untrained one, would teach the run to keep every shadow.
        return replace(self._store, round_pairs=WeightedPool(weighted_pairs if changed_count else ()))
