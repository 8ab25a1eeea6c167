"""The files of a rosbag2 directory."""

from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from unshade.errors import MediaError
from unshade.runtime.files.bags.paths import METADATA_KEY, METADATA_NAME, STORAGE_SUFFIXES


@dataclass(frozen=True)
class BagMetadata:
    """What a conversion needs of metadata.yaml.

    Attributes:
        file_names: the storage files, in order.
        suffix: a value of `STORAGE_SUFFIXES`.
        is_compressed: whether each file is compressed whole, with Zstandard.
        topic_counts: the name, type, serialisation format and message count of each topic.
    """

    file_names: list[str]
    suffix: str
    is_compressed: bool
    topic_counts: list[tuple[str, str, str, int]]


def read_metadata(directory: Path) -> BagMetadata:
    """Read a bag's metadata.

    Args:
        directory: a rosbag2 directory.

    Returns:
        The metadata.

    Raises:
        MediaError: it is malformed, or names an unknown storage or compression format.
    """
    path = directory / METADATA_NAME
    try:
        metadata = YAML(typ="safe").load(path.read_bytes())[METADATA_KEY]
        storage = str(metadata["storage_identifier"])
        compression = metadata.get("compression_format") or "zstd"
        if storage not in STORAGE_SUFFIXES or compression != "zstd":
            name = compression if storage in STORAGE_SUFFIXES else storage
            raise MediaError(f"{path}: cannot read {name!r}; bags must be mcap or sqlite3, and may use zstd")
        topics = [(entry["topic_metadata"], entry["message_count"]) for entry in metadata["topics_with_message_count"]]
        return BagMetadata(
            # Before version 4, each path starts with the bag's directory, with either separator.
            [PureWindowsPath(name).name for name in metadata["relative_file_paths"]],
            STORAGE_SUFFIXES[storage],
            str(metadata.get("compression_mode")).lower() == "file",
            [(topic["name"], topic["type"], topic["serialization_format"], int(count)) for topic, count in topics],
        )
    except (YAMLError, LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split())}"
        raise MediaError(f"{path}: is malformed ({cause}); rebuild it with: ros2 bag reindex") from error
