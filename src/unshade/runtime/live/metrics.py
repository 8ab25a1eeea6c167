"""Serve Prometheus metrics at /metrics, and the state of each source at /health."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from http import HTTPStatus
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from unshade.core.urls import AUTHORITY, MAX_PORT, Url
from unshade.errors import ConfigError
from unshade.runtime.live.http_server import HttpServer, Request, Response
from unshade.runtime.live.listeners import resolve_endpoint
from unshade.runtime.live.reports import SessionReport
from unshade.runtime.live.session import LiveSession

SOURCE_COUNTERS: dict[str, tuple[str, Callable[[SessionReport], float]]] = {
    "frames": ("Frames delivered to the sinks.", lambda report: report["frames_out"]),
    "frames_received": ("Frames received from the source.", lambda report: report["frames_in"]),
    "frames_dropped": ("Frames dropped because the model was busy.", lambda report: report["frames_dropped"]),
    "idle_frames": ("Frames of an idle scene that skipped the network.", lambda report: report["idle_frames"]),
    "reconnects": ("Times that frames resumed after a disconnection.", lambda report: report["reconnects"]),
}


class SessionCollector(Collector):
    """Reads the sessions' statistics at each scrape, so that metrics add no work to a frame.

    Args:
        sessions: The sessions of one service.
    """

    def __init__(self, sessions: Sequence[LiveSession]) -> None:
        self._sessions = sessions

    def collect(self) -> Iterator[Metric]:
        counters = {
            name: CounterMetricFamily(f"unshade_{name}", description, labels=["source"])
            for name, (description, _) in SOURCE_COUNTERS.items()
        }
        source_up = GaugeMetricFamily("unshade_source_up", "1 while frames are being delivered.", labels=["source"])
        fps = GaugeMetricFamily("unshade_fps", "The recent output rate.", labels=["source"])
        latency = GaugeMetricFamily(
            "unshade_latency_seconds", "The time from arrival to output.", labels=["source", "window", "quantile"]
        )
        sink_labels = ["source", "index", "sink"]
        sink_up = GaugeMetricFamily("unshade_sink_up", "0 while the sink is failing.", labels=sink_labels)
        sink_drops = CounterMetricFamily("unshade_sink_frames_dropped", "Frames that it dropped.", labels=sink_labels)
        for session in self._sessions:
            report = session.build_report()
            for name, (_, get_value) in SOURCE_COUNTERS.items():
                counters[name].add_metric([session.name], get_value(report))
            source_up.add_metric([session.name], 1 if session.get_state() == "running" else 0)
            fps.add_metric([session.name], report["recent"]["fps"])
            for window, percentiles in (("recent", report["recent"]["latency_ms"]), ("run", report["latency_ms"])):
                for percentile, milliseconds in percentiles.items():
                    latency.add_metric([session.name, window, f"{int(percentile[1:]) / 100:g}"], milliseconds / 1000)
            for index, sink in enumerate(report["sinks"]):
                sink_up.add_metric([session.name, str(index), sink["name"]], 0 if sink["error"] else 1)
                sink_drops.add_metric([session.name, str(index), sink["name"]], sink["frames_dropped"])
        yield from (*counters.values(), source_up, fps, latency, sink_up, sink_drops)
        yield GaugeMetricFamily(
            "unshade_capacity_fps", "The rate that the process could sustain.", report["capacity_fps"]
        )


def open_metrics_server(address: str, sessions: Sequence[LiveSession]) -> HttpServer:
    """Start serving /metrics, /health and /health/NAME.

    Args:
        address: `HOST:PORT`, `:PORT` or `PORT`. An empty host is loopback.
        sessions: The sessions to describe.

    Returns:
        The running server.

    Raises:
        ConfigError: If `address` is invalid.
        LiveError: If the port cannot be bound.
    """
    authority = AUTHORITY.fullmatch(f":{address}" if address.isdecimal() else address)
    if not (authority and authority["port"] and int(authority["port"]) <= MAX_PORT):
        raise ConfigError(f"`metrics` must be HOST:PORT, or :PORT for loopback, got {address!r}")
    registry = CollectorRegistry()
    registry.register(SessionCollector(sessions))
    ProcessCollector(registry=registry)
    return HttpServer(
        resolve_endpoint(Url(f"http://{authority[0]}", None, None), 0), partial(_respond, registry, sessions)
    )


def _respond(registry: CollectorRegistry, sessions: Sequence[LiveSession], request: Request) -> Response:
    path = urlsplit(request.path).path.rstrip("/")
    if request.command == "PUT":
        return Response(HTTPStatus.METHOD_NOT_ALLOWED)
    if path == "/metrics":
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return Response(HTTPStatus.OK, encode(registry), content_type)
    sources = {
        session.name: session.check_health() for session in sessions if path in ("/health", f"/health/{session.name}")
    }
    if not sources:
        return Response(HTTPStatus.NOT_FOUND, b"The paths are /metrics, /health and /health/NAME\n")
    is_healthy = all(source["healthy"] for source in sources.values())
    status = HTTPStatus.OK if is_healthy else HTTPStatus.SERVICE_UNAVAILABLE
    return Response.from_json({"healthy": is_healthy, "sources": sources}, status)
