"""The interface of a bag's storage file."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

IMAGE_TYPE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE_TYPE = "sensor_msgs/msg/CompressedImage"


class ImageTopic(NamedTuple):
    """A topic whose type is `IMAGE_TYPE` or `COMPRESSED_IMAGE_TYPE`, serialised as CDR."""

    name: str
    message_type: str


@dataclass
class Record:
    """An item of a storage file.

    Attributes:
        context: whatever the storage needs to write it.
        topic: its topic if it is an image message, and otherwise None.
        data: the serialised image message, which may be replaced.
    """

    context: Any
    topic: ImageTopic | None = None
    data: bytes | memoryview = b""


RecordFilter = Callable[[Iterable[Record]], Iterator[Record]]
"""Yields every record in order, and may replace the `data` of each."""


class Storage(Protocol):
    """A storage format. Each method raises `MediaError` if `source` is damaged."""

    def count_images(self, source: Path) -> dict[ImageTopic, int]:
        """Return the number of messages on each image topic of the file `source`."""

    def copy_file(self, source: Path, destination: Path, filter_records: RecordFilter) -> None:
        """Copy `source` to `destination`, with its images passed through `filter_records`."""


def create_image_topic(name: str, message_type: str, serialisation: str) -> ImageTopic | None:
    """Describe a topic.

    Args:
        name: the topic's name.
        message_type: the name of its type.
        serialisation: the format of its messages.

    Returns:
        The topic, or None if it does not hold ROS 2 images.
    """
    is_image = serialisation == "cdr" and message_type in (IMAGE_TYPE, COMPRESSED_IMAGE_TYPE)
    return ImageTopic(name, message_type) if is_image else None
