"""Download the frozen backbone that `large` and `pf-mf-small` share, with no torch or Hugging Face library."""

import logging
import os
import sys
from pathlib import Path

from unshade.core.atomic import atomic_output
from unshade.core.cache import get_cache_directory
from unshade.core.checksums import compute_sha256
from unshade.errors import ModelError

BACKBONE = "facebook/dinov2-base"
BACKBONE_REVISION = "f9e44c814b77203eaa57a6bdbbd535f21ede1415"
BACKBONE_SHA256 = "d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841"
BACKBONE_BYTES = 346_345_912
BACKBONE_FILE_NAME = "dinov2-base.safetensors"
DOWNLOAD_TIMEOUT_SECONDS = 300
logger = logging.getLogger(__name__)


def get_backbone_path() -> Path:
    """Return the backbone's path in the cache. The file may not exist yet."""
    return get_cache_directory("models") / BACKBONE_FILE_NAME


def is_backbone_cached() -> bool:
    """Return True if the cache holds a backbone file of the expected size."""
    path = get_backbone_path()
    return path.is_file() and path.stat().st_size == BACKBONE_BYTES


def fetch_backbone(*, verify: bool = False) -> Path:
    """Download the backbone unless it is cached. `HF_ENDPOINT` may name a mirror of huggingface.co.

    Args:
        verify: Whether to compute the SHA-256 of a cached file too, and replace the file if that is wrong.

    Returns:
        The path of the safetensors file.

    Raises:
        ModelError: If the download fails or has the wrong SHA-256.
    """
    path = get_backbone_path()
    if is_backbone_cached() and not (verify and compute_sha256(path) != BACKBONE_SHA256):
        return path
    endpoint = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    logger.info("Downloading %s (%d MB) to %s", BACKBONE, BACKBONE_BYTES // 10**6, path)
    with atomic_output(path) as partial:
        _download_file(f"{endpoint}/{BACKBONE}/resolve/{BACKBONE_REVISION}/model.safetensors", partial)
        if compute_sha256(partial) != BACKBONE_SHA256:
            raise ModelError(f"{BACKBONE}: the download is truncated or has the wrong SHA-256; try again")
    return path


def _download_file(url: str, path: Path) -> None:
    from http.client import HTTPException
    from shutil import copyfileobj
    from urllib.request import urlopen

    from rich.console import Console
    from rich.progress import wrap_file

    console = Console(stderr=True)
    try:
        with (
            urlopen(url, timeout=DOWNLOAD_TIMEOUT_SECONDS) as response,
            wrap_file(
                response, BACKBONE_BYTES, description=BACKBONE, console=console, disable=not sys.stderr.isatty()
            ) as source,
            path.open("wb") as destination,
        ):
            copyfileobj(source, destination)
    except (OSError, HTTPException) as error:
        raise ModelError(
            f"{BACKBONE}: cannot be downloaded ({error}); on an offline machine, copy {BACKBONE_FILE_NAME} into "
            f"{path.parent} from the cache of one that has it"
        ) from error
