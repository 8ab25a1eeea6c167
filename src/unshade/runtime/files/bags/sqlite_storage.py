"""Copy a rosbag2 SQLite file, and update its image messages. Its schema version and every other row are unchanged."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from unshade.errors import MediaError
from unshade.runtime.files.bags.storage import ImageTopic, Record, RecordFilter, create_image_topic


class SqliteStorage:
    """A `Storage`."""

    def count_images(self, source: Path) -> dict[ImageTopic, int]:
        counts: Counter[ImageTopic] = Counter()
        with _open_source(source) as database:
            topics = _read_image_topics(database)
            for topic_id, count in database.execute("SELECT topic_id, COUNT(*) FROM messages GROUP BY topic_id"):
                if topic_id in topics:
                    counts[topics[topic_id]] += count
        return counts

    def copy_file(self, source: Path, destination: Path, filter_records: RecordFilter) -> None:
        with _open_source(source) as database:
            _read_image_topics(database)  # An error below is then the output's.
        try:
            with closing(sqlite3.connect(destination)) as copy:
                with closing(_connect_read_only(source)) as database:
                    database.backup(copy)
                copy.execute("PRAGMA journal_mode = OFF")  # A failed copy is deleted.
                for record in filter_records(_read_records(source)):
                    copy.execute("UPDATE messages SET data = ? WHERE id = ?", (record.data, record.context))
                copy.commit()
        except sqlite3.Error as error:
            raise OSError(str(error)) from error


def _connect_read_only(source: Path) -> sqlite3.Connection:
    """`immutable` creates no files beside the source, but would ignore the write-ahead log of a crashed recorder."""
    path = source.resolve()
    parameter = "mode=ro" if path.with_name(f"{path.name}-wal").exists() else "immutable=1"
    return sqlite3.connect(f"{path.as_uri()}?{parameter}", uri=True)


@contextmanager
def _open_source(source: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(_connect_read_only(source)) as database:
            yield database
    except sqlite3.Error as error:
        raise MediaError(f"{source}: is damaged, or is not a rosbag2 database: {error}") from error


def _read_image_topics(database: sqlite3.Connection) -> dict[int, ImageTopic]:
    rows = database.execute("SELECT id, name, type, serialization_format FROM topics")
    return {topic_id: topic for topic_id, *columns in rows if (topic := create_image_topic(*columns))}


def _read_records(source: Path) -> Iterator[Record]:
    with _open_source(source) as database:
        topics = _read_image_topics(database)
        placeholders = ",".join("?" * len(topics))
        query = f"SELECT id, topic_id, data FROM messages WHERE topic_id IN ({placeholders}) ORDER BY timestamp, id"
        for row_id, topic_id, data in database.execute(query, list(topics)):
            yield Record(row_id, topics[topic_id], data)
