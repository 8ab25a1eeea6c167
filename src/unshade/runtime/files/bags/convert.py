"""Copy a bag with its image topics corrected."""

import logging
import shutil
from collections import Counter
from collections.abc import Callable, Mapping
from itertools import count
from pathlib import Path

from unshade.core.atomic import atomic_output, check_output, lock_output
from unshade.errors import ConfigError, MediaError, require_extra
from unshade.media.file_types import check_input
from unshade.runtime.files.bags.paths import METADATA_NAME, is_bag
from unshade.runtime.files.bags.storage import ImageTopic, RecordFilter, Storage, create_image_topic
from unshade.runtime.files.jobs import Job
from unshade.runtime.files.options import ConversionOptions
from unshade.runtime.files.report import FrameCallback, FrameStatistics
from unshade.runtime.stream import Stream

with require_extra("bags"):
    import zstandard

    from unshade.runtime.files.bags.directory import BagMetadata, read_metadata
    from unshade.runtime.files.bags.images import ImageCorrector
    from unshade.runtime.files.bags.mcap_storage import McapStorage
    from unshade.runtime.files.bags.sqlite_storage import SqliteStorage

STORAGES: dict[str, Storage] = {".mcap": McapStorage(), ".db3": SqliteStorage()}

logger = logging.getLogger(__name__)


def convert_bag(
    create_stream: Callable[[], Stream], job: Job, options: ConversionOptions, on_progress: FrameCallback
) -> FrameStatistics:
    """Convert one bag. The output appears only when it is complete.

    Args:
        create_stream: returns a new stream, and is called once for each topic.
        job: a storage file or a rosbag2 directory, and the result of `plan_bag_output`.
        options: the settings of the run, of which `topics` and `overwrite` are used.
        on_progress: called after each image message.

    Returns:
        The number of corrected images, and the time that each took.

    Raises:
        ConfigError: `options.topics` names a topic that has no images, or a mask or region does not suit a topic.
        MediaError: the bag is damaged, or has no image to correct.
        OutputError: the output exists or cannot be written.
    """
    source = job.source
    destination = job.destination
    metadata = read_metadata(source) if source.is_dir() else None
    image_counts = _count_images(source, metadata)
    selected_topics = _select_topics(source, options.topics, image_counts)
    image_total = sum(image_counts.values())
    image_numbers = count(1)
    corrector = ImageCorrector(create_stream, selected_topics, lambda: on_progress(next(image_numbers), image_total))
    obsolete_paths = _check_members(source, destination, metadata, overwrite=options.overwrite) if metadata else []
    # For a directory, `atomic_output` moves the files of `partial_path` to beside the metadata.
    output_path = destination / METADATA_NAME if metadata else destination
    with (
        lock_output(output_path),
        atomic_output(output_path, overwrite=options.overwrite, is_locked=True) as partial_path,
    ):
        if metadata:
            _copy_directory(source, partial_path, metadata, corrector.filter_records)
        else:
            STORAGES[source.suffix.lower()].copy_file(source, partial_path, corrector.filter_records)
        if not corrector.streams:
            reasons = "".join(f"; {name}: {reason}" for name, reason in corrector.skip_reasons.items())
            raise MediaError(f"{source}: has no image that can be corrected{reasons}")
    for path in obsolete_paths:
        path.unlink(missing_ok=True)

    statistics = FrameStatistics()
    for topic, stream in corrector.streams.items():
        logger.info("%s: corrected %d of %d images", topic.name, stream.latencies.count, image_counts.get(topic, 0))
        statistics.add_stream(stream)
    for name, skipped_count in corrector.skipped_counts.items():
        logger.warning("%s: copied %d unchanged: %s", name, skipped_count, corrector.skip_reasons[name])
    statistics.written_count = statistics.count
    return statistics


def _count_images(source: Path, metadata: BagMetadata | None) -> Mapping[ImageTopic, int]:
    if metadata is None:
        return STORAGES[source.suffix.lower()].count_images(source)
    counts: Counter[ImageTopic] = Counter()
    for name, message_type, serialisation, message_count in metadata.topic_counts:
        if topic := create_image_topic(name, message_type, serialisation):
            counts[topic] += message_count
    return counts


def _select_topics(source: Path, names: tuple[str, ...], image_counts: Mapping[ImageTopic, int]) -> set[str]:
    """Return the bag's own spelling of each of `names`, whose leading slash is optional."""
    available = {topic.name.removeprefix("/"): topic.name for topic, total in image_counts.items() if total}
    if not available:
        raise MediaError(f"{source}: has no ROS 2 messages of type sensor_msgs/msg/Image or CompressedImage")
    for name in names:
        if name.removeprefix("/") not in available:
            raise ConfigError(f"`topic={name}`: {source} has images only on {', '.join(available.values())}")
    return {available[name.removeprefix("/")] for name in names}


def _check_members(source: Path, destination: Path, metadata: BagMetadata, *, overwrite: bool) -> list[Path]:
    """Check each input and output file, and return the files of a replaced bag that the new one does not have."""
    source_paths = [source / name for name in (*metadata.file_names, METADATA_NAME)]
    for path in source_paths:
        check_input(path)
        check_output(destination / path.name, overwrite=overwrite, protected=source_paths)
    if not (destination.is_dir() and is_bag(destination)):
        return []
    old_paths = {
        destination / name for name in read_metadata(destination).file_names if name not in metadata.file_names
    }
    return [path for path in old_paths if path.is_file() and not any(map(path.samefile, source_paths))]


def _copy_directory(source: Path, destination: Path, metadata: BagMetadata, filter_records: RecordFilter) -> None:
    """Every message and file name is kept, so the metadata stays valid as it is."""
    destination.unlink(missing_ok=True)
    destination.mkdir()
    shutil.copyfile(source / METADATA_NAME, destination / METADATA_NAME)
    storage = STORAGES[metadata.suffix]
    for name in metadata.file_names:
        if metadata.is_compressed:
            _copy_compressed_file(storage, source / name, destination / name, filter_records)
        else:
            storage.copy_file(source / name, destination / name, filter_records)


def _copy_compressed_file(storage: Storage, source: Path, destination: Path, filter_records: RecordFilter) -> None:
    decompressed_path = destination.with_suffix("")
    corrected_path = destination.with_suffix(".corrected")
    try:
        with source.open("rb") as input_file, decompressed_path.open("wb") as output_file:
            zstandard.ZstdDecompressor().copy_stream(input_file, output_file)
        storage.count_images(decompressed_path)  # A truncated file decompresses with no error.
    except (zstandard.ZstdError, MediaError) as error:
        raise MediaError(f"{source}: is damaged or truncated") from error
    storage.copy_file(decompressed_path, corrected_path, filter_records)
    decompressed_path.unlink()
    with corrected_path.open("rb") as input_file, destination.open("wb") as output_file:
        zstandard.ZstdCompressor().copy_stream(input_file, output_file)
    corrected_path.unlink()
