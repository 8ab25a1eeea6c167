"""Map a source's timestamps to those that the sinks receive."""

from unshade.runtime.live.gst import Gst


class TimestampMapper:
    """Produces strictly increasing timestamps from zero, across reconnections.

    It keeps the source's frame intervals, and resynchronises to the arrival time when the source's timestamp is
    missing, does not increase, or drifts by more than a second.

    Args:
        allow_drift: Whether to keep the source's intervals however late frames arrive, as for a paused file.
    """

    def __init__(self, *, allow_drift: bool = False) -> None:
        self._allow_drift = allow_drift
        self._first_arrival_time: float | None = None
        self._offset = 0
        self._last_pts = -Gst.MSECOND

    def map_timestamp(self, source_pts: int, arrival_time: float) -> int:
        """Compute the next frame's timestamp.

        Args:
            source_pts: The source's presentation timestamp in nanoseconds, or `Gst.CLOCK_TIME_NONE`.
            arrival_time: When the frame arrived, in seconds on a monotonic clock.

        Returns:
            A timestamp in nanoseconds, at least a millisecond after the previous one.
        """
        if self._first_arrival_time is None:
            self._first_arrival_time = arrival_time
            self._offset = -source_pts
        clock_pts = round((arrival_time - self._first_arrival_time) * Gst.SECOND)
        has_drifted = not self._allow_drift and abs(source_pts + self._offset - clock_pts) > Gst.SECOND
        if source_pts == Gst.CLOCK_TIME_NONE or has_drifted or source_pts + self._offset <= self._last_pts:
            self._offset = clock_pts - source_pts
        self._last_pts = max(source_pts + self._offset, self._last_pts + Gst.MSECOND)
        return int(self._last_pts)
