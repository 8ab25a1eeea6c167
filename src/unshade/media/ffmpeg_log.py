"""FFmpeg's log, which is the only sign of data that a demuxer or a decoder skips without an error."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import av.logging

LogCallback = Callable[[logging.LogRecord], None]

_callbacks: list[LogCallback] = []


class _Dispatcher(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        for callback in tuple(_callbacks):
            callback(record)


@cache
def _install_dispatcher() -> None:
    logger = logging.getLogger("libav")
    logger.addHandler(_Dispatcher())
    if (av.logging.get_level() or 0) < av.logging.WARNING:
        logger.propagate = False  # The application did not ask for these records.
        av.logging.set_level(av.logging.WARNING)
    av.logging.set_skip_repeated(False)


@contextmanager
def subscribe_to_log(callback: LogCallback) -> Iterator[None]:
    """Pass FFmpeg's warnings and errors, from every thread, to `callback` until the block ends.

    Args:
        callback: takes a record whose name is `libav.` and the name of the demuxer or codec.
    """
    _install_dispatcher()
    _callbacks.append(callback)
    try:
        yield
    finally:
        _callbacks.remove(callback)
