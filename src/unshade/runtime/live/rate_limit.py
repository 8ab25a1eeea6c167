"""Reduce a source's frame rate. GStreamer's `videorate` cannot do so for a source that declares no rate."""

import math


class FrameRateLimiter:
    """Selects evenly spaced frames.

    Args:
        max_fps: The maximum rate of the selected frames, or None to select all.
    """

    def __init__(self, max_fps: float | None) -> None:
        self._interval = 1 / max_fps if max_fps else 0.0
        self._due_time = -math.inf

    def accept_frame(self, seconds: float) -> bool:
        """Decide whether to keep a frame.

        Args:
            seconds: The frame's timestamp.

        Returns:
            False if the frame is to be skipped.
        """
        if not self._interval:
            return True
        lateness = (seconds - self._due_time) / self._interval
        if -2 < lateness < -0.4:  # The tolerance lets a source at `max_fps` keep every frame despite jitter.
            return False
        is_discontinuous = not -2 < lateness < 1
        self._due_time = (seconds if is_discontinuous else self._due_time) + self._interval
        return True
