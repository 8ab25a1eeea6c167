"""File extensions, directory listing and input checks."""

import logging
import os
import re
from collections.abc import Callable, Container, Iterable, Iterator
from pathlib import Path

from unshade.errors import MediaError

PILLOW_FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "WEBP": (".webp",),
    "BMP": (".bmp",),
    "TIFF": (".tif", ".tiff"),
    "AVIF": (".avif",),
    "HEIF": (".heic", ".heif", ".hif"),
}
"""Each format's extensions, by Pillow's name for it."""
IMAGE_FORMATS = PILLOW_FORMATS | {"EXR": (".exr",), "DPX": (".dpx",)}
IMAGE_SUFFIXES = frozenset(suffix for suffixes in IMAGE_FORMATS.values() for suffix in suffixes)
MUXERS = {
    ".mp4": "mp4",
    ".m4v": "mp4",
    ".mov": "mov",
    ".mkv": "matroska",
    ".webm": "webm",
    ".avi": "avi",
    ".ts": "mpegts",
    ".mxf": "mxf",
    ".nut": "nut",
    ".y4m": "yuv4mpegpipe",
}
"""FFmpeg's muxer name for each video extension that can be written."""
FORMAT_SUFFIXES = {suffix[1:]: suffix for suffix in MUXERS} | {"matroska": ".mkv", "mpegts": ".ts"}
"""The extension for each value of `format`."""
STREAMABLE_SUFFIXES = (".nut", ".mkv", ".webm", ".y4m", ".ts")
"""The containers that can be written without seeking. The first is the default for a pipe."""
PIPE = Path("-")
"""Standard input or standard output."""
VIDEO_SUFFIXES = frozenset(
    {
        *MUXERS,
        *(".mts", ".m2ts", ".m2t", ".tod", ".mpg", ".mpeg", ".vob", ".mod"),
        *(".flv", ".f4v", ".wmv", ".asf", ".ogv", ".3gp", ".3g2", ".divx", ".gif", ".apng"),
        *(".dv", ".ivf", ".h264", ".264", ".h265", ".265", ".hevc", ".m2v", ".mjpeg", ".mjpg"),
    }
)

logger = logging.getLogger(__name__)


def list_files(
    root: Path, suffixes: Container[str] | None, *, nested: bool, on_error: Callable[[str], None] = logger.warning
) -> list[Path]:
    """List a directory's files in order, skipping hidden files and directories.

    Args:
        root: the directory.
        suffixes: the lower-case extensions of the regular files to list. None lists every entry but directories,
            broken links included.
        nested: whether to descend into subdirectories. Links are followed, unless they would form a cycle.
        on_error: is called with a message for each directory that cannot be listed.

    Returns:
        The paths, each starting with `root`.
    """

    def walk_directory(directory: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
        try:
            resolved = directory.resolve()
            if any(ancestor.is_relative_to(resolved) for ancestor in ancestors):
                logger.warning("%s: skipping a link to a directory that contains it", directory)
                return
            paths = [path for path in directory.iterdir() if not path.name.startswith(".")]
        except OSError as error:
            on_error(f"{directory}: cannot be listed: {error.strerror}")
            return
        for path in paths:
            # Before Python 3.14, the methods of Path raise PermissionError where these return False.
            if os.path.isdir(path):  # noqa: PTH112
                if nested:
                    yield from walk_directory(path, (*ancestors, resolved))
            elif suffixes is None or (path.suffix.lower() in suffixes and os.path.isfile(path)):  # noqa: PTH113
                yield path

    return sorted(walk_directory(root, ())) if root.is_dir() else []


def sort_naturally(paths: Iterable[Path]) -> list[Path]:
    """Return `paths` sorted by name, with digit runs compared as numbers: 9 before 10."""
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name))


def check_input(path: Path) -> None:
    """Check that `path` is a readable regular file with at least one byte.

    Raises:
        MediaError: it is missing, unreadable, empty or not a regular file.
    """
    try:
        if path.exists() and not path.is_file():
            raise MediaError(f"{path}: is not a regular file")
        with path.open("rb") as file:
            if not file.read(1):
                raise MediaError(f"{path}: is empty")
    except OSError as error:
        raise MediaError(f"{path}: {(error.strerror or 'cannot be read').lower()}") from error
