"""Record to numbered files, within a disk budget."""

import re
from collections import deque
from contextlib import ExitStack, suppress
from pathlib import Path

from unshade.core.atomic import lock_output
from unshade.errors import OutputError
from unshade.runtime.live.gst import Gst
from unshade.runtime.live.options import SinkOptions
from unshade.runtime.live.sinks.base import Sink
from unshade.runtime.live.sinks.file import FileSink
from unshade.runtime.live.sinks.restarting import RestartingSink

INDEX_FIELD = re.compile(r"%(?:0(\d))?d")
MIN_SEGMENTS_IN_BUDGET = 10
"""A segment also ends when its size reaches the budget divided by this."""
RESERVED_SEGMENTS = 2
"""The space kept free for the open segment, which exceeds its limit by the data that the muxer has buffered."""


class SegmentSink(RestartingSink):
    """Starts a new file at intervals and after a failure. It never replaces a file.

    Args:
        pattern: A path whose name has an `INDEX_FIELD`. Numbering continues after the highest existing index.
        options: The segment duration and the disk budget. Only files that `pattern` generates are ever deleted.

    Raises:
        ConfigError: If the suffix of `pattern` is not a recording's.
        OutputError: If another run is recording to `pattern`, or its directory cannot be written.
        MissingDependencyError: If no H.264 encoder works, or the muxer is not installed.
    """

    is_recording = True

    def __init__(self, pattern: Path, options: SinkOptions) -> None:
        super().__init__(str(pattern))
        self.encoder = FileSink(pattern, overwrite=False).encoder
        self._directory = pattern.parent
        self._prefix, digit_count, self._suffix = INDEX_FIELD.split(pattern.name, maxsplit=1)
        self._digit_count = int(digit_count or 1)
        self._max_nanoseconds = options.segment_seconds * Gst.SECOND - Gst.MSECOND
        self._disk_budget = options.disk_budget
        self._output_lock = ExitStack()
        self._output_lock.enter_context(lock_output(pattern))
        indices = self._list_indices()
        self._index = max(indices, default=-1)
        self._closed_paths = deque(map(self._get_path, indices))
        self._has_pruned = False

    def poll_finished(self) -> bool:
        if not self._has_pruned and self._pipeline:  # A run that records nothing deletes nothing.
            self._has_pruned = True
            self._delete_oldest()
        return super().poll_finished()

    def close(self) -> None:
        with self._output_lock:
            super().close()

    def _get_path(self, index: int) -> Path:
        return self._directory / f"{self._prefix}{index:0{self._digit_count}d}{self._suffix}"

    def _list_indices(self) -> list[int]:
        name_pattern = re.compile(f"{re.escape(self._prefix)}([0-9]+){re.escape(self._suffix)}")
        indices = {
            path: int(match[1]) for path in self._directory.iterdir() if (match := name_pattern.fullmatch(path.name))
        }
        return sorted(index for path, index in indices.items() if path == self._get_path(index))

    def _open_pipeline(self) -> Sink:
        self._index += 1
        return FileSink(self._get_path(self._index), overwrite=False)

    def _is_complete(self, elapsed_nanoseconds: int) -> bool:
        if elapsed_nanoseconds >= self._max_nanoseconds:
            return True
        if self._disk_budget is None:
            return False
        return _get_size(self._get_path(self._index)) >= self._disk_budget / MIN_SEGMENTS_IN_BUDGET

    def _close_pipeline(self, pipeline: Sink) -> None:
        try:
            pipeline.close()
        finally:
            if isinstance(pipeline, FileSink) and pipeline.has_file:
                self._register_segment(Path(pipeline.name))

    def _register_segment(self, path: Path) -> None:
        if not _get_size(path):  # Each attempt on a full disk creates an empty file.
            with suppress(OSError):
                path.unlink()
        elif self._disk_budget is not None:
            self._closed_paths.append(path)
            self._delete_oldest()

    def _delete_oldest(self) -> None:
        """Delete closed segments until the open one fits in the budget. The newest closed one is always kept."""
        if self._disk_budget is None:
            return
        max_bytes = self._disk_budget * (1 - RESERVED_SEGMENTS / MIN_SEGMENTS_IN_BUDGET)
        total_bytes = sum(map(_get_size, self._closed_paths))
        while total_bytes > max_bytes and len(self._closed_paths) > 1:
            path = self._closed_paths.popleft()
            total_bytes -= _get_size(path)
            try:
                path.unlink(missing_ok=True)
            except OSError as error:
                raise OutputError(
                    f"{path}: cannot be deleted to stay within `disk_budget`: {error.strerror}"
                ) from error


def _get_size(path: Path) -> int:
    """Return a file's size, or 0 if another program has moved it."""
    try:
        return path.stat().st_size
    except OSError:
        return 0
