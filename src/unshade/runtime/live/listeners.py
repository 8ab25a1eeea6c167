"""Resolve the address that a server listens on, and decide who may connect to it."""

import socket
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import urlsplit

from unshade.core.urls import Url
from unshade.errors import ConfigError
from unshade.runtime.live.credentials import SecurityOptions, read_password

DEFAULT_HOST = "127.0.0.1"
DEFAULT_USER = "viewer"


class Endpoint(NamedTuple):
    """An IP address and a port."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Login(NamedTuple):
    """The user name and the password that a server requires."""

    user: str
    password: str


def resolve_endpoint(url: Url, default_port: int) -> Endpoint:
    """Resolve a URL's host, which is loopback if it is empty.

    Args:
        url: The address to listen on.
        default_port: The port if `url` has none.

    Returns:
        The first address of the host.

    Raises:
        ConfigError: If the host cannot be resolved.
    """
    try:
        parts = urlsplit(url.address)
        port = default_port if parts.port is None else parts.port
        socket_address = socket.getaddrinfo(parts.hostname or DEFAULT_HOST, port, type=socket.SOCK_STREAM)[0][4]
    except (ValueError, OSError) as error:
        raise ConfigError(f"{url.address.partition('?')[0]}: is not an address of this machine to listen on") from error
    return Endpoint(str(socket_address[0]), port)


def resolve_login(url: Url, endpoint: Endpoint, security: SecurityOptions) -> Login | None:
    """Determine the login of a server that shows video.

    Args:
        url: The server's address, which may have a user name and a password.
        endpoint: The result of `resolve_endpoint`.
        security: The server's password file, and whether anonymous access is allowed.

    Returns:
        The login, or None for anonymous access.

    Raises:
        ConfigError: If there is no password, and either `url` has a user name or anonymous access is not allowed.
    """
    if password := url.password or read_password("server", security.server_password_file):
        return Login(url.user or DEFAULT_USER, password)
    remedy = "set UNSHADE_SERVER_PASSWORD or pass `server_password_file`"
    if url.user is not None:
        raise ConfigError(f"{url.address}: has a user name but no password; {remedy}")
    check_anonymous_access(url.address, endpoint, security, remedy)
    return None


def check_anonymous_access(label: str, endpoint: Endpoint, security: SecurityOptions, remedy: str) -> None:
    """Check that a server may run with no password.

    Args:
        label: The server's name in the error message.
        endpoint: Where it listens.
        security: Whether anonymous access is allowed beyond loopback.
        remedy: How to set its password.

    Raises:
        ConfigError: If `endpoint` is beyond loopback and `security` does not allow that.
    """
    if not (security.allow_anonymous or ip_address(endpoint.host).is_loopback):
        raise ConfigError(f"{label}: anyone on the network could connect; {remedy}, or pass `allow_anonymous`")
