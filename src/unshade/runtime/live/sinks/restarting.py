"""A sink that replaces its pipeline after a failure, instead of ending."""

import re
import threading
import time
from abc import ABC, abstractmethod

from unshade.errors import UnshadeError
from unshade.runtime.live.logs import create_logger
from unshade.runtime.live.sinks.base import OutputFrame, Sink

logger = create_logger(__name__)

RETRY_DELAY_SECONDS = 2.0
RECOVERY_SECONDS = 2.0
"""An outage ends when a new pipeline has run for this long and has no backlog. Muxers delay their first write."""
STALL_TIMEOUT_SECONDS = 10.0
"""A pipeline that has had a backlog and dropped frames for this long has failed."""


class RestartingSink(Sink, ABC):
    """Delegates to one pipeline at a time, whose timestamps start at zero. Frames are dropped during an outage.

    Args:
        name: Its label in messages and reports.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._lock = threading.Lock()
        self._pipeline: Sink | None = None
        self._finished_pipelines: list[Sink] = []
        self._first_pts = 0
        self._start_time = 0.0
        self._retry_time = 0.0
        self._first_drop_time: float | None = None
        self._outage: str | None = None

    def get_error(self) -> str | None:
        return self.error or self._outage

    def push_frame(self, frame: OutputFrame) -> None:
        with self._lock:
            if self._pipeline and self._is_complete(frame.buffer.pts - self._first_pts):
                self._finished_pipelines.append(self._pipeline)
                self._pipeline = None
            if self._pipeline is None and time.monotonic() < self._retry_time:
                self.dropped_count += 1
                return
            try:
                self._push_to_pipeline(frame)
            except UnshadeError as error:
                self.dropped_count += 1
                self._start_outage(str(error))

    def get_backlog(self) -> int:
        pipeline = self._pipeline
        return pipeline.get_backlog() if pipeline else 0

    def poll_finished(self) -> bool:
        with self._lock:
            if self._pipeline:
                self._check_pipeline(self._pipeline)
        self._close_finished_pipelines()
        return False

    def close(self) -> None:
        with self._lock:
            pipeline = self._pipeline
            self._pipeline = None
        try:
            if pipeline:
                self._close_pipeline(pipeline)
        finally:
            self._close_finished_pipelines()

    @abstractmethod
    def _open_pipeline(self) -> Sink:
        """Create the next pipeline, or raise an `UnshadeError`."""

    def _close_pipeline(self, pipeline: Sink) -> None:
        """Flush and close a pipeline. It is never called on the thread that pushes frames."""
        pipeline.close()

    def _is_complete(self, elapsed_nanoseconds: int) -> bool:
        """Return whether to replace the pipeline before a frame that is this long after its first."""
        return False

    def _push_to_pipeline(self, frame: OutputFrame) -> None:
        if self._pipeline is None:
            self._pipeline = self._open_pipeline()
            self._first_pts = frame.buffer.pts
            self._start_time = time.monotonic()
            self._first_drop_time = None
        previous_dropped_count = self._pipeline.dropped_count
        self._pipeline.push_frame(frame.shift_timestamp(-self._first_pts))
        if self._pipeline.dropped_count == previous_dropped_count:
            self._first_drop_time = None
        else:
            self.dropped_count += 1
            self._first_drop_time = self._first_drop_time or time.monotonic()

    def _check_pipeline(self, pipeline: Sink) -> None:
        now = time.monotonic()
        try:
            pipeline.poll_finished()
        except UnshadeError as error:
            self._start_outage(str(error))
            return
        if self._first_drop_time and now - self._first_drop_time > STALL_TIMEOUT_SECONDS and pipeline.get_backlog():
            self._start_outage(f"{self.name}: accepted no frame for {STALL_TIMEOUT_SECONDS:g} s")
        elif self._outage and now - self._start_time > RECOVERY_SECONDS and not pipeline.get_backlog():
            self._outage = None
            logger.info("%s: is working again", self.name)

    def _start_outage(self, message: str) -> None:
        # Element names and segment names have a new number in each pipeline.
        if self._outage is None or re.sub(r"\d+", "", message) != re.sub(r"\d+", "", self._outage):
            logger.warning("%s; retrying every %g s", message, RETRY_DELAY_SECONDS)
        self._outage = message
        self._retry_time = time.monotonic() + RETRY_DELAY_SECONDS
        if self._pipeline:
            self._finished_pipelines.append(self._pipeline)
            self._pipeline = None

    def _close_finished_pipelines(self) -> None:
        while self._finished_pipelines:
            try:
                self._close_pipeline(self._finished_pipelines.pop(0))
            except UnshadeError as error:
                if self._outage is None:
                    with self._lock:
                        self._start_outage(str(error))
