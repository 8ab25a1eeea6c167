"""Log messages about one input, from code that does not know the input's path."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_context: ContextVar[tuple[Path, set[str]] | None] = ContextVar("source_log", default=None)
"""The current input, and the messages that have been logged for it."""


@contextmanager
def set_log_source(source: Path) -> Iterator[None]:
    """Within the block, prefix the messages of every source logger with `source`, and drop repeated messages.

    Args:
        source: the input. It applies to the current thread, and to threads that run in a copy of its context.
    """
    token = _context.set((source, set()))
    try:
        yield
    finally:
        _context.reset(token)


def get_source_logger(name: str) -> logging.Logger:
    """Return the logger called `name`, with the filter that `set_log_source` controls."""
    logger = logging.getLogger(name)
    logger.addFilter(_filter_record)
    return logger


def _filter_record(record: logging.LogRecord) -> bool:
    if (context := _context.get()) is None:
        return True
    source, logged_messages = context
    message = record.getMessage()
    if message in logged_messages:
        return False
    logged_messages.add(message)
    record.msg = "%s: %s"
    record.args = (source, message)
    return True
