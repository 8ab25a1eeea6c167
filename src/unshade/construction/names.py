"""Case names, which are also file names and cells of `pairs.csv`."""

import hashlib
import re
from pathlib import Path
from urllib.parse import quote

UNSAFE_CHARACTERS = re.compile(r"[\\\x00-\x1f\x7f\udc80-\udcff]")
"""Backslashes, control characters, and the surrogates that represent bytes that are not UTF-8."""
MAX_NAME_BYTES = 251
"""A file name's 255 bytes, less ".png"."""


def escape_name(name: str) -> str:
    """Make a name valid in UTF-8 text and on any system that reads the table.

    Args:
        name: A case's or scene's name.

    Returns:
        `name`, with each unsafe character percent-encoded. Escaping it again changes nothing.
    """
    return UNSAFE_CHARACTERS.sub(lambda match: quote(match[0], errors="surrogateescape"), name)


def build_case_name(relative_path: Path, suffix: str = "") -> str:
    """Name the case of a source image.

    Args:
        relative_path: The image's path in the input directory.
        suffix: Distinguishes the crops of one image.

    Returns:
        The escaped name. If it is longer than `MAX_NAME_BYTES`, it is truncated and ends in a hash.
    """
    encoded = escape_name("__".join(relative_path.with_suffix("").parts) + suffix).encode()
    if len(encoded) > MAX_NAME_BYTES:
        encoded = encoded[: MAX_NAME_BYTES - 13] + b"-" + hashlib.sha256(encoded).hexdigest()[:12].encode()
    return encoded.decode(errors="ignore")
