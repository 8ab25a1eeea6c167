"""The Lightning module: the training step and the validation step."""

from collections.abc import Sequence
from typing import Any

import lightning
import numpy as np
import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from unshade.core.image_ops import resize_bicubic
from unshade.data.datasets import Pair
from unshade.data.triplets import read_triplet
from unshade.evaluation.metrics import LEGACY_SIZE, compute_psnr
from unshade.models.base import Model
from unshade.models.homoformer import HomoFormer
from unshade.models.inference import predict_image
from unshade.models.priors import get_trained_state
from unshade.training.consistency import append_jittered_copies, warp_maps
from unshade.training.hints import sample_hints
from unshade.training.losses import Criterion
from unshade.training.mixup import apply_mixup
from unshade.training.optimiser import build_optimiser
from unshade.training.recipe import Recipe
from unshade.training.sampling.dataset import Batch
from unshade.training.sampling.replay_buffer import ReplayBuffer
from unshade.training.weight_average import WeightAverage


class TrainingModule(lightning.LightningModule):
    """Trains a model according to a recipe.

    Args:
        model: The model. It is put in training mode.
        recipe: The loss, optimiser and augmentation settings.
        validation_pairs: The pairs that the validation loader's indices refer to.
    """

    def __init__(self, model: Model, recipe: Recipe, validation_pairs: Sequence[Pair]) -> None:
        super().__init__()
        self.model = model
        self._recipe = recipe
        self._enter_training_mode()
        self._criterion = Criterion(recipe.loss)
        self._validation_pairs = validation_pairs
        self._replay_buffer = ReplayBuffer(recipe.reuse)
        for module in model.modules():
            if isinstance(module, HomoFormer):
                module.set_drop_path(recipe.drop_path)
        self.average = WeightAverage(model, recipe.average_decay) if recipe.average_decay else None
        self._loss_function = self._compute_loss_terms
        if recipe.compile:
            # Use CUDA graphs, since launching the kernels takes longer than running them.
            mode = "reduce-overhead" if torch.cuda.is_available() else None
            self._loss_function = torch.compile(self._compute_loss_terms, dynamic=False, mode=mode)
        self.strict_loading = False  # The saved state omits frozen weights.

    @property
    def output_model(self) -> Model:
        """The model that is saved, validated and used for labels: the moving average, if the recipe has one.

        A caller may leave it in evaluation mode.
        """
        return self.average.model if self.average else self.model

    def _enter_training_mode(self) -> None:
        self.model.train()
        if self._recipe.freeze_batch_norm:
            for module in self.model.modules():
                if isinstance(module, nn.BatchNorm2d):
                    module.eval()

    def _compute_loss_terms(self, batch: Batch, mask: Tensor, copy_transforms: Tensor | None) -> dict[str, Tensor]:
        images = batch.input.contiguous(memory_format=torch.channels_last)
        terms: dict[str, Tensor] = self._criterion(self.model(images, mask), batch, copy_transforms)
        return terms

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if not self.trainer.training:
            return batch
        recipe = self._recipe
        # Reseed at each step, so that a resumed run repeats the same shuffles and noise.
        seed_sequence = np.random.SeedSequence([recipe.seed, self.global_step, self.global_rank])
        torch.manual_seed(int(seed_sequence.generate_state(1)[0]))
        if recipe.reuse > 1:
            batch = self._replay_buffer.add_and_sample(batch)
        if recipe.mixup_from is not None and self.global_step >= recipe.mixup_from * self.trainer.max_steps:
            batch = apply_mixup(batch)
        return batch

    def training_step(self, batch: Batch) -> Tensor:
        if not self.model.training:
            self._enter_training_mode()
        recipe = self._recipe
        mask = sample_hints(batch, recipe.hint_probability) if self.model.info.takes_hint else batch.mask
        copy_transforms = None
        if recipe.loss.consistency:
            batch, copy_transforms = append_jittered_copies(batch, recipe.copy_fraction)
            mask = torch.cat([mask, warp_maps(mask, copy_transforms)])
        terms = self._loss_function(batch, mask, copy_transforms)
        loss = torch.stack(list(terms.values())).sum()
        self.log_dict({"loss": loss, **{f"loss/{name}": term for name, term in terms.items()}}, batch_size=1)
        return loss

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        step = self.global_step
        super().optimizer_step(*args, **kwargs)
        if self.average:  # `on_train_batch_end` would run after the callback that saves the average.
            self.average.update_weights(self.model, step)

    def validation_step(self, pair_index: int) -> None:
        triplet = read_triplet(self._validation_pairs[pair_index])
        model = self.output_model
        result = predict_image(model, triplet.input, triplet.mask if model.info.needs_mask else None)
        psnr = compute_psnr(resize_bicubic(result, LEGACY_SIZE), resize_bicubic(triplet.target, LEGACY_SIZE))
        self.log("val_psnr", psnr, batch_size=1)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["state_dict"] = {f"model.{name}": tensor for name, tensor in get_trained_state(self.model).items()}
        if self.average:
            averages = get_trained_state(self.average.model)
            checkpoint["state_dict"] |= {f"average.model.{name}": tensor for name, tensor in averages.items()}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        state = checkpoint["state_dict"]
        if self.average:  # If the run had no average so far, it starts from the saved weights.
            checkpoint["state_dict"] = {f"average.{name}": tensor for name, tensor in state.items()} | state

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimiser, scheduler = build_optimiser(self.model, self._recipe, self.trainer.max_steps)
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}
