"""Interpret the options of `unshade live`, and run its service."""

import logging
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import cv2

from unshade.cli.console import format_live_summary, print_message, use_service_log_format
from unshade.cli.options import check_report, handle_interrupts, parse_size, write_report
from unshade.errors import ConfigError
from unshade.runtime.live.assembly import SourceSettings, check_sources, choose_thread_count, create_service
from unshade.runtime.live.credentials import SecurityOptions
from unshade.runtime.live.options import DEFAULT_SEGMENT_SECONDS, SinkOptions, SourceOptions
from unshade.runtime.live.sink_addresses import expand_sink_address, is_segment_pattern
from unshade.runtime.live.sinks.window import has_display
from unshade.runtime.remover import Remover

logger = logging.getLogger(__name__)

BYTE_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", re.IGNORECASE)
MIN_DISK_BUDGET = 1_000_000
FPS_RANGE = (0.01, 1000)


def parse_disk_budget(text: str) -> int:
    """Parse a value of --disk-budget.

    Args:
        text: A number of bytes, with an optional unit such as MB, GB or GiB.

    Returns:
        The number of bytes.

    Raises:
        ConfigError: If `text` is invalid or is less than `MIN_DISK_BUDGET`.
    """
    match = BYTE_SIZE.fullmatch(text)
    if match:
        exponent = " kmgt".index((match[2] or " ").lower())
        byte_count = int(float(match[1]) * (1024 if match[3] else 1000) ** exponent)
    if not match or byte_count < MIN_DISK_BUDGET:
        raise ConfigError(f"--disk-budget {text}: expected a size of 1MB or more, as in 500MB or 20GiB")
    return byte_count


def run_live(options: Mapping[str, Any], tables: Sequence[Mapping[str, Any]]) -> None:
    """Run the service, and then print its summary and write its report.

    Args:
        options: The command's parameters, by name.
        tables: For each source, its address under "source", and the options that it overrides.

    Raises:
        UnshadeError: If an option is invalid, or a source or a sink failed.
    """
    for key in ("duration", "segment_seconds", "status_interval"):
        if options[key] is not None and not options[key] > 0:
            raise ConfigError(f"`{key}` must be more than 0 seconds, got {options[key]:g}")
    sink_options = SinkOptions(
        split=options["split"],
        overwrite=options["overwrite"],
        segment_seconds=options["segment_seconds"] or DEFAULT_SEGMENT_SECONDS,
        disk_budget=None if options["disk_budget"] is None else parse_disk_budget(options["disk_budget"]),
        target_fps=options["target_fps"],
    )
    sources = _build_sources(options, tables)
    check_report(options["report"], check_sources(sources))
    use_service_log_format(options["log_level"].value)
    threads = options["threads"] or choose_thread_count(len(sources))
    if options["threads"] or len(sources) > 1:
        cv2.setNumThreads(threads)
    remover = Remover(options["model"], options["backend"], threads, options["mode"].value)
    service = create_service(remover, sources, sink_options, batch=options["batch"], metrics_address=options["metrics"])
    handle_interrupts(service.stop)
    try:
        with _open_status_display(options["status_interval"]) as show_status:
            service.run(duration=options["duration"], on_status=show_status)
        if not (options["to"] or has_display() or any("to" in table for table in tables)):
            print_message("There is no display, so the frames were only measured; choose a sink, such as --to web")
    finally:
        if any(session.queue.output_count for session in service.sessions):
            report = service.build_report(target_fps=options["target_fps"])
            print_message(*format_live_summary(report))
            write_report(options["report"], report)


def _build_sources(options: Mapping[str, Any], tables: Sequence[Mapping[str, Any]]) -> list[SourceSettings]:
    names = options["name"] or [f"cam{index}" for index in range(len(tables))]
    if len(names) != len(tables):
        raise ConfigError(f"`name` must be given once for each of the {len(tables)} sources, got {len(names)}")
    is_segmented = options["segment_seconds"] is not None or options["disk_budget"] is not None
    sources = []
    for default_name, table in zip(names, tables, strict=True):
        values = {**options, "name": default_name, **table}
        if values["fps"] is not None and not FPS_RANGE[0] <= values["fps"] <= FPS_RANGE[1]:
            raise ConfigError("`fps` must be from {} to {}, got {:g}".format(*FPS_RANGE, values["fps"]))
        is_shared = len(tables) > 1 and "to" not in table
        source = SourceSettings(
            name=values["name"],
            address=values["source"],
            sink_addresses=[
                expand_sink_address(address, values["name"], is_shared=is_shared, is_segmented=is_segmented)
                for address in values["to"] or ["window" if has_display() else "null"]
            ],
            strength=values["strength"],
            mask=values["mask"],
            region=values["region"],
            exclude=values["exclude"],
            options=SourceOptions(
                size=None if values["size"] is None else parse_size(values["size"]),
                fps=values["fps"],
                wait=values["wait"],
            ),
            security=SecurityOptions(
                camera_password_file=values["camera_password_file"],
                camera_certificate=values["camera_certificate"],
                server_password_file=values["server_password_file"],
                allow_anonymous=values["allow_anonymous"],
            ),
        )
        sources.append(source)
    if is_segmented and not any(is_segment_pattern(sink) for source in sources for sink in source.sink_addresses):
        raise ConfigError("`segment_seconds` and `disk_budget` need a recording, as in `to=NAME.mkv`")
    return sources


@contextmanager
def _open_status_display(interval_seconds: float) -> Iterator[Callable[[list[str]], None]]:
    """Yield a function that replaces the status lines in a terminal, and elsewhere logs them at intervals."""
    if sys.stderr.isatty():
        from unshade.cli.progress import open_status_line

        with open_status_line() as update_status:
            yield lambda lines: update_status("\n".join(lines))
        return
    next_log_time = time.monotonic() + interval_seconds

    def log_periodically(lines: list[str]) -> None:
        nonlocal next_log_time
        if time.monotonic() >= next_log_time:
            next_log_time = max(next_log_time + interval_seconds, time.monotonic())
            for line in lines:
                logger.info("%s", line)

    yield log_periodically
