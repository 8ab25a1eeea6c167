"""The settings of a live session's source and sinks."""

from dataclasses import dataclass

from unshade.core.types import Size
from unshade.runtime.constants import TARGET_FPS

DEFAULT_SEGMENT_SECONDS = 60.0


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    """How a source is read.

    Attributes:
        size: The frame size. A camera's nearest mode is selected, and any other size is scaled.
        fps: The maximum frame rate. A camera's nearest mode is selected, and surplus frames are skipped.
        wait: Whether to retry the first connection without limit.
    """

    size: Size | None = None
    fps: float | None = None
    wait: bool = False


@dataclass(frozen=True, kw_only=True)
class SinkOptions:
    """How sinks are written.

    Attributes:
        split: Whether the window shows the input in its left half.
        overwrite: Whether a recording may replace an existing file. A segment never does.
        segment_seconds: The maximum duration of a recording's segment.
        disk_budget: The maximum total size of each segmented recording, in bytes, or None to delete nothing.
        target_fps: The rate that the web preview compares with.
    """

    split: bool = True
    overwrite: bool = False
    segment_seconds: float = DEFAULT_SEGMENT_SECONDS
    disk_budget: int | None = None
    target_fps: float = TARGET_FPS
