"""Backends, which run a model's network on arrays, and their selection by name."""

import logging
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unshade.core.model_info import is_checkpoint
from unshade.errors import ConfigError, ModelError, require_extra
from unshade.runtime.backends.base import Backend, has_gpu
from unshade.runtime.backends.import_check import check_onnxruntime_import
from unshade.runtime.bundled_models import BUNDLED_MODELS
from unshade.runtime.model_paths import resolve_model_path

__all__ = ["NAMES", "Backend", "open_backend"]

logger = logging.getLogger(__name__)


class BackendEntry(NamedTuple):
    """The location of a backend's class, which is imported on first use, and the extra that it needs."""

    module_name: str
    class_name: str
    extra: str


REGISTRY = {
    "tensorrt": BackendEntry("tensorrt", "TensorRTBackend", "tensorrt"),
    "onnxruntime-cuda": BackendEntry("onnxruntime_cuda", "OnnxRuntimeCudaBackend", "cuda"),
    "torch": BackendEntry("torch", "TorchBackend", "train"),
    "torch-eager": BackendEntry("torch", "EagerTorchBackend", "train"),
    "onnxruntime": BackendEntry("onnxruntime", "OnnxRuntimeBackend", ""),
}
GPU_BACKEND_NAMES = ("tensorrt", "onnxruntime-cuda", "torch")
"""The backends that "auto" tries if there is a GPU, fastest first."""
NAMES = ("auto", *REGISTRY)


def open_backend(name: str, model: str | Path, threads: int) -> Backend:
    """Load a model into a backend.

    Args:
        name: One of `NAMES`. Only "auto" falls back to another backend, and it logs the reason.
        model: A bundled model's name, an ONNX file, a checkpoint or a training run.
        threads: The number of CPU threads that the network may use.

    Returns:
        The loaded backend.

    Raises:
        ConfigError: If `name` is unknown.
        ModelError: If `model` is missing or damaged, or is in a format that the backend does not run.
        BackendError: If the backend has no usable GPU, driver or library.
        MissingDependencyError: If the backend's extra is not installed.
    """
    if name not in NAMES:
        raise ConfigError(f"{name}: no such backend; choose from {', '.join(NAMES)}")
    if name != "auto":
        return _create_backend(name, model, threads)
    if is_checkpoint(resolve_model_path(model, ".onnx")):
        return _create_backend("torch", model, threads)
    for candidate in GPU_BACKEND_NAMES if has_gpu() else ():
        if candidate == "torch" and model not in BUNDLED_MODELS:
            continue
        try:
            backend = _create_backend(candidate, model, threads)
            if backend.on_gpu:
                images = np.zeros((1, 3, *backend.info.get_input_size(16, 9)[::-1]), np.float32)
                backend.run(images, images[:, :1] if backend.info.takes_mask else None)
                return backend
        except Exception as error:  # A mismatch of driver and library can raise any type.
            logger.info("Skipping backend %r: %s", candidate, error)
    return _create_backend("onnxruntime", model, threads)


def _create_backend(name: str, model: str | Path, threads: int) -> Backend:
    module_name, class_name, extra = REGISTRY[name]
    needs_checkpoint = module_name == "torch"
    path = resolve_model_path(model, ".safetensors" if needs_checkpoint else ".onnx")
    if needs_checkpoint and not is_checkpoint(path):
        raise ModelError(f"{path}: the torch backend runs training runs and checkpoints, not exported files")
    if not needs_checkpoint and is_checkpoint(path):
        raise ModelError(f"{path}: is a checkpoint, which {name} cannot run; convert it with 'unshade export'")
    if module_name.startswith("onnxruntime"):
        check_onnxruntime_import()
    with require_extra(extra):
        backend: Backend = getattr(import_module(f"{__name__}.{module_name}"), class_name)(path, threads)
    return backend
