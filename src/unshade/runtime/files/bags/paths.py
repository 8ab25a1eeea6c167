"""Recognise a bag, and check its output and options. It imports no bag library."""

from dataclasses import fields
from pathlib import Path

from unshade.core.atomic import check_output
from unshade.errors import ConfigError, MediaError, OutputError
from unshade.media.file_types import IMAGE_SUFFIXES, MUXERS, PIPE, check_input
from unshade.runtime.files.options import ConversionOptions

METADATA_NAME = "metadata.yaml"
METADATA_KEY = "rosbag2_bagfile_information"
STORAGE_SUFFIXES = {"mcap": ".mcap", "sqlite3": ".db3"}
"""The extension for each of rosbag2's storage identifiers."""
ROS1_SUFFIX = ".bag"
SUPPORTED_OPTIONS = ("strength", "mask", "region", "exclude", "topics", "overwrite", "report")
OPTION_NAMES = {"suffix": "format", "encoder_options": "encoder_option"}
"""The user's name for each field of `ConversionOptions` whose name differs."""


def is_bag(path: Path) -> bool:
    """Return True if `path` has a bag's extension, or is a directory with rosbag2's metadata.

    Args:
        path: any path, which need not exist.

    Raises:
        OSError: the metadata cannot be read.
    """
    if not path.is_dir():
        return path.suffix.lower() in (*STORAGE_SUFFIXES.values(), ROS1_SUFFIX)
    metadata_path = path / METADATA_NAME
    return metadata_path.is_file() and METADATA_KEY.encode() in metadata_path.read_bytes()


def plan_bag_output(sources: list[Path], destination: Path, options: ConversionOptions) -> Path:
    """Check a run that has a bag among its inputs.

    Args:
        sources: the inputs.
        destination: the output that the user named.
        options: the settings of the run.

    Returns:
        The file or rosbag2 directory to write.

    Raises:
        ConfigError: there are several inputs, or `destination` or an option does not suit a bag.
        MediaError: the input is missing, or is a ROS 1 bag.
        OutputError: the output exists, or is the input.
    """
    source = sources[0]
    if len(sources) > 1:
        raise ConfigError(f"{next(filter(is_bag, sources))}: is a bag, which must be the only input")
    for field in fields(options):
        value = getattr(options, field.name)
        if field.name not in SUPPORTED_OPTIONS and value != field.default:
            name = value if field.name == "view" else OPTION_NAMES.get(field.name, field.name)
            raise ConfigError(f"`{name}` does not apply to a bag, which is copied whole and keeps its encodings")
    if source.is_dir():
        _check_directory_output(source, destination, overwrite=options.overwrite)
        return destination
    check_input(source)
    suffix = source.suffix.lower()
    if suffix == ROS1_SUFFIX:
        raise MediaError(f"{source}: is a ROS 1 bag; convert it first with: rosbags-convert --src FILE --dst DIRECTORY")
    if destination.is_dir():
        destination /= source.name
    if destination.suffix.lower() != suffix:
        raise ConfigError(f"{destination}: a bag keeps its storage format, so the output must end in {suffix}")
    check_output(destination, overwrite=options.overwrite, protected=[source])
    return destination


def _check_directory_output(source: Path, destination: Path, *, overwrite: bool) -> None:
    has_file_suffix = destination.suffix.lower() in (*STORAGE_SUFFIXES.values(), *MUXERS, *IMAGE_SUFFIXES)
    if destination == PIPE or (not destination.is_dir() and (has_file_suffix or destination.exists())):
        raise OutputError(
            f"{destination}: the output of a rosbag2 directory must be a directory; for a file, name one in {source}"
        )
    if destination.exists() and destination.samefile(source):
        raise OutputError(f"{destination}: is the input directory; choose another")
    if destination.exists() and not overwrite and is_bag(destination):
        raise OutputError(f"{destination}: is already a bag; pass `overwrite` to replace it")
