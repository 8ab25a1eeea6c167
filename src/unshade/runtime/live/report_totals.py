"""Combine the reports of several sources."""

from collections.abc import Sequence
from typing import Any

from unshade.runtime.live.frame_queue import LatestFrameQueue
from unshade.runtime.live.reports import ServiceReport, SessionReport
from unshade.runtime.statistics import LatencyHistogram


def combine_reports(reports: Sequence[SessionReport], queues: Sequence[LatestFrameQueue[Any]]) -> ServiceReport:
    """Sum the counts and the rates of several sessions, and pool their latencies.

    Args:
        reports: The report of each session.
        queues: The queue of each session.

    Returns:
        The totals, with `reports` as `sources`. A key that has no total is that of the first source with frames.
    """
    if len(reports) == 1:
        return {**reports[0], "sources": list(reports)}
    latencies = LatencyHistogram()
    recent_latencies = LatencyHistogram()
    for queue in queues:
        latencies.merge(queue.latencies)
        recent_latencies.merge(queue.recent.build_histogram())
    stage_means: dict[str, float] = {}
    for report in reports:
        for name, mean in report["stages_ms"].items():
            stage_means[name] = stage_means.get(name, 0) + mean * report["frames_out"] / max(1, latencies.count)
    recent_reports = [report["recent"] for report in reports]
    return {
        **next((report for report in reports if report["frames_in"]), reports[0]),
        "frames": sum(report["frames"] for report in reports),
        "seconds": max(report["seconds"] for report in reports),
        "fps": round(sum(report["fps"] for report in reports), 3),
        "latency_ms": latencies.get_percentiles(),
        "stages_ms": {name: round(mean, 3) for name, mean in stage_means.items()},
        "frames_in": sum(report["frames_in"] for report in reports),
        "frames_out": sum(report["frames_out"] for report in reports),
        "frames_dropped": sum(report["frames_dropped"] for report in reports),
        "idle_frames": sum(report["idle_frames"] for report in reports),
        "source_fps": round(sum(report["source_fps"] for report in reports), 3),
        "keeps_up": all(report["keeps_up"] for report in reports if report["frames_in"]),
        "recent": {
            "seconds": max(recent["seconds"] for recent in recent_reports),
            "fps": round(sum(recent["fps"] for recent in recent_reports), 3),
            "frames_out": sum(recent["frames_out"] for recent in recent_reports),
            "frames_dropped": sum(recent["frames_dropped"] for recent in recent_reports),
            "latency_ms": recent_latencies.get_percentiles(),
        },
        "reconnects": sum(report["reconnects"] for report in reports),
        "sinks": [sink for report in reports for sink in report["sinks"]],
        "error": next((report["error"] for report in reports if report["error"]), None),
        "sources": list(reports),
    }
