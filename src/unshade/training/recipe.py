"""The schema of a training recipe. Its field names are stored in users' `recipe.yaml` files."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from unshade.errors import ConfigError
from unshade.models.large import LargeSettings
from unshade.models.registry import Settings
from unshade.models.swift import SwiftSettings


def _parse_float_notation(value: object) -> object:
    """Convert text such as "1e3" to a float, since pydantic does not parse an exponent as an integer."""
    if isinstance(value, str) and not value.isdigit():
        with suppress(ValueError):
            return float(value)
    return value


NonNegativeInteger = Annotated[int, Field(ge=0, lt=2**64), BeforeValidator(_parse_float_notation)]
NonNegativeNumber = Annotated[float, Field(ge=0, allow_inf_nan=False)]
UnitNumber = Annotated[float, Field(ge=0, le=1)]
GroupName = Annotated[str, AfterValidator(str.lower), Field(pattern="^(pair|clean|unlabelled)/")]


@dataclass(frozen=True, kw_only=True)
class SampleWeights:
    """The relative frequency of each sample type, for a recipe with `samples="synthesised"`.

    Attributes:
        real: Real pairs.
        real_plain: Real pairs that are only cropped, without the changes to their shadows that `real` has.
        on_ground: Real and procedural shadow shapes, rendered on the pairs' targets and on procedural textures.
        on_photos: The same shapes, rendered on unpaired images.
        on_roads: Shade in perspective, on the road pixels of a manifest's images. It is ignored without road masks.
        on_worn_paint: The same with faint markings, mostly on a road that is wholly in shade and must not change.
        on_close_ups: Soft shadows on a manifest's documents and faces. It is ignored without them.
        scenes: Composited objects, with attached shadows.
        unchanged: A manifest's shadow-free images, or else unpaired images, as their own targets.
        taught: Images with a teacher's prediction as the target. It is ignored without a teacher.
        labelled: Unpaired images with pseudo-labels as targets. It is ignored without pseudo-labelling.
        photo_trust: Not a frequency: the loss weight where an unpaired image may already be in shadow. Full weight
            would train the model to keep real shadows. Without pseudo-labels, it applies outside the rendered shadow.
        road_markings: Not a frequency: the probability that a road's markings are arrows, crossings, wide lines or
            letters, instead of thin lines.
        groups: The relative frequency of a manifest's rows, by "KIND/GROUP". An unlisted group has 1.
    """

    real: NonNegativeNumber = 0.44
    real_plain: NonNegativeNumber = 0.0
    on_ground: NonNegativeNumber = 0.12
    on_photos: NonNegativeNumber = 0.12
    on_roads: NonNegativeNumber = 0.0
    on_worn_paint: NonNegativeNumber = 0.0
    on_close_ups: NonNegativeNumber = 0.0
    scenes: NonNegativeNumber = 0.22
    unchanged: NonNegativeNumber = 0.02
    taught: NonNegativeNumber = 0.5
    labelled: NonNegativeNumber = 0.08
    photo_trust: NonNegativeNumber = 0.25
    road_markings: UnitNumber = 0.0
    groups: dict[GroupName, NonNegativeNumber] | None = None


@dataclass(frozen=True, kw_only=True)
class LabelSettings:
    """How a manifest's unlabelled images are labelled.

    Attributes:
        rounds: The fractions of the run at which the model being trained labels them again. A teacher replaces these.
        scales: The sizes at which the model sees an image, relative to its working size. Each is also mirrored.
        threshold: The mean matte above which a pixel is the seed of a confident shadow.
        lit_weight: The loss weight away from the confident shadows.
        uncertain_weight: A further factor of the loss weight, where a shadow is possible but not confident.
    """

    rounds: tuple[UnitNumber, ...] = ()
    scales: Annotated[tuple[Annotated[float, Field(ge=0.25, le=4)], ...], Field(min_length=1)] = (1.0, 1.3)
    threshold: Annotated[float, Field(ge=0.5, lt=1)] = 0.85
    lit_weight: UnitNumber = 0.8
    uncertain_weight: UnitNumber = 0.3


@dataclass(frozen=True)
class Stage:
    """A part of a run with a fixed batch shape.

    Attributes:
        until: The fraction of the run's steps at which the stage ends.
        size: The samples' (width, height).
        batch_size: The number of samples per step, in total over all devices.
    """

    __pydantic_config__ = ConfigDict(extra="forbid")

    until: NonNegativeNumber
    size: tuple[NonNegativeInteger, NonNegativeInteger]
    batch_size: NonNegativeInteger


@dataclass(frozen=True, kw_only=True)
class LossWeights:
    """The weight of each loss term.

    Attributes:
        field: The gain-field loss, for `swift`.
        l1: The mean absolute error.
        charbonnier: The Charbonnier loss, a smooth L1.
        ssim: 1 - SSIM.
        perceptual: The L1 distance between the feature maps of `network`.
        prior: The cross-entropy of the model's shadow map against the mask.
        consistency: The difference between the gains of a sample and of a jittered copy, for `swift` and `large`.
        network: The timm model for the perceptual term.
        clamp: Whether a predicted image is clamped to 0..1 before the terms are computed.
        weighted: Whether `l1` and `charbonnier` use the samples' loss weights, as `field` always does.
    """

    field: NonNegativeNumber = 0.0
    l1: NonNegativeNumber = 0.0
    charbonnier: NonNegativeNumber = 0.0
    ssim: NonNegativeNumber = 0.0
    perceptual: NonNegativeNumber = 0.0
    prior: NonNegativeNumber = 0.0
    consistency: NonNegativeNumber = 0.0
    network: str = "vgg19"
    clamp: bool = False
    weighted: bool = False


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings of a training run. A stored recipe lacks newer settings, so their defaults must change nothing.

    Attributes:
        model: The architecture's settings.
        steps: The run's length, or None to derive it from `epochs`.
        epochs: The number of passes over the pairs, if `steps` is None.
        samples: "synthesised" samples according to `mix`; "resized" resizes whole pairs; "cropped" crops them at their
            native resolution.
        stages: The batch shapes, in order. Small crops train faster; whole frames then add the context that the model
            has at inference.
        aspect_ratio: Synthesised samples are drawn at this ratio of width to height and then resized, as frames are for
            a model with a square input. If None, they are drawn at the stage's size.
        reuse: The mean number of times that a sample is trained on. Above 1, the device stores 256 batches, at 8 bytes
            per pixel.
        mix: The frequency of each sample type.
        labels: How a manifest's unlabelled images are labelled.
        hint_probability: The fraction of samples that get a hint, for a model that takes one.
        copy_fraction: The fraction of a batch that is also added as jittered copies, for `loss.consistency`.
        loss: The weight of each loss term.
        optimiser: "muon" uses Muon for matrices and AdamW for the rest; "adam" uses AdamW throughout.
        learning_rate: The peak learning rate.
        encoder_rate: The learning rate of `swift`'s pretrained encoder, as a multiple of `learning_rate`.
        prior_rate: The learning rate of PF's projections and gates, as a multiple of `learning_rate`.
        adapter_rate: The learning rate of `large`'s backbone adapters, as a multiple of `learning_rate`. They then use
            AdamW. If None, they are trained as the other matrices are.
        weight_decay: The decoupled weight decay of matrices and convolution kernels.
        max_gradient_norm: A gradient with a larger norm is scaled down to this, or None for no limit.
        average_decay: The decay per step of the weights' moving average, which is the run's result; 0 for no average.
        freeze_batch_norm: Whether batch normalisation keeps the initial checkpoint's statistics.
        warmup_steps: The length of the linear warm-up.
        warmup_until: The fraction of the run that the warm-up takes, if that is longer than `warmup_steps`.
        schedule: The shape of the learning rate's decay.
        decay_from: The fraction of the run at which the decay starts.
        final_rate: The learning rate at the end of the decay.
        mixup_from: The fraction of the run from which samples are blended in pairs (MixUp), or None for never.
        drop_path: The peak probability of stochastic depth in HomoFormer's blocks.
        precision: "auto" selects mixed precision if the processor supports it in hardware.
        compile: Whether to use `torch.compile`, which needs a C++ compiler and takes minutes for each stage.
        save_every: The number of steps between checkpoints. Each is followed by a validation.
        seed: Determines the initial weights and every batch.
    """

    model: Settings = field(default_factory=lambda: SwiftSettings(caution=1.5))
    steps: NonNegativeInteger | None = 70_000
    epochs: NonNegativeInteger = 1
    samples: Literal["synthesised", "resized", "cropped"] = "synthesised"
    stages: Annotated[tuple[Stage, ...], Field(min_length=1)] = (Stage(0.7, (160, 160), 16), Stage(1.0, (256, 192), 8))
    aspect_ratio: Annotated[float, Field(ge=0.25, le=4)] | None = None
    reuse: NonNegativeInteger = 1
    mix: SampleWeights = field(default_factory=SampleWeights)
    labels: LabelSettings = field(default_factory=LabelSettings)
    hint_probability: UnitNumber = 0.25
    copy_fraction: UnitNumber = 0.15
    loss: LossWeights = LossWeights(field=1.0)
    optimiser: Literal["muon", "adam"] = "muon"
    learning_rate: NonNegativeNumber = 2e-3
    encoder_rate: NonNegativeNumber = 0.35
    prior_rate: NonNegativeNumber = 3.0
    adapter_rate: NonNegativeNumber | None = None
    weight_decay: NonNegativeNumber = 0.04
    max_gradient_norm: NonNegativeNumber | None = None
    average_decay: Annotated[float, Field(ge=0, lt=1)] = 0.0
    freeze_batch_norm: bool = False
    warmup_steps: NonNegativeInteger = 150
    warmup_until: NonNegativeNumber = 0.0
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    decay_from: NonNegativeNumber = 0.3
    final_rate: NonNegativeNumber = 0.0
    mixup_from: NonNegativeNumber | None = None
    drop_path: NonNegativeNumber = 0.0
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"
    compile: bool = False
    save_every: NonNegativeInteger = 500
    seed: NonNegativeInteger = 0

    def count_steps(self, pair_count: int) -> int:
        """Return the run's length on a dataset of `pair_count` pairs."""
        return self.steps or math.ceil(self.epochs * pair_count / self.stages[-1].batch_size)


