"""The cache directory, for files that Unshade can rebuild or download again."""

import os
from pathlib import Path


def get_cache_directory(name: str) -> Path:
    """Return `$XDG_CACHE_HOME/unshade/NAME`, or by default `~/.cache/unshade/NAME`, without creating it.

    Args:
        name: The subdirectory's name.
    """
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "unshade" / name
