"""Set up a Lightning trainer, and run it."""

import ctypes
import logging
import platform
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import cv2
import lightning
import torch
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from torch.utils.data import DataLoader

from unshade.core.atomic import lock_output, write_text
from unshade.core.model_info import RUN_CHECKPOINT
from unshade.data.datasets import Pair
from unshade.data.triplets import check_pairs
from unshade.errors import BackendError, ConfigError, OutputError
from unshade.models.base import Model
from unshade.training.callbacks import CheckpointCallback, InterruptCallback, ProgressCallback, TrainingInterruptedError
from unshade.training.initialisation import build_untrained_model, initialise_model
from unshade.training.lightning_module import TrainingModule
from unshade.training.pseudo_labels.rounds import LabelRounds
from unshade.training.recipe import Recipe, check_recipe
from unshade.training.recipe_io import RECIPE_FILENAME, dump_recipe
from unshade.training.resume import STATE_FILENAME, check_resumable
from unshade.training.sampling.image_store import ImageStore, load_image_store
from unshade.training.sampling.loader import BatchLoader
from unshade.training.sampling.manifest_store import load_manifest_store
from unshade.training.training_data import TrainingData

LIGHTNING_PRECISIONS = {"bf16": "bf16-mixed", "fp16": "16-mixed", "fp32": "32-true"}
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4
"""Parameters of glibc's `mallopt`."""

logger = logging.getLogger(__name__)


def train_model(
    recipe: Recipe,
    run_directory: Path,
    data: TrainingData,
    *,
    initial_checkpoint: Path | None = None,
    resume: bool = False,
    device_count: int = 1,
    node_count: int = 1,
) -> None:
    """Train a model.

    Args:
        recipe: The run's settings.
        run_directory: Receives the recipe, the checkpoints and the logs.
        data: The training and validation data.
        initial_checkpoint: The weights that a new run starts from; see `initialise_model`.
        resume: Whether to continue the run in `run_directory`.
        device_count: The number of GPUs, or of CPU processes, on each machine.
        node_count: The number of machines.

    Raises:
        ConfigError: If `recipe` is inconsistent, or does not suit `data`.
        OutputError: If `run_directory` is a file, is locked, or contains a run and `resume` is False.
        BackendError: If the machine has GPUs, but fewer than `device_count`.
        ModelError: If a checkpoint cannot be loaded, or training diverges.
        DatasetError: If a pair's files differ in size.
        MediaError: If an image cannot be read.
        TrainingInterruptedError: If a signal stops the run.
    """
    check_recipe(recipe, device_count * node_count)
    _check_run_directory(run_directory, resume=resume)
    if (data.unpaired_paths or data.labeller or data.teacher_path) and recipe.samples != "synthesised":
        raise ConfigError("`photos`, `shadow_photos` and `teacher` are for swift, or a recipe with samples=synthesised")
    if torch.cuda.is_available() and device_count > torch.cuda.device_count():
        raise BackendError(f"`devices={device_count}`: this machine has {torch.cuda.device_count()} GPUs")
    if recipe.freeze_batch_norm and not (resume or initial_checkpoint):
        raise ConfigError("freeze_batch_norm needs trained statistics; pass `init`, or `set=freeze_batch_norm=false`")
    data_digests = data.compute_digests()
    trainer = _build_trainer(recipe, run_directory, data, data_digests, device_count, node_count)
    with lock_output(run_directory / RUN_CHECKPOINT) if trainer.is_global_zero else nullcontext():
        _check_run_directory(run_directory, resume=resume)  # Another run may have finished before the lock was taken.
        if resume:
            check_resumable(run_directory, data_digests)
        torch.manual_seed(recipe.seed)
        model = build_untrained_model(recipe.model) if resume else initialise_model(recipe.model, initial_checkpoint)
        _fit_model(trainer, model, recipe, run_directory, data, resume=resume)


def _check_run_directory(run_directory: Path, *, resume: bool) -> None:
    if run_directory.is_file():
        raise OutputError(f"{run_directory}: is a file; name a directory for the run")
    if not resume and any((run_directory / name).exists() for name in (RUN_CHECKPOINT, STATE_FILENAME)):
        raise OutputError(f"{run_directory}: already exists; pass `resume` to continue it, or choose another directory")


def _select_precision(requested: str) -> Any:
    if requested != "auto":
        return LIGHTNING_PRECISIONS[requested]
    if torch.cuda.is_available():
        return LIGHTNING_PRECISIONS["bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"]
    return LIGHTNING_PRECISIONS["bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"]


