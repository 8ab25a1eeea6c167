"""Show progress on stderr: as bars or a status line on a terminal, and otherwise as a line now and then."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from unshade.cli.console import print_message

LOG_INTERVAL_SECONDS = 60
FIRST_PROGRESS_SECONDS = 5
"""The time to the first line of progress. Later intervals double, up to `LOG_INTERVAL_SECONDS`."""


def _is_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


@contextmanager
def open_progress_bars(**units: str) -> Iterator[dict[str, Callable[[int, int | None], None]]]:
    """Show progress on stderr until the block ends.

    Args:
        units: the label of each bar's rate, by the bar's name.

    Yields:
        For each name, a function that takes the completed count and the total, or None if that is unknown. A bar
        appears at its first call.
    """
    if _is_terminal():
        from unshade.cli.progress_bars import draw_progress_bars

        with draw_progress_bars(units) as bars:
            yield bars
        return
    log_periodically = _create_periodic_log(FIRST_PROGRESS_SECONDS)
    phrases: dict[str, str] = {}

    def update_count(name: str, completed: int, total: int | None) -> None:
        phrases[name] = (
            f"{completed} of {total} {name} ({100 * completed // total}%)" if total else f"{completed} {name}"
        )
        log_periodically(f"Progress: {', '.join(phrases.values())}")

    yield {name: partial(update_count, name) for name in units}


def restore_terminal() -> None:
    """Clear a bar's line and show the cursor. It takes no lock, so a signal handler may call it."""
    if os.isatty(2):
        os.write(2, b"\r\x1b[2K\x1b[?25h")


@contextmanager
def open_status_line() -> Iterator[Callable[[str], None]]:
    """Yield a function that replaces a status line on stderr.

    If stderr is not a terminal, the function prints at most one line every `LOG_INTERVAL_SECONDS`.
    """
    if _is_terminal():
        from unshade.cli.progress_bars import draw_status_line

        with draw_status_line() as update_status:
            yield update_status
    else:
        yield _create_periodic_log(LOG_INTERVAL_SECONDS)


def _create_periodic_log(interval_seconds: float) -> Callable[[str], None]:
    next_log_time = time.monotonic() + interval_seconds

    def log_periodically(line: str) -> None:
        nonlocal interval_seconds, next_log_time
        if time.monotonic() >= next_log_time:
            interval_seconds = min(2 * interval_seconds, LOG_INTERVAL_SECONDS)
            next_log_time = time.monotonic() + interval_seconds
            print_message(line)

    return log_periodically
