"""Resolve a model's name to a file."""

from pathlib import Path

from unshade.errors import ModelError
from unshade.runtime.bundled_models import BUNDLED_MODELS, prepare_bundled_file


def resolve_model_path(model: str | Path, suffix: str) -> Path:
    """Resolve a `model` argument to an existing path.

    Args:
        model: A key of `BUNDLED_MODELS`, or a path.
        suffix: For a bundled model, ".onnx" for the graph or ".safetensors" for the checkpoint.

    Returns:
        The bundled model's file, or `model` as a path.

    Raises:
        ModelError: If the path does not exist.
    """
    path = prepare_bundled_file(str(model), suffix) if model in BUNDLED_MODELS else Path(model)
    if not path.exists():
        raise ModelError(f"{model}: no such model; name a file, or one of: {', '.join(BUNDLED_MODELS)}")
    return path
