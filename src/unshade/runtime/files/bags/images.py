"""Correct the image messages among a bag's records."""

import re
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, wait
from typing import Any, NamedTuple

import zstandard
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_typestore

from unshade.errors import ConfigError
from unshade.media.ros_compression import DecodedMessage, decode_message, encode_pixels
from unshade.media.ros_encodings import ENCODINGS, ImagePixels, UnreadableImageError
from unshade.runtime.files.bags.storage import COMPRESSED_IMAGE_TYPE, ImageTopic, Record
from unshade.runtime.frame_task import FrameTask
from unshade.runtime.scheduler import MAX_PENDING_JOBS
from unshade.runtime.stream import Stream

MEASUREMENT_TOPIC = re.compile(r"depth|disparity|confidence|thermal|mask|matte|label|segment|semantic", re.IGNORECASE)
"""A grey image on such a topic is taken for measurements or labels, unless the user selects the topic."""
SEGMENTATION_TOPIC = re.compile(r"label|segmentation|semantic", re.IGNORECASE)
"""The same for an image in colour. A depth camera's colour image often has "depth" in its name."""


class OpenMessage(NamedTuple):
    """A deserialised message, with a view of its pixels."""

    message: Any
    pixels: ImagePixels


PendingTask = Future[FrameTask[OpenMessage]]


class ImageCorrector:
    """Corrects each image topic as its own stream, which continues from one storage file to the next.

    Args:
        create_stream: returns a new stream.
        selected_topics: the names of the topics to correct; by default, those that hold camera images.
        on_image: called after each image message, corrected or not.

    Attributes:
        streams: the stream of each topic that had a readable image.
        skipped_counts: the number of messages left unchanged, by topic name.
        skip_reasons: why each topic's first such message was.
    """

    def __init__(
        self, create_stream: Callable[[], Stream], selected_topics: Collection[str], on_image: Callable[[], None]
    ) -> None:
        self._create_stream = create_stream
        self._selected_topics = selected_topics
        self._on_image = on_image
        self._typestore = get_typestore(Stores.ROS2_HUMBLE)  # The image types are the same in every release.
        self._message_counts: Counter[ImageTopic] = Counter()
        self.streams: dict[ImageTopic, Stream] = {}
        self.skipped_counts: Counter[str] = Counter()
        self.skip_reasons: dict[str, str] = {}

    def filter_records(self, records: Iterable[Record]) -> Iterator[Record]:
        """Implement `RecordFilter`, with several frames in flight.

        Args:
            records: the records of one storage file.

        Yields:
            Each record in order. One that cannot be read is unchanged.

        Raises:
            ConfigError: a mask or region does not suit a topic.
        """
        pending: deque[tuple[Record, PendingTask | None]] = deque()
        image_count = 0
        try:
            for record in records:
                pending.append((record, self._submit_record(record)))
                if record.topic:
                    image_count += 1
                max_image_count = max((stream.threads for stream in self.streams.values()), default=0)
                while pending and (
                    pending[0][1] is None or image_count > max_image_count or len(pending) > MAX_PENDING_JOBS
                ):
                    if pending[0][0].topic:
                        image_count -= 1
                    yield self._finish_record(*pending.popleft())
            while pending:
                yield self._finish_record(*pending.popleft())
        finally:
            wait([future for _, future in pending if future])

    def _submit_record(self, record: Record) -> PendingTask | None:
        topic = record.topic
        if topic is None or (self._selected_topics and topic.name not in self._selected_topics):
            return None
        frame_index = self._message_counts[topic]
        self._message_counts[topic] += 1
        try:
            opened = self._open_message(topic, record.data)
        except UnreadableImageError as error:
            self.skipped_counts[topic.name] += 1
            self.skip_reasons.setdefault(topic.name, str(error).partition("; send ")[0])
            return None
        if topic not in self.streams:
            self.streams[topic] = self._create_stream()
        try:
            return self.streams[topic].submit_task(FrameTask(opened.pixels.frame, opened, frame_index=frame_index))
        except ConfigError as error:
            raise ConfigError(f"{topic.name}: {error}") from error

    def _open_message(self, topic: ImageTopic, data: bytes | memoryview) -> OpenMessage:
        try:
            if _is_zstd(data):
                data = zstandard.ZstdDecompressor().decompressobj().decompress(data)
            message: Any = self._typestore.deserialize_cdr(data, topic.message_type)
        except (SerdeError, zstandard.ZstdError) as error:
            raise UnreadableImageError(f"a message is not a valid {topic.message_type}") from error
        if topic.message_type == COMPRESSED_IMAGE_TYPE:
            pixels = ImagePixels(decode_message(message))
        else:
            message.data = message.data.copy()
            pixels = ImagePixels(message)
        is_grey = ENCODINGS[pixels.message.encoding][0] == "gray"
        name_pattern = MEASUREMENT_TOPIC if is_grey else SEGMENTATION_TOPIC
        if not self._selected_topics and (match := name_pattern.search(topic.name)):
            raise UnreadableImageError(f"'{match[0]}' suggests that it is not a camera's image; `topic` selects it")
        return OpenMessage(message, pixels)

    def _finish_record(self, record: Record, future: PendingTask | None) -> Record:
        if future and record.topic:
            message, pixels = future.result().payload
            pixels.update_message()
            if isinstance(pixels.message, DecodedMessage):
                message.data = encode_pixels(pixels.message.pixels, pixels.message.jpeg_quality)
            data = self._typestore.serialize_cdr(message, record.topic.message_type)
            record.data = zstandard.compress(data) if _is_zstd(record.data) else data
        if record.topic:
            self._on_image()
        return record


def _is_zstd(data: bytes | memoryview) -> bool:
    """Detect rosbag2's compression of single messages. CDR starts with a zero byte, so it cannot match."""
    return data[:4] == zstandard.FRAME_HEADER
