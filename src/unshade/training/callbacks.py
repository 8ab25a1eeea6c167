"""Lightning callbacks that log progress, save checkpoints, and stop a run on a signal."""

import logging
import math
import signal
import threading
import time
from pathlib import Path
from statistics import fmean
from typing import Any

import lightning
import torch
from PIL import Image
from torch import Tensor

from unshade.core.atomic import atomic_output
from unshade.core.model_info import RUN_CHECKPOINT
from unshade.errors import ModelError, UnshadeError
from unshade.models.base import Model
from unshade.models.checkpoint import save_checkpoint
from unshade.models.gain_field import apply_gain
from unshade.training.resume import DIGESTS_KEY, STATE_FILENAME
from unshade.training.sampling.dataset import Batch

PREVIEW_FILENAME = "samples.jpg"
PREVIEW_SAMPLE_COUNT = 6
LOG_INTERVAL_SECONDS = 30
DUPLICATE_SIGNAL_SECONDS = 1.0
"""A second signal after this delay aborts without saving. An earlier one is a duplicate, such as `timeout` sends."""

logger = logging.getLogger(__name__)


class TrainingInterruptedError(UnshadeError):
    """A signal stopped the run before its last step."""


def _is_checkpoint_step(trainer: lightning.Trainer, save_every: int) -> bool:
    return trainer.global_step % save_every == 0 or trainer.global_step == trainer.max_steps


class ProgressCallback(lightning.Callback):
    """Logs the loss, the speed and the validation PSNR, from the first process only.

    Args:
        save_every: The number of steps between checkpoints. Progress is logged at each, and every
            `LOG_INTERVAL_SECONDS`.
    """

    def __init__(self, save_every: int) -> None:
        self._save_every = save_every
        self._start_interval()

    def _start_interval(self) -> None:
        self._losses: list[Tensor] = []
        self._sample_count = 0
        self._start_time = time.monotonic()

    def on_train_start(self, trainer: lightning.Trainer, module: Any) -> None:
        self._start_interval()

    def on_train_batch_end(self, trainer: lightning.Trainer, module: Any, outputs: Any, batch: Any, _: int) -> None:
        if not trainer.is_global_zero:
            return
        self._losses.append(outputs["loss"])
        self._sample_count += len(batch.input) * trainer.world_size
        if _is_checkpoint_step(trainer, self._save_every) or time.monotonic() - self._start_time > LOG_INTERVAL_SECONDS:
            self._log_progress(trainer.global_step, trainer.max_steps)
            self._start_interval()

    def on_validation_end(self, trainer: lightning.Trainer, module: Any) -> None:
        if trainer.is_global_zero:
            logger.info("step %d  validation PSNR %.2f dB", trainer.global_step, trainer.callback_metrics["val_psnr"])

    def _log_progress(self, step: int, step_count: int) -> None:
        mean_loss = fmean(map(float, self._losses))
        elapsed_seconds = time.monotonic() - self._start_time
        logger.info(
            "step %d/%d  loss %.4f  %.1f samples/s  %d min left",
            step,
            step_count,
            mean_loss,
            self._sample_count / elapsed_seconds,
            math.ceil((step_count - step) * elapsed_seconds / len(self._losses) / 60),
        )


class CheckpointCallback(lightning.Callback):
    """Atomically saves the model, the resumable state and a preview image, periodically and at the last step.

    Args:
        run_directory: The directory to write to.
        save_every: The number of steps between checkpoints.
        data_digests: Identifies the training data in the saved state.
    """

    def __init__(self, run_directory: Path, save_every: int, data_digests: dict[str, str]) -> None:
        self.run_directory = run_directory
        self._save_every = save_every
        self._data_digests = data_digests
        self._saved_step: int | None = None

    def on_train_batch_end(self, trainer: lightning.Trainer, module: Any, outputs: Any, batch: Any, _: int) -> None:
        if _is_checkpoint_step(trainer, self._save_every):
            self.save_run(trainer, module.output_model, batch)

    def on_save_checkpoint(self, trainer: lightning.Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint[DIGESTS_KEY] = self._data_digests

    def save_run(self, trainer: lightning.Trainer, model: Model, batch: Batch) -> None:
        """Save the current step, unless it is already saved. Every process must call this.

        Args:
            trainer: The running trainer.
            model: The model to save. It is left in evaluation mode.
            batch: The samples for the preview image.

        Raises:
            ModelError: If a weight is not finite. The previous checkpoint is kept.
        """
        step = trainer.global_step
        if step == self._saved_step:
            return
        self._saved_step = step
        state_path = self.run_directory / STATE_FILENAME
        if not trainer.is_global_zero:
            trainer.save_checkpoint(state_path, weights_only=False)  # A collective call; only rank 0 writes.
            return
        if not all(weight.isfinite().all() for weight in model.parameters()):
            raise ModelError(f"{self.run_directory}: training diverged by step {step}; lower the learning rate")
        # The model is written first, so that a state at the last step implies the final model.
        save_checkpoint(model, self.run_directory / RUN_CHECKPOINT)
        with atomic_output(state_path) as partial_path:
            trainer.save_checkpoint(partial_path, weights_only=False)
        preview = _render_preview(model, batch)
        with atomic_output(self.run_directory / PREVIEW_FILENAME) as partial_path:
            Image.fromarray(preview.permute(1, 2, 0).numpy()).save(partial_path, quality=90)
        trainer.loggers[0].experiment.add_image("input, result, target", preview, step)  # type: ignore[attr-defined]


class InterruptCallback(lightning.Callback):
    """After SIGINT or SIGTERM, finishes the current step, saves it, and raises `TrainingInterruptedError`.

    Args:
        checkpoint_callback: Saves the run.
    """

    def __init__(self, checkpoint_callback: CheckpointCallback) -> None:
        self._checkpoint_callback = checkpoint_callback
        self._signal_time: float | None = None

    def on_train_start(self, trainer: lightning.Trainer, module: Any) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        # These replace Lightning's handlers, which exit without saving. It restores the originals after `fit`.
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(signal_number) != signal.SIG_IGN:
                signal.signal(signal_number, self._request_stop)

    def _request_stop(self, signal_number: int, frame: object) -> None:
        if self._signal_time is None:
            self._signal_time = time.monotonic()
        elif time.monotonic() - self._signal_time > DUPLICATE_SIGNAL_SECONDS:
            raise KeyboardInterrupt

    def on_train_batch_end(self, trainer: lightning.Trainer, module: Any, outputs: Any, batch: Any, _: int) -> None:
        # Every process must stop at the same step, whichever process received the signal.
        is_stopping = trainer.strategy.reduce_boolean_decision(self._signal_time is not None, all=False)
        if is_stopping and trainer.global_step < trainer.max_steps:
            self._checkpoint_callback.save_run(trainer, module.output_model, batch)
            trainer.strategy.barrier()
            raise TrainingInterruptedError(
                f"{self._checkpoint_callback.run_directory}: stopped and saved at step {trainer.global_step}; "
                "pass `resume` to continue"
            )


@torch.no_grad()
def _render_preview(model: Model, batch: Batch) -> Tensor:
    """Return a (3, H, W) uint8 grid, whose rows are the inputs, the results and the targets."""
    inputs, targets, masks, _ = (tensor[:PREVIEW_SAMPLE_COUNT] for tensor in batch)
    results = apply_gain(inputs, model.eval().predict_gain_field(inputs, masks if model.info.needs_mask else None)[0])
    columns = torch.cat([inputs, results, targets], 2)
    return (torch.cat(list(columns), 2).clamp(0, 1) * 255).round().byte().cpu()
