"""The files of an image sequence: the images in a directory, or those that match a pattern such as `shot%04d.png`."""

import re
from pathlib import Path

from unshade.errors import MediaError
from unshade.media.file_types import IMAGE_SUFFIXES, list_files, sort_naturally

NUMBER_PLACEHOLDER = re.compile(r"%(0\d)?d")


def is_pattern(path: Path) -> bool:
    """Return True if `path` has an image extension and exactly one `%d` or `%0Nd` placeholder in its name."""
    return path.suffix.lower() in IMAGE_SUFFIXES and len(NUMBER_PLACEHOLDER.findall(path.name)) == 1


def format_pattern(pattern: Path, number: int) -> Path:
    """Return `pattern` with `number` substituted for the placeholder in its name."""
    return pattern.with_name(NUMBER_PLACEHOLDER.sub(lambda match: match[0] % number, pattern.name))


def list_pattern_files(pattern: Path) -> dict[int, Path]:
    """Return the existing files that match `pattern`, keyed by frame number in ascending order."""
    prefix, _, suffix = map(re.escape, NUMBER_PLACEHOLDER.sub("/", pattern.name).partition("/"))
    matches = (re.fullmatch(rf"{prefix}([0-9]+){suffix}", path.name) for path in pattern.parent.glob("*"))
    numbers = sorted(int(match[1]) for match in matches if match)
    paths = {number: format_pattern(pattern, number) for number in numbers}
    return {number: path for number, path in paths.items() if path.exists()}


def list_sequence_files(source: Path) -> list[Path]:
    """List the frames of an image sequence.

    Args:
        source: a directory or a pattern.

    Returns:
        The files, in numerical order.

    Raises:
        MediaError: there are no frames, the frames have different extensions, or a pattern's numbers have a gap.
    """
    if source.is_dir():
        files = sort_naturally(list_files(source, IMAGE_SUFFIXES, nested=False))
    else:
        files_by_number = list_pattern_files(source)
        for number in list(files_by_number)[:-1]:
            if number + 1 not in files_by_number:
                raise MediaError(f"{format_pattern(source, number + 1)}: is missing from the sequence")
        files = list(files_by_number.values())
    if not files:
        raise MediaError(f"{source}: no frames were found")
    if len({path.suffix.lower() for path in files}) > 1:
        raise MediaError(f"{source}: contains images with different extensions, so it is not one sequence")
    return files
