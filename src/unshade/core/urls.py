"""Split a URL into its login and its address. It imports only the standard library, so every command can use it."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from unshade.errors import ConfigError

SCHEME = re.compile(r"([a-z][a-z0-9+.-]*)://", re.IGNORECASE)
AUTHORITY = re.compile(r"(?:[\w.-]*|\[[\w:.%]+\])(?::(?P<port>\d{1,5}))?(?=[/?]|\Z)")
"""`HOST[:PORT]`. The host may be empty, which means loopback to the RTSP server."""
HOST_AFTER_LOGIN = re.compile(r"(?<=@)[^/?@]+(?=[/?]|\Z)")
UNAMBIGUOUS_HOST = re.compile(r"(\d+(\.\d+){3}|\[.+\]|localhost|)(:\d+)?")
MAX_PORT = 65535


@dataclass(frozen=True)
class Url:
    """A URL, with its credentials removed from `address`."""

    address: str
    user: str | None
    password: str | None = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> "Url | None":
        """Parse a URL whose password may contain any character, percent-encoded or not.

        Args:
            text: A URL, or any other command-line argument.

        Returns:
            The URL, or None if `text` does not start with `SCHEME://`.

        Raises:
            ConfigError: If the host or port is invalid or ambiguous. The message quotes nothing after the scheme.
        """
        if not (scheme := SCHEME.match(text)):
            return None
        prefix = scheme[0].lower()
        try:
            login, location = split_login(text[scheme.end() :])
        except ValueError as error:
            raise ConfigError(f"{prefix}***: {error}") from None
        user, separator, password = login.partition(":")
        return cls(prefix + location, unquote(user) if login else None, unquote(password) if separator else None)


def split_login(text: str) -> tuple[str, str]:
    """Split the part of a URL that follows its scheme.

    An `@` may belong to the password or to the path. Where both readings give a host, the first host is taken if it
    cannot plausibly be part of a password. A later host is never taken, since it would receive the login.

    Args:
        text: `[USER[:PASSWORD]@]HOST[:PORT][/PATH]`.

    Returns:
        The login, which may be empty, and the text from the host on.

    Raises:
        ValueError: If the host or port is invalid or ambiguous.
    """
    hosts = list(HOST_AFTER_LOGIN.finditer(text))
    if leading_host := AUTHORITY.match(text):
        hosts.insert(0, leading_host)
    if len(hosts) > 1 and not UNAMBIGUOUS_HOST.fullmatch(hosts[0][0]):
        is_only_domain = "." in hosts[0][0] and not any("." in host[0] for host in hosts[1:])
        if not is_only_domain:
            raise ValueError("the host is ambiguous; in the password and the path, write @ as %40 and / as %2F")
    start = hosts[0].start() if hosts else text.rfind("@") + 1
    authority = AUTHORITY.match(text, start)
    if not authority or int(authority["port"] or 0) > MAX_PORT:
        raise ValueError("the host or port is invalid; expected [USER[:PASSWORD]@]HOST[:PORT]/PATH")
    return text[:start].removesuffix("@"), text[start:]
