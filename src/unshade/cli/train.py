"""`unshade train`."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from unshade.cli.options import AdjustColoursOption, read_datasets
from unshade.errors import ConfigError, DatasetError, require_extra

if TYPE_CHECKING:
    from unshade.data.datasets import Pair
    from unshade.data.manifest import ManifestImage
    from unshade.training.recipe import Recipe

PRESET_HELP = "swift, swift-gpu, large, shadowformerpp, shadowformerpp-mf, homoformer, pf, pf-mf or pf-mf-small."
"""The keys of `PRESETS`, which `--help` cannot import since it needs torch."""
DEFAULT_PERCEPTUAL_WEIGHT = 0.2

logger = logging.getLogger(__name__)


def train(
    preset: Annotated[str, typer.Argument(help=PRESET_HELP)],
    *,
    dataset_paths: Annotated[
        list[Path], typer.Option("--data", help="A dataset of pairs, or a manifest file. Repeat it to combine several.")
    ],
    run_directory: Annotated[Path, typer.Option("--out", help="The run's directory.")],
    unpaired_directories: Annotated[
        list[Path] | None, typer.Option("--photos", help="A directory of images without targets.")
    ] = None,
    shadow_directories: Annotated[
        list[Path] | None,
        typer.Option("--shadow-photos", help="A directory of images of shadows. It implies --label-photos."),
    ] = None,
    validation_directory: Annotated[
        Path | None, typer.Option("--val", help="A dataset to score at each checkpoint.")
    ] = None,
    adjust_colours: AdjustColoursOption = False,
    init: Annotated[str | None, typer.Option(help="Start from a run, a checkpoint or a bundled model.")] = None,
    teacher: Annotated[
        str | None,
        typer.Option(help="Distil this model on a manifest's unlabelled images, or else on the pairs and --photos."),
    ] = None,
    pseudo_label: Annotated[
        bool, typer.Option("--label-photos", help="Pseudo-label the foregrounds and shadows in --photos.")
    ] = False,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Settings to override, as YAML or JSON.")] = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Override a setting.")
    ] = None,
    max_steps: Annotated[int | None, typer.Option(min=1, help="The run's length. The schedule scales to it.")] = None,
    batch_size: Annotated[int | None, typer.Option(min=1, help="The total over all devices.")] = None,
    perceptual: Annotated[
        str | None, typer.Option(metavar="NET|none", help="The timm network of the perceptual loss.")
    ] = None,
    random_priors: Annotated[
        bool, typer.Option("--random-priors", help="Give PF's priors random weights, so that nothing is downloaded.")
    ] = False,
    devices: Annotated[int, typer.Option(min=1, help="The number of GPUs, or CPU processes, on each machine.")] = 1,
    nodes: Annotated[int, typer.Option(min=1, help="The number of machines.")] = 1,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in --out, with its settings.")] = False,
) -> None:
    """Train a model."""
    from unshade.runtime.model_paths import resolve_model_path

    pairs, manifest_images = _read_training_data(dataset_paths, adjust_colours=adjust_colours)
    validation_pairs = []
    if validation_directory:
        validation_pairs = read_datasets([validation_directory], "val", adjust_colours=adjust_colours)
        validation_pairs = _exclude_training_pairs(validation_pairs, pairs, validation_directory)
    unpaired_paths = _list_images(unpaired_directories or ())
    shadow_paths = _list_images(shadow_directories or ())
    initial_checkpoint = resolve_model_path(init, ".safetensors") if init else None
    teacher_path = resolve_model_path(teacher, ".safetensors") if teacher else None
    with require_extra("train"):
        from unshade.training.recipe_io import apply_overrides, apply_recipe_file, parse_override
        from unshade.training.trainer import train_model
        from unshade.training.training_data import TrainingData

    base_recipe = _load_base_recipe(preset, run_directory, resume=resume, from_scratch=not init)
    recipe = apply_recipe_file(base_recipe, config) if config else base_recipe
    for assignment in assignments or ():
        recipe = apply_overrides(recipe, parse_override(assignment))
    recipe = _apply_flags(
        recipe, max_steps=max_steps, batch_size=batch_size, perceptual=perceptual, random_priors=random_priors
    )
    if resume and recipe.model != base_recipe.model:
        raise ConfigError(f"{run_directory}: a run cannot be resumed with other model settings")
    data = TrainingData(
        pairs,
        unpaired_paths=unpaired_paths,
        shadow_paths=shadow_paths,
        manifest_images=manifest_images,
        validation_pairs=validation_pairs,
        teacher_path=teacher_path,
    )
    with require_extra("train"):
        if pseudo_label or shadow_paths:
            if teacher or not (unpaired_paths or shadow_paths):
                raise ConfigError("--label-photos needs --photos or --shadow-photos, and cannot be used with --teacher")
            from unshade.training.pseudo_labels.self_training import add_pseudo_labels

            data = replace(data, labeller=lambda store, _: add_pseudo_labels(store, run_directory))
        elif teacher_path and not any(row.kind == "unlabelled" for row in manifest_images):
            from unshade.training.pseudo_labels.distillation import add_teacher_labels

            data = replace(data, labeller=partial(add_teacher_labels, teacher_path))
        train_model(
            recipe,
            run_directory,
            data,
            initial_checkpoint=initial_checkpoint,
            resume=resume,
            device_count=devices,
            node_count=nodes,
        )


def _read_training_data(paths: Iterable[Path], *, adjust_colours: bool) -> "tuple[list[Pair], list[ManifestImage]]":
    from unshade.data.manifest import read_manifest

    pairs = []
    manifest_images = []
    for path in paths:
        if path.is_file():
            manifest_pairs, images = read_manifest(path)
            pairs += [replace(pair, adjust_colours=adjust_colours) for pair in manifest_pairs]
            manifest_images += images
        elif path.suffix.lower() == ".csv" and not path.exists():
            raise DatasetError(f"{path}: no such file")
        else:
            pairs += read_datasets([path], "train", adjust_colours=adjust_colours)
    if not pairs:
        raise DatasetError("--data: has no pairs; add rows of kind pair, or another --data")
    return pairs, manifest_images


def _exclude_training_pairs(
    validation_pairs: "list[Pair]", training_pairs: "list[Pair]", directory: Path
) -> "list[Pair]":
    training_inputs = {pair.input.resolve() for pair in training_pairs}
    unseen_pairs = [pair for pair in validation_pairs if pair.input.resolve() not in training_inputs]
    if not unseen_pairs:
        raise DatasetError(f"--val {directory}: every pair is also in --data; split the dataset, or use another")
    if skipped_count := len(validation_pairs) - len(unseen_pairs):
        logger.warning("--val %s: skipping %d pairs that are also in --data", directory, skipped_count)
    return unseen_pairs


def _list_images(directories: Iterable[Path]) -> list[Path]:
    from unshade.media.file_types import IMAGE_SUFFIXES, list_files

    paths = []
    for directory in directories:
        directory_paths = list_files(directory, IMAGE_SUFFIXES, nested=True)
        if not directory_paths:
            raise DatasetError(f"{directory}: is not a directory that contains images")
        paths += directory_paths
    return paths


def _load_base_recipe(preset: str, run_directory: Path, *, resume: bool, from_scratch: bool) -> "Recipe":
    """Return the saved recipe of a resumed run, or else the preset."""
    from unshade.training.presets import FROM_SCRATCH_PRESETS, PRESETS
    from unshade.training.recipe_io import RECIPE_FILENAME, apply_recipe_file

    if preset not in PRESETS:
        raise ConfigError(f"{preset}: no such preset; choose from {', '.join(PRESETS)}")
    recipe_path = run_directory / RECIPE_FILENAME
    if resume and recipe_path.is_file():
        return apply_recipe_file(PRESETS[preset], recipe_path)
    return (FROM_SCRATCH_PRESETS if from_scratch else PRESETS)[preset]


def _apply_flags(
    recipe: "Recipe", *, max_steps: int | None, batch_size: int | None, perceptual: str | None, random_priors: bool
) -> "Recipe":
    from unshade.models.prior_fusion import FusionSettings

    loss = recipe.loss
    if perceptual and perceptual.lower() == "none":
        loss = replace(loss, perceptual=0.0)
    elif perceptual:
        weight = loss.perceptual or DEFAULT_PERCEPTUAL_WEIGHT
        loss = replace(loss, network=perceptual.removeprefix("timm/"), perceptual=weight)
    model = recipe.model
    if random_priors:
        if not isinstance(model, FusionSettings):
            raise ConfigError("--random-priors: this preset has no priors")
        model = model.with_random_priors()
    stages = tuple(replace(stage, batch_size=batch_size or stage.batch_size) for stage in recipe.stages)
    return replace(recipe, model=model, loss=loss, stages=stages, steps=max_steps or recipe.steps)
