"""Compile with Numba's disk cache, without depending on that cache being intact or writable."""

import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.sigutils import normalize_signature

import unshade.runtime.ops.numba_extensions  # noqa: F401

OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": {"nnan", "nsz"}, "error_model": "numpy"}
"""No option changes the rounding of a finite value, so that NumPy gives the same results."""
logger = logging.getLogger(__name__)


def compile_with_cache(function: Callable[..., None], signature: str) -> Any:
    """Compile a function, or load it from the disk cache. A corrupt cache is rebuilt; an unusable one is bypassed.

    Args:
        function: The Python function.
        signature: The Numba types of the only arguments that the result accepts, separated by commas.

    Returns:
        The Numba dispatcher.
    """
    signature = f"void({signature})"
    dispatcher: Any = numba.njit(**OPTIONS)(function)
    try:
        dispatcher.enable_caching()
        _compile_verified(dispatcher, signature)
    except Exception as error:  # Errors from Numba, pickle and the OS have no narrower common base class.
        cache_directory = dispatcher.stats.cache_path or "any directory"
        logger.info("Compiling without the Numba cache in %s: %s", cache_directory, error)
        return numba.njit([signature], **OPTIONS)(function)
    dispatcher.disable_compile()
    return dispatcher


def _compile_verified(dispatcher: Any, signature: str) -> None:
    """Numba stores machine code with no checksum, and would execute a corrupt file, so a checksum is kept here."""
    directory = Path(dispatcher.stats.cache_path)
    pattern = f"*.{dispatcher.__name__}-*.nb[ic]"
    checksum_path = directory / f"{dispatcher.__name__}.sha256"

    def compute_checksum() -> bytes:
        return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(directory.glob(pattern)))).digest()

    is_intact = checksum_path.is_file() and checksum_path.read_bytes() == compute_checksum()
    if not is_intact:
        for path in directory.glob(pattern):
            path.unlink(missing_ok=True)
    dispatcher.compile(signature)
    if dispatcher.signatures != [normalize_signature(signature)[0]]:
        checksum_path.unlink(missing_ok=True)
        raise ValueError("concurrent processes wrote an inconsistent index")
    if dispatcher.stats.cache_misses:
        checksum_path.write_bytes(compute_checksum())
