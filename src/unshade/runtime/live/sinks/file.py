"""Record frames to an H.264 file."""

from contextlib import ExitStack
from pathlib import Path

from unshade.core.atomic import lock_output
from unshade.errors import ConfigError, OutputError
from unshade.runtime.live.sinks.appsrc import FIXED_SIZE_FILTER
from unshade.runtime.live.sinks.base import OutputFrame
from unshade.runtime.live.sinks.h264 import find_encoder
from unshade.runtime.live.sinks.pipeline import PipelineSink

MUXERS = {
    ".mkv": "matroskamux max-cluster-duration=500000000",
    ".mp4": "mp4mux fragment-duration=500",
    ".mov": "qtmux fragment-duration=500",
    ".ts": "mpegtsmux",
}
"""Each muxer writes incrementally, so that a recording is playable after the process is killed."""
RECORDING_QUEUE_SIZE = 15
"""A recording's queue is longer than other sinks', since a dropped frame is worse for it than a delay."""


class FileSink(PipelineSink):
    """Records to a file, which is not opened until the first frame.

    Args:
        path: The output file. Its suffix selects the container.
        overwrite: Whether to replace an existing file.

    Attributes:
        has_file: Whether it has created its file.

    Raises:
        ConfigError: If the suffix of `path` is not in `MUXERS`.
        MissingDependencyError: If no H.264 encoder works, or the muxer is not installed.
    """

    is_recording = True

    def __init__(self, path: Path, *, overwrite: bool) -> None:
        muxer = MUXERS.get(path.suffix.lower())
        if muxer is None:
            raise ConfigError(f"{path}: is not a sink; a recording's name ends in one of {' '.join(MUXERS)}")
        encoder = find_encoder()
        filesink = "filesink name=file buffer-mode=unbuffered sync=false"
        description = f"{FIXED_SIZE_FILTER} ! {encoder.description} ! h264parse ! {muxer} ! {filesink}"
        super().__init__(str(path), description, queue_size=RECORDING_QUEUE_SIZE, output_format=encoder.input_format)
        self.pipeline.get_by_name("file").set_property("location", str(path))
        self._path = path
        self.has_file = False
        self._overwrite = overwrite
        self._output_lock = ExitStack()
        self.encoder = encoder.label

    def push_frame(self, frame: OutputFrame) -> None:
        if not self._is_started:
            self._output_lock.enter_context(lock_output(self._path))  # It creates the missing directories too.
            try:
                self._path.touch(exist_ok=self._overwrite)  # Another run may have created it since the start.
            except OSError as error:
                raise OutputError(f"{self.name}: cannot be written: {error.strerror}") from error
            self.has_file = True
        super().push_frame(frame)

    def close(self) -> None:
        with self._output_lock:
            super().close()
