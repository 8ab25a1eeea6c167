"""The models that ship with Unshade, and the paths of their files."""

import hashlib
import shutil
from dataclasses import dataclass
from pathlib import Path

from unshade.core.atomic import atomic_output
from unshade.core.backbone_cache import fetch_backbone

BUNDLED_DIRECTORY = Path(__file__).parent / "bundled"


@dataclass(frozen=True, kw_only=True)
class BundledModel:
    """What `unshade models` lists. docs/model-card.md and docs/speed.md have the methods.

    Attributes:
        purpose: What the model is for.
        uses_backbone: Whether it needs the downloaded DINOv2 backbone.
        srd_psnr: PSNR on SRD's test split at 256x256, in dB.
        uiuc_psnr: The same on the UIUC pairs.
        cpu_fps: The rate for 1080p I420 frames on two CPU cores.
    """

    purpose: str
    uses_backbone: bool
    srd_psnr: float
    uiuc_psnr: float
    cpu_fps: float


BUNDLED_MODELS = {
    "swift": BundledModel(purpose="Real time on a CPU", uses_backbone=False, srd_psnr=29.7, uiuc_psnr=26.8, cpu_fps=77),
    "large": BundledModel(purpose="Photos and GPUs", uses_backbone=True, srd_psnr=30.6, uiuc_psnr=26.9, cpu_fps=1),
}


def get_cached_name(path: Path) -> str:
    """Return the name of a bundled file's copy in the cache, which differs between releases that change the file."""
    return f"{path.stem}-{hashlib.sha256(path.read_bytes()).hexdigest()[:12]}{path.suffix}"


def is_bundled_file(path: Path) -> bool:
    """Return True if `path` is a bundled model's graph, in the package or in the cache."""
    bundled_path = BUNDLED_DIRECTORY / f"{path.stem.rpartition('-')[0]}.onnx"
    return path.parent == BUNDLED_DIRECTORY or (bundled_path.is_file() and path.name == get_cached_name(bundled_path))


def prepare_bundled_file(name: str, suffix: str) -> Path:
    """Return the path of a bundled model's file, ready to open.

    A graph's external data must lie in its own directory, so a graph that refers to the backbone is copied into
    the cache with its checkpoint.

    Args:
        name: A key of `BUNDLED_MODELS`.
        suffix: ".onnx" for the graph, or ".safetensors" for the checkpoint.

    Returns:
        A path in the package or in the cache.

    Raises:
        ModelError: If the backbone cannot be downloaded.
        OutputError: If the cache cannot be written.
    """
    path = BUNDLED_DIRECTORY / f"{name}{suffix}"
    if suffix != ".onnx" or not BUNDLED_MODELS[name].uses_backbone:
        return path
    directory = fetch_backbone().parent
    _copy_to_cache(path.with_suffix(".safetensors"), directory)
    return _copy_to_cache(path, directory)


def _copy_to_cache(path: Path, directory: Path) -> Path:
    copy = directory / get_cached_name(path)
    if not copy.is_file() or copy.stat().st_size != path.stat().st_size:
        with atomic_output(copy) as partial:
            shutil.copyfile(path, partial)
    return copy
