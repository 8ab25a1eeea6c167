"""The checkpoint format: one safetensors file that names its architecture and settings. It holds no code."""

import json
import math
from dataclasses import asdict
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from unshade.core.atomic import atomic_output
from unshade.core.model_info import OFFICIAL_SUFFIXES, RUN_CHECKPOINT
from unshade.errors import ModelError
from unshade.models.base import Model
from unshade.models.homoformer_import import import_official_checkpoint
from unshade.models.priors import find_frozen_backbones, get_trained_state
from unshade.models.quantisation import dequantise_tensors, quantise_tensors
from unshade.models.registry import SETTINGS, build_model

FORMAT_VERSION = 2
"""Version 2 adds int8 tensors. A checkpoint without them is written as version 1."""


def save_checkpoint(model: Model, path: Path, *, quantise: bool = False) -> None:
    """Write a model's settings and trained weights. Frozen backbones are stored by name and fingerprint.

    Args:
        model: The model to save.
        path: The safetensors file to write.
        quantise: Whether to store large tensors in 8 bits.

    Raises:
        OutputError: If `path` cannot be written.
    """
    header = {
        "format_version": FORMAT_VERSION if quantise else 1,
        "architecture": model.architecture,
        "settings": asdict(model.settings),
        "frozen": {
            backbone.name: backbone.compute_fingerprint()
            for backbone in find_frozen_backbones(model).values()
            if backbone.is_published
        },
    }
    tensors = {name: tensor.cpu().contiguous() for name, tensor in get_trained_state(model).items()}
    with atomic_output(path) as partial_path:
        partial_path.write_bytes(
            save(quantise_tensors(tensors) if quantise else tensors, {"unshade": json.dumps(header)})
        )


def load_checkpoint(path: Path) -> Model:
    """Rebuild a saved model.

    Args:
        path: A checkpoint, a run directory or an official HomoFormer file.

    Returns:
        The model, in evaluation mode.

    Raises:
        ModelError: If the file is missing, corrupt or too new, or a frozen backbone has changed.
    """
    if path.is_dir():
        path = path / RUN_CHECKPOINT
    if not path.is_file():
        raise ModelError(f"{path}: no such checkpoint")
    if path.suffix.lower() in OFFICIAL_SUFFIXES:
        return import_official_checkpoint(path).eval()
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["unshade"])
            tensors = dequantise_tensors(file.get_tensors())
        if header["format_version"] > FORMAT_VERSION or header["architecture"] not in SETTINGS:
            raise ModelError(f"{path}: was written by a newer Unshade; upgrade to open it")
        model = build_model(SETTINGS[header["architecture"]](**header["settings"]))
        if tensors.keys() != get_trained_state(model).keys():
            raise KeyError("the tensors are not this architecture's")
        model.load_state_dict(tensors, strict=False)
        for backbone in find_frozen_backbones(model).values():
            if backbone.is_published and not math.isclose(
                backbone.compute_fingerprint(), header["frozen"][backbone.name], rel_tol=1e-6
            ):
                raise ModelError(f"{path}: was trained with other weights than {backbone.name} now has")
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise ModelError(f"{path}: is corrupt, or is not an Unshade checkpoint") from error
    return model.eval()
