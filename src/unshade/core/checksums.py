"""Checksums of files that may be too large to read at once."""

import hashlib
from pathlib import Path


def compute_sha256(*paths: Path) -> str:
    """Return the hexadecimal SHA-256 of the concatenated contents of `paths`."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(2**24):
                digest.update(block)
    return digest.hexdigest()
