"""Copy an MCAP file record by record.

The writer of `rosbags` would drop publish times, sequence numbers, attachments, metadata and non-ROS channels.
"""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mcap.reader import SeekingReader
from mcap.records import Attachment, Channel, Header, Message, Metadata, Schema
from mcap.stream_reader import StreamReader
from mcap.summary import Summary
from mcap.writer import MCAP0_MAGIC, CompressionType, Writer

from unshade.errors import MediaError
from unshade.runtime.files.bags.storage import ImageTopic, Record, RecordFilter, create_image_topic

COMPRESSION_TYPES = {"zstd": CompressionType.ZSTD, "lz4": CompressionType.LZ4}


class McapStorage:
    """A `Storage`. The copy is chunked and indexed, with the chunk compression of the source."""

    def count_images(self, source: Path) -> dict[ImageTopic, int]:
        summary = _read_summary(source)
        if not (summary and summary.statistics and summary.schemas and summary.channels):
            return Counter(record.topic for record in _read_records(source) if record.topic)
        counts: Counter[ImageTopic] = Counter()
        for channel in summary.channels.values():
            if topic := _get_image_topic(channel, summary.schemas):
                counts[topic] += summary.statistics.channel_message_counts.get(channel.id, 0)
        return counts

    def copy_file(self, source: Path, destination: Path, filter_records: RecordFilter) -> None:
        summary = _read_summary(source)
        # A recorder leaves a chunk uncompressed if compression would not make it smaller.
        compression = max((index.compression for index in summary.chunk_indexes), default="") if summary else ""
        schema_ids = {0: 0}
        channel_ids: dict[int, int] = {}
        with destination.open("wb") as file:
            writer = Writer(file, compression=COMPRESSION_TYPES.get(compression, CompressionType.NONE))
            for record in filter_records(_read_records(source)):
                match item := record.context:
                    case Message():
                        data = bytes(record.data) if record.topic else item.data
                        channel_id = channel_ids[item.channel_id]
                        writer.add_message(channel_id, item.log_time, data, item.publish_time, item.sequence)
                    case Header():
                        writer.start(item.profile)
                    case Schema() if item.id not in schema_ids:
                        schema_ids[item.id] = writer.register_schema(item.name, item.encoding, item.data)
                    case Channel() if item.id not in channel_ids:
                        channel_ids[item.id] = writer.register_channel(
                            item.topic, item.message_encoding, schema_ids[item.schema_id], item.metadata
                        )
                    case Attachment():
                        writer.add_attachment(item.create_time, item.log_time, item.name, item.media_type, item.data)
                    case Metadata():
                        writer.add_metadata(item.name, item.metadata)
            writer.finish()  # type: ignore[no-untyped-call]


def _get_image_topic(channel: Channel, schemas: dict[int, Schema]) -> ImageTopic | None:
    message_type = schemas[channel.schema_id].name if channel.schema_id else ""
    return create_image_topic(channel.topic, message_type, channel.message_encoding)


def _read_summary(source: Path) -> Summary | None:
    with source.open("rb") as file:
        if file.read(len(MCAP0_MAGIC)) != MCAP0_MAGIC:
            raise MediaError(f"{source}: is not an MCAP file")
        file.seek(-len(MCAP0_MAGIC), os.SEEK_END)
        if file.read() != MCAP0_MAGIC:
            raise MediaError(f"{source}: is truncated, or is still being recorded; repair it with: mcap recover")
        file.seek(0)
        with _convert_read_errors(source):
            return SeekingReader(file).get_summary()


def _read_records(source: Path) -> Iterator[Record]:
    schemas: dict[int, Schema] = {}
    topics: dict[int, ImageTopic | None] = {}
    with _convert_read_errors(source), source.open("rb") as file:
        for item in StreamReader(file, validate_crcs=True).records:
            if isinstance(item, Message):
                yield Record(item, topics[item.channel_id], item.data)
                continue
            if isinstance(item, Schema):
                schemas[item.id] = item
            elif isinstance(item, Channel):
                topics[item.id] = _get_image_topic(item, schemas)
            yield Record(item)


@contextmanager
def _convert_read_errors(source: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The parser and its decompressors share no narrower base class.
        cause = f"{type(error).__name__}: {error}".rstrip(": ")
        raise MediaError(f"{source}: is damaged ({cause}); repair it with: mcap recover") from error
