"""Build a `LiveService` from the settings of its sources, with one model for all of them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from unshade.core.atomic import check_output
from unshade.core.parallel import count_available_cpus
from unshade.errors import ConfigError
from unshade.runtime.live.batching import BatchingBackend
from unshade.runtime.live.capacity import CapacityMeter
from unshade.runtime.live.credentials import SecurityOptions
from unshade.runtime.live.options import SinkOptions, SourceOptions
from unshade.runtime.live.scheduler import FairScheduler
from unshade.runtime.live.service import LiveService
from unshade.runtime.live.session import LiveSession, SharedResources
from unshade.runtime.live.sink_addresses import is_segment_pattern
from unshade.runtime.live.sinks.factory import parse_file_path
from unshade.runtime.masked_stream import create_masked_stream
from unshade.runtime.regions import parse_area
from unshade.runtime.remover import MAX_DEFAULT_THREADS, Remover

NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
"""A name is used unescaped in URLs, file names and pipeline descriptions."""
MAX_SOURCE_COUNT = 64


@dataclass(frozen=True, kw_only=True)
class SourceSettings:
    """One source, and all that is particular to it. The fields are the arguments of its stream and its session."""

    name: str
    address: str
    sink_addresses: Sequence[str]
    strength: float
    mask: Path | None
    region: str | None
    exclude: str | None
    options: SourceOptions
    security: SecurityOptions


def check_sources(sources: Sequence[SourceSettings]) -> list[Path]:
    """Check that the sources' names are valid and distinct, and that no recording is an input or another recording.

    Args:
        sources: The sources.

    Returns:
        The files that they read or write.

    Raises:
        ConfigError: If a name or an address is invalid, or there are more than `MAX_SOURCE_COUNT` sources.
        OutputError: If a recording's path is in use.
    """
    if len(sources) > MAX_SOURCE_COUNT:
        raise ConfigError(f"at most {MAX_SOURCE_COUNT} sources are supported, got {len(sources)}")
    names = [source.name for source in sources]
    for name in names:
        if not NAME_PATTERN.fullmatch(name):
            raise ConfigError(f"`name` must be 1 to 64 ASCII letters, digits, - and _, got {name!r}")
        if names.count(name) > 1:
            raise ConfigError(f"`name` must differ between sources, got {name!r} twice")
    paths = [path for source in sources for path in (parse_file_path(source.address), source.mask) if path]
    areas = [parse_area(area, "region") for source in sources for area in (source.region, source.exclude)]
    paths += [area for area in areas if isinstance(area, Path)]
    for source in sources:
        for path in filter(None, map(parse_file_path, source.sink_addresses)):
            check_output(path, overwrite=True, protected=paths)
            paths.append(path)
    return paths


def choose_thread_count(source_count: int) -> int:
    """Divide the cores among the sources, since frames side by side are faster than threads within a frame.

    Args:
        source_count: The number of sources.

    Returns:
        The number of threads that the network uses for one frame.
    """
    return max(1, min(MAX_DEFAULT_THREADS, count_available_cpus() // source_count))


def create_service(
    remover: Remover,
    sources: Sequence[SourceSettings],
    sink_options: SinkOptions,
    *,
    batch: bool = True,
    metrics_address: str | None = None,
) -> LiveService:
    """Create a session for each source.

    Args:
        remover: The model. Its backend is replaced if the sources are batched.
        sources: Sources that `check_sources` accepts.
        sink_options: The settings of the sinks. The disk budget is divided equally among the segmented recordings.
        batch: Whether to batch several sources if the model runs on a GPU and accepts batches.
        metrics_address: As for `LiveService`.

    Returns:
        The service, which has not started.

    Raises:
        ConfigError: If a mask is missing or unused.
        MediaError: If a mask cannot be read.
    """
    if sink_options.disk_budget is not None:
        recording_count = len(
            [sink for source in sources for sink in source.sink_addresses if is_segment_pattern(sink)]
        )
        sink_options = replace(sink_options, disk_budget=sink_options.disk_budget // max(1, recording_count))
    backend = remover.backend
    if len(sources) == 1:
        shared = SharedResources()
    elif backend.on_gpu:
        shared = SharedResources(scheduler=FairScheduler(len(sources)))
        if batch and backend.info.batches and remover.mode == "scaled":
            remover.backend = BatchingBackend(backend, len(sources))
    else:
        slot_count = min(len(sources), max(1, count_available_cpus() // remover.threads))
        shared = SharedResources(scheduler=FairScheduler(slot_count), capacity=CapacityMeter(slot_count))
    sessions = [
        LiveSession(
            create_masked_stream(remover, source.strength, source.mask, region=source.region, exclude=source.exclude),
            source.address,
            source.sink_addresses,
            name=source.name,
            source_options=source.options,
            sink_options=sink_options,
            security=source.security,
            shared=shared,
        )
        for source in sources
    ]
    return LiveService(sessions, metrics_address=metrics_address)
