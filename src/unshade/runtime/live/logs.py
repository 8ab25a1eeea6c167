"""Loggers whose messages name their source, and can quote its URL without its credentials."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from unshade.core.redaction import redact_secrets

_log_context: ContextVar[tuple[str, tuple[str, ...]]] = ContextVar("log_context", default=("", ()))


def create_logger(name: str) -> logging.Logger:
    """Create a logger that applies `open_log_context`. A parent logger's filter would not see its records.

    Args:
        name: The module's name.

    Returns:
        The logger.
    """
    logger = logging.getLogger(name)
    logger.addFilter(_rewrite_record)
    return logger


@contextmanager
def open_log_context(prefix: str, *addresses: str) -> Iterator[None]:
    """Prefix and redact the messages that are logged in this `contextvars` context, inside the `with` block.

    Args:
        prefix: The start of each message.
        addresses: URLs or pipeline descriptions, as the user typed them, whose credentials are masked.
    """
    token = _log_context.set((prefix, addresses))
    try:
        yield
    finally:
        _log_context.reset(token)


def _rewrite_record(record: logging.LogRecord) -> bool:
    prefix, addresses = _log_context.get()
    record.msg = prefix + redact_secrets(record.getMessage(), *addresses)
    record.args = None
    return True
