"""Standard input and output as files for PyAV.

They are read and written in Python rather than by FFmpeg, so that a signal handler can run while a pipe blocks.
"""

import os
import sys
from io import FileIO

from unshade.errors import MediaError, OutputError

STANDARD_INPUT = 0
STANDARD_OUTPUT = 1


def open_standard_input() -> FileIO:
    """Return standard input, unbuffered. It is seekable if it was redirected from a file.

    Raises:
        MediaError: it is a terminal.
    """
    if os.isatty(STANDARD_INPUT):
        raise MediaError("-: standard input is a terminal; pipe a video into it")
    file = FileIO(STANDARD_INPUT, closefd=False)
    file.name = "-"
    return file


class StandardOutput:
    """Standard output, unbuffered. It has no `seek`, so a muxer writes the same bytes to a file as to a pipe.

    As a context manager, it raises the error of a failed write in place of the one that PyAV derives from it.

    Raises:
        OutputError: it is a terminal.
    """

    def __init__(self) -> None:
        if os.isatty(STANDARD_OUTPUT):
            raise OutputError("-: standard output is a terminal; pipe it to a program, or name a file")
        sys.stdout.flush()
        self._error: OSError | None = None

    def __enter__(self) -> "StandardOutput":
        return self

    def __exit__(self, *exception_info: object) -> None:
        if isinstance(self._error, BrokenPipeError):
            raise self._error
        if self._error:
            raise OutputError(f"-: cannot be written: {self._error.strerror}")

    def write(self, data: bytes) -> int:
        """Write all of `data`, and return its length."""
        remainder = memoryview(data)
        try:
            while remainder and not self._error:
                remainder = remainder[os.write(STANDARD_OUTPUT, remainder) :]
        except OSError as error:
            self._error = error
            raise
        return len(data)
