"""A live session's security settings, with passwords from files or the environment instead of the command line."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from unshade.errors import ConfigError

MAX_PASSWORD_LENGTH = 1024


@dataclass(frozen=True, kw_only=True)
class SecurityOptions:
    """The credentials for a session's camera, and the access control of its RTSP server.

    Attributes:
        camera_password_file: Takes precedence over UNSHADE_CAMERA_PASSWORD.
        camera_certificate: A PEM file with an rtsps:// camera's own certificate, or its issuer's.
        server_password_file: Takes precedence over UNSHADE_SERVER_PASSWORD.
        allow_anonymous: Whether the server may listen beyond loopback with no login.
    """

    camera_password_file: Path | None = None
    camera_certificate: Path | None = None
    server_password_file: Path | None = None
    allow_anonymous: bool = False


def read_password(role: Literal["camera", "server"], path: Path | None) -> str | None:
    """Read a password from a file, or else from the environment.

    Args:
        role: Selects the environment variable `UNSHADE_<ROLE>_PASSWORD`.
        path: A file whose first line is the password. A regular file is read on each call, and a pipe once.

    Returns:
        The password, or None if there is no file and the variable is unset or empty.

    Raises:
        ConfigError: If the file is unreadable or invalid. `path` is not quoted, in case it is the password itself.
    """
    if path is None:
        return os.environ.get(f"UNSHADE_{role.upper()}_PASSWORD") or None
    option = f"`{role}_password_file`"
    try:
        password = _read_pipe(path) if path.is_fifo() else _read_first_line(path)
    except OSError as error:
        raise ConfigError(f"{option}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{option}: is not UTF-8 text") from None
    if not 0 < len(password) <= MAX_PASSWORD_LENGTH or "\0" in password:
        raise ConfigError(f"{option}: expected 1 to {MAX_PASSWORD_LENGTH} characters of UTF-8 text on the first line")
    return password


def _read_first_line(path: Path) -> str:
    with path.open(encoding="utf-8-sig") as file:
        return file.readline(MAX_PASSWORD_LENGTH + 1).removesuffix("\n")


_read_pipe = cache(_read_first_line)
