"""Format messages and print them to stderr."""

import logging
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from unshade.core.redaction import RedactionFilter, escape_control_characters, redact_secrets

OPTION_REFERENCE = re.compile(r"`([a-z_]+)(?:=([^`]+))?`")


def format_option_references(line: str) -> str:
    """Replace each option that a library message names with its command-line flag.

    Args:
        line: A message, in which an option is written as `max_cost` or `codec=prores`.

    Returns:
        `line` with those as --max-cost and --codec prores. Backticks around anything else stay.
    """

    def format_flag(match: re.Match[str]) -> str:
        flag = "--" + match[1].replace("_", "-")
        if flag not in _list_flags():
            return match[0]
        return f"{flag} {match[2]}" if match[2] else flag

    return OPTION_REFERENCE.sub(format_flag, line)


@cache
def _list_flags() -> set[str]:
    """Return the flags of every command."""
    from typer.main import get_command

    from unshade.cli.app import app

    flags: set[str] = set()
    commands = [get_command(app)]
    for command in commands:
        commands.extend(getattr(command, "commands", {}).values())
        flags.update(flag for parameter in command.params for flag in parameter.opts)
    return flags


def sanitise_line(line: str) -> str:
    """Prepare one line for a terminal or a log.

    Args:
        line: Text that may contain file names or command-line arguments.

    Returns:
        `line`, with the command line's passwords masked and control characters escaped, newlines included.
    """
    return escape_control_characters(redact_secrets(line, *sys.argv[1:]))


def print_message(*lines: str) -> None:
    """Print to stderr. A closed stderr is ignored, so that a command can still finish its outputs.

    Args:
        lines: One argument for each line. Each goes through `sanitise_line`.
    """
    with suppress(OSError):
        print("\n".join(sanitise_line(format_option_references(line)) for line in lines), file=sys.stderr, flush=True)


class _StderrHandler(logging.Handler):
    """Writes to the current `sys.stderr`, which a progress bar may have replaced."""

    def emit(self, record: logging.LogRecord) -> None:
        print_message(self.format(record))


def configure_logging() -> None:
    """Print the records of the `unshade` logger from level INFO up, with secrets redacted."""
    handler = _StderrHandler()
    handler.addFilter(RedactionFilter(*sys.argv[1:]))
    logger = logging.getLogger("unshade")
    logger.handlers = [handler]
    logger.propagate = False
    logger.setLevel(logging.INFO)


def use_service_log_format(level: str) -> None:
    """Start each log line with its local time, in ISO 8601, and its level.

    Args:
        level: The name of the lowest level to print.
    """
    logger = logging.getLogger("unshade")
    logger.setLevel(level.upper())
    for handler in logger.handlers:
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))


def format_latency(report: Mapping[str, Any]) -> str:
    """Return a report's latency percentiles as "p50 1.0 ms, p95 ...".

    Args:
        report: A report with the keys of `SpeedReport`.
    """
    return ", ".join(f"{name} {value:.1f} ms" for name, value in report["latency_ms"].items())


def format_target_status(report: Mapping[str, Any]) -> str:
    """Return a phrase that states whether a run met its target rate.

    Args:
        report: A report with the keys of `SpeedReport`.
    """
    return f"{'meets' if report['meets_target'] else 'under'} the target of {report['target_fps']:g} FPS"


def format_live_summary(report: Mapping[str, Any]) -> list[str]:
    """Return the lines that summarise a live run, with one for each of several sources and each slow sink.

    Args:
        report: The report of a live session or of the ROS 2 node.
    """
    if not report["frames_in"]:
        return ["No frames arrived"]
    counts = f"{report['frames_in']} frames in, {report['frames_out']} out, {report['frames_dropped']} dropped"
    if report["idle_frames"]:
        counts += f"; {report['idle_frames']} of an idle scene skipped the network"
    if report["keeps_up"]:
        verdict = f"Kept up with the source at {report['source_fps']:.1f} FPS"
    elif report["frames_dropped"]:
        verdict = f"Did not keep up with the source: {report['fps']:.1f} of its {report['source_fps']:.1f} FPS"
    else:
        verdict = f"Did not keep up with the source: playback was slowed to {report['fps']:.1f} FPS"
    lines = [
        counts,
        verdict,
        f"Capacity {report['capacity_fps']:.1f} FPS; {format_target_status(report)}",
        f"Latency from arrival to output: {format_latency(report)} ({report['backend']})",
    ]
    if (in_flight := report.get("in_flight")) and in_flight["frames"]:
        added_ms = in_flight["added_latency_ms"]
        lines.append(f"{in_flight['frames']} frames ran side by side, which added about {added_ms:.1f} ms of latency")
    if len(report.get("sources", ())) > 1:
        lines[:0] = (
            f"{source['name']}: {source['frames_in']} in, {source['frames_out']} out, "
            f"{source['frames_dropped']} dropped; {source['fps']:.1f} FPS, p99 {source['latency_ms']['p99']:.1f} ms"
            for source in report["sources"]
        )
    slow_sinks = (sink for sink in report.get("sinks", ()) if sink["frames_dropped"])
    return [*lines, *(f"{sink['name']}: dropped {sink['frames_dropped']} frames" for sink in slow_sinks)]