def check_recipe(recipe: Recipe, process_count: int) -> None:
    """Check that a recipe's settings are consistent.

    Args:
        recipe: The recipe.
        process_count: The number of processes that each batch is divided among.

    Raises:
        ConfigError: For the first setting that is out of range, or that conflicts with another.
    """
    if 0 in (recipe.steps, recipe.epochs, recipe.reuse, recipe.save_every):
        raise ConfigError("steps, epochs, reuse and save_every must be 1 or more")
    if recipe.decay_from >= 1:
        raise ConfigError(f"decay_from must be under 1, got {recipe.decay_from:g}")
    if recipe.drop_path >= 1:
        raise ConfigError(f"drop_path must be under 1, got {recipe.drop_path:g}")
    if max(recipe.warmup_until, recipe.mixup_from or 0) > 1:
        raise ConfigError("warmup_until and mixup_from are fractions of the run, from 0 to 1")
    if recipe.stages[-1].until != 1:
        raise ConfigError(f"the last stage's until must be 1, got {recipe.stages[-1].until:g}")
    if any(earlier.until >= later.until for earlier, later in pairwise(recipe.stages)):
        raise ConfigError("each stage's until must be above the previous stage's")
    if any(earlier >= later for earlier, later in pairwise((*recipe.labels.rounds, 1))):
        raise ConfigError(f"labels.rounds must increase and stay under 1, got {list(recipe.labels.rounds)}")
    loss = recipe.loss
    if not any((loss.field, loss.l1, loss.charbonnier, loss.ssim, loss.perceptual, loss.prior)):
        raise ConfigError("loss: at least one term other than consistency must have a weight above 0")
    if (loss.field or loss.consistency) and not isinstance(recipe.model, SwiftSettings | LargeSettings):
        raise ConfigError(f"loss.{'field' if loss.field else 'consistency'} is only for swift and large")
    mix = recipe.mix
    if not any((mix.real, mix.real_plain, mix.on_ground, mix.on_photos, mix.scenes, mix.unchanged)):
        raise ConfigError(
            "mix: at least one of real, real_plain, on_ground, on_photos, scenes and unchanged must be above 0"
        )
    divisor = process_count * recipe.reuse
    if any(stage.batch_size % divisor or not stage.batch_size for stage in recipe.stages):
        reuse_clause = f" times reuse={recipe.reuse}" if recipe.reuse > 1 else ""
        raise ConfigError(f"the batch size must be a multiple of {divisor}, the number of devices{reuse_clause}")
