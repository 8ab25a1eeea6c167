"""The reports of `unshade live` and `unshade ros`. Users store them, and docs/live.md defines each key."""

from typing import Literal, TypedDict

from unshade.runtime.statistics import StreamReport

SourceState = Literal["starting", "running", "reconnecting", "stalled", "ended", "failed"]


class RecentReport(TypedDict):
    """The statistics of a `RecentWindow`. `latency_ms` has the keys p50, p95 and p99."""

    seconds: float
    fps: float
    frames_out: int
    frames_dropped: int
    latency_ms: dict[str, float]


class InFlightReport(TypedDict):
    """The statistics of an `AdaptiveRunner`."""

    frames: int
    added_latency_ms: float


class QueueReport(StreamReport):
    """The statistics of a `LatestFrameQueue`, which are the whole report of the ROS 2 node."""

    frames_in: int
    frames_out: int
    frames_dropped: int
    source_fps: float
    keeps_up: bool
    capacity_fps: float
    recent: RecentReport


class SinkReport(TypedDict):
    """The state of one sink. `error` is None unless it is failing."""

    name: str
    encoder: str | None
    frames_dropped: int
    error: str | None


class SessionReport(QueueReport):
    """The report of a `LiveSession`."""

    in_flight: InFlightReport
    name: str
    size: str
    pixel_format: str | None
    source: str
    decoder: str | None
    reconnects: int
    error: str | None
    sinks: list[SinkReport]


class ServiceReport(SessionReport):
    """The report of `unshade live`: the totals over its sources, and each one's own report."""

    sources: list[SessionReport]


class HealthReport(TypedDict):
    """One source's entry in /health."""

    healthy: bool
    state: SourceState
    errors: list[str]
