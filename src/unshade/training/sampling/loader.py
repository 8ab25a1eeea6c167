"""Load a run's remaining batches, in worker processes if it trains on a GPU."""

import os
import platform
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import lightning
from torch.utils.data import DataLoader

from unshade.core.parallel import count_available_cpus
from unshade.data.datasets import Pair
from unshade.training.recipe import Recipe
from unshade.training.sampling.dataset import BatchDataset
from unshade.training.sampling.image_store import ImageStore

Rounds = Iterable[tuple[range, ImageStore | Sequence[Pair]]]
"""Consecutive ranges of steps, each with the source of its samples."""


def _leave_process_group(worker_index: int) -> None:
    """Keep a terminal's Ctrl-C from killing a data loader's worker before the checkpoint is saved."""
    os.setpgrp()


class BatchLoader:
    """Yields each step's batch. Each round has its own workers, since a worker keeps the images that it started with.

    Args:
        trainer: The trainer that iterates this loader.
        recipe: The run's settings.
        get_rounds: Returns the remaining rounds. It is called after a checkpoint has been restored.
    """

    def __init__(self, trainer: lightning.Trainer, recipe: Recipe, get_rounds: Callable[[], Rounds]) -> None:
        self._trainer = trainer
        self._recipe = recipe
        self._get_rounds = get_rounds

    def __iter__(self) -> Iterator[Any]:
        trainer = self._trainer
        has_gpu = trainer.strategy.root_device.type == "cuda"
        for steps, source in self._get_rounds():
            yield from DataLoader(
                BatchDataset(
                    source, self._recipe, trainer.max_steps, rank=trainer.global_rank, process_count=trainer.world_size
                ),
                batch_size=None,
                sampler=steps,
                num_workers=max(1, count_available_cpus() // trainer.num_devices - 1) if has_gpu else 0,
                # Python 3.14's default start method would copy the image store into each worker.
                multiprocessing_context="fork" if has_gpu and platform.system() == "Linux" else None,
                pin_memory=has_gpu,
                worker_init_fn=_leave_process_group,
            )
