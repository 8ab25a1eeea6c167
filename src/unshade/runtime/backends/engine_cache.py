"""The disk cache of TensorRT engines and timing caches. Each file is one line of JSON, followed by the content."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from unshade.core.atomic import atomic_output
from unshade.core.cache import get_cache_directory


def get_entry_path(key: Mapping[str, object], suffix: str) -> Path:
    """Return the path of an entry, which need not exist.

    Args:
        key: JSON-serialisable values that identify the entry.
        suffix: ".engine" or ".timings".
    """
    digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()
    return get_cache_directory("engines") / (digest[:24] + suffix)


def write_entry(path: Path, metadata: Mapping[str, object], content: bytes) -> None:
    """Write an entry atomically, with a checksum.

    Args:
        path: The result of `get_entry_path`.
        metadata: JSON-serialisable values for the header.
        content: The serialised engine or timing cache.

    Raises:
        OutputError: If the cache cannot be written.
    """
    header = json.dumps({**metadata, "sha256": hashlib.sha256(content).hexdigest()})
    with atomic_output(path) as partial_path, partial_path.open("wb") as file:
        file.writelines([header.encode(), b"\n", content])


def read_entry(path: Path) -> bytes | None:
    """Return an entry's content, or None if the file is missing or fails its checksum.

    Args:
        path: The result of `get_entry_path`.
    """
    if not path.is_file():
        return None
    content = path.read_bytes().partition(b"\n")[2]
    return content if read_header(path).get("sha256") == hashlib.sha256(content).hexdigest() else None


def read_header(path: Path) -> dict[str, object]:
    """Return an entry's metadata and checksum, or an empty dict if its header is corrupt.

    Args:
        path: An existing entry.
    """
    try:
        with path.open("rb") as file:
            return dict(json.loads(file.readline(2**16)))
    except (TypeError, ValueError):
        return {}


def list_entries(suffix: str) -> list[Path]:
    """Return the sorted paths of the entries of one type.

    Args:
        suffix: ".engine" or ".timings".
    """
    return sorted(get_cache_directory("engines").glob(f"[!.]*{suffix}"))