def _build_trainer(
    recipe: Recipe,
    run_directory: Path,
    data: TrainingData,
    data_digests: dict[str, str],
    device_count: int,
    node_count: int,
) -> lightning.Trainer:
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    logging.getLogger("lightning.fabric").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="lightning")
    has_gpu = torch.cuda.is_available()
    step_count = recipe.count_steps(len(data.pairs))
    checkpoint_callback = CheckpointCallback(run_directory, recipe.save_every, data_digests)
    return lightning.Trainer(
        accelerator="cuda" if has_gpu else "cpu",
        devices=device_count,
        num_nodes=node_count,
        strategy="ddp_find_unused_parameters_true" if device_count * node_count > 1 else "auto",
        use_distributed_sampler=False,
        precision=_select_precision(recipe.precision),
        benchmark=has_gpu,
        gradient_clip_val=recipe.max_gradient_norm,
        max_steps=step_count,
        val_check_interval=min(recipe.save_every, step_count),
        check_val_every_n_epoch=None,
        limit_val_batches=None if data.validation_pairs else 0,
        num_sanity_val_steps=0,
        logger=[
            TensorBoardLogger(run_directory, "logs", "", default_hp_metric=False),
            CSVLogger(run_directory, "logs"),
        ],
        log_every_n_steps=min(10, step_count),
        callbacks=[ProgressCallback(recipe.save_every), checkpoint_callback, InterruptCallback(checkpoint_callback)],
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def _load_sample_source(
    recipe: Recipe, model: Model, data: TrainingData, device: torch.device
) -> ImageStore | Sequence[Pair]:
    """Return the source for `BatchDataset`. Every file is read now, so that errors are reported before training."""
    check_pairs(data.validation_pairs)
    if recipe.samples != "synthesised":
        if data.manifest_images:
            logger.warning("With samples=%s, only the manifest's pairs are used", recipe.samples)
        check_pairs(data.pairs)
        return data.pairs
    working_pixels = model.info.working_pixels
    store = replace(
        load_image_store(data.pairs, data.unpaired_paths, data.shadow_paths, working_pixels),
        manifest=load_manifest_store(data.manifest_images, working_pixels),
        group_weights=recipe.mix.groups,
    )
    return data.labeller(store, device) if data.labeller else store


def _build_loader(
    trainer: lightning.Trainer, module: TrainingModule, recipe: Recipe, run_directory: Path, data: TrainingData
) -> BatchLoader:
    source = _load_sample_source(recipe, module.model, data, trainer.strategy.root_device)
    if isinstance(source, ImageStore) and source.manifest.unlabelled_images:
        rounds = LabelRounds(source, module, recipe, run_directory, data.teacher_path)
        return BatchLoader(trainer, recipe, rounds.iterate_rounds)
    return BatchLoader(trainer, recipe, lambda: [(range(trainer.global_step, trainer.max_steps), source)])


def _disable_malloc_trimming() -> None:
    """Stop glibc from returning activations to the kernel after each step; the page faults cost a third of the time."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(M_MMAP_MAX, 0)


def _fit_model(
    trainer: lightning.Trainer, model: Model, recipe: Recipe, run_directory: Path, data: TrainingData, *, resume: bool
) -> None:
    if any(length % model.info.side_multiple or not length for stage in recipe.stages for length in stage.size):
        raise ConfigError(f"stages: this model's sizes must be multiples of {model.info.side_multiple}")
    module = TrainingModule(model, recipe, data.validation_pairs).to(memory_format=torch.channels_last)
    if trainer.is_global_zero:
        logger.info(
            "%s parameters to train; reading %d pairs and %d unpaired images",
            format(sum(weight.numel() for weight in model.parameters() if weight.requires_grad), ","),
            len(data.pairs),
            len(data.unpaired_paths) + len(data.shadow_paths) + len(data.manifest_images),
        )
    loader = _build_loader(trainer, module, recipe, run_directory, data)
    if trainer.is_global_zero:
        write_text(run_directory / RECIPE_FILENAME, dump_recipe(recipe))

    _disable_malloc_trimming()
    cv2.setNumThreads(0)  # Samples are too small to parallelise, and PyTorch uses every core.
    validation_loader: DataLoader[int] = DataLoader(cast(Any, range(len(data.validation_pairs))), batch_size=None)
    state_path = run_directory / STATE_FILENAME
    try:
        trainer.fit(module, loader, validation_loader, ckpt_path=state_path if resume else None, weights_only=True)
    except TrainingInterruptedError:
        if trainer.is_global_zero:  # Lightning kills this process if another exits with an error.
            raise
    except SystemExit as error:  # Lightning would end a terminated run with exit status 0.
        advice = "pass `resume` to continue from the last checkpoint" if state_path.exists() else "start it again"
        raise TrainingInterruptedError(
            f"{run_directory}: aborted at step {trainer.global_step} without saving; {advice}"
        ) from error
    if trainer.is_global_zero:
        logger.info("Wrote %s", run_directory / RUN_CHECKPOINT)
