"""Expand a model's name into benchmark targets. PyTorch is imported only to build or export a model."""

import logging
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import mkdtemp

from unshade.benchmarks.speed import BenchmarkTarget
from unshade.core.model_info import RUN_CHECKPOINT, is_checkpoint
from unshade.errors import ConfigError, require_extra
from unshade.runtime.bundled_models import BUNDLED_MODELS
from unshade.runtime.model_paths import resolve_model_path

logger = logging.getLogger(__name__)

UNTRAINED_PRESETS = ("shadowformerpp", "shadowformerpp-mf", "homoformer", "pf", "pf-mf", "pf-mf-small")
"""The presets whose names select a model with random weights, which is as fast as a trained model."""


def list_targets(
    name: str,
    temporary_directory: Path,
    *,
    backends: Sequence[str],
    modes: Sequence[str],
    precisions: Sequence[str],
    threads: int | None,
) -> list[BenchmarkTarget]:
    """List the ways in which to run a model, exporting it to ONNX where a backend needs that.

    Args:
        name: A bundled model, an ONNX file, a training run, or a name in `UNTRAINED_PRESETS`.
        temporary_directory: Receives the checkpoints and ONNX files that the targets refer to.
        backends: Backend names; `auto` if empty.
        modes: Mode names; `scaled` if empty.
        precisions: The precisions at which to export; `fp32` if empty.
        threads: The thread count of every target.

    Returns:
        Every combination. If `backends` and `modes` are empty, a checkpoint also runs as in the papers: eager, tiled.

    Raises:
        ConfigError: If `precisions` is not empty and `name` is an ONNX file.
        ModelError: If the model does not exist.
    """
    is_preset = name in UNTRAINED_PRESETS and not Path(name).exists()
    source_model = str(_save_untrained_model(name, temporary_directory)) if is_preset else name
    has_checkpoint = is_checkpoint(resolve_model_path(source_model, ".onnx"))
    if precisions and not (has_checkpoint or name in BUNDLED_MODELS):
        raise ConfigError(f"`precision`: that of {name} was fixed when it was exported")
    label = Path(name).name or name
    create_target = partial(BenchmarkTarget, name=label, threads=threads)

    targets = []
    if has_checkpoint and not (backends or modes):
        targets.append(create_target(model=source_model, backend="torch-eager", mode="tiled"))
    backends = backends or ["auto"]
    needs_onnx = not all(backend.startswith("torch") for backend in backends)
    for precision in precisions or ["fp32"]:
        onnx_model = source_model
        if needs_onnx and (has_checkpoint or precision != "fp32"):
            logger.info("Exporting %s in %s", label, precision)
            checkpoint_path = resolve_model_path(source_model, ".safetensors")
            onnx_model = str(_export_checkpoint(checkpoint_path, precision, temporary_directory))
        for backend, mode in product(backends, modes or ["scaled"]):
            model = source_model if backend.startswith("torch") else onnx_model
            targets.append(create_target(model=model, backend=backend, mode=mode))
    return targets


def _save_untrained_model(preset: str, temporary_directory: Path) -> Path:
    with require_extra("train"):
        from unshade.models.base import randomise_zero_parameters
        from unshade.models.checkpoint import save_checkpoint
        from unshade.models.prior_fusion import FusionSettings
        from unshade.models.registry import build_model
        from unshade.training.presets import PRESETS

    settings = PRESETS[preset].model
    if isinstance(settings, FusionSettings) and settings.depth:
        settings = settings.with_random_priors()
    checkpoint_path = Path(mkdtemp(dir=temporary_directory)) / RUN_CHECKPOINT
    save_checkpoint(randomise_zero_parameters(build_model(settings)), checkpoint_path)
    return checkpoint_path


def _export_checkpoint(checkpoint_path: Path, precision: str, temporary_directory: Path) -> Path:
    with require_extra("train"):
        from unshade.export.onnx import export_onnx
        from unshade.models.checkpoint import load_checkpoint

    onnx_path = Path(mkdtemp(dir=temporary_directory)) / "model.onnx"
    export_onnx(load_checkpoint(checkpoint_path), onnx_path, precision=precision)
    return onnx_path
