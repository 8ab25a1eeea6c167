"""Configure GStreamer's SRT elements from a URL."""

from typing import Any
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from unshade.core.urls import Url
from unshade.errors import ConfigError
from unshade.runtime.live.credentials import SecurityOptions
from unshade.runtime.live.listeners import check_anonymous_access, resolve_endpoint

PASSPHRASE_LENGTHS = range(10, 80)


def build_srt_uri(url: Url, security: SecurityOptions) -> str:
    """Validate an SRT URL. With an empty host it listens on loopback, where GStreamer would use every interface.

    Args:
        url: `srt://HOST:PORT?PARAMETERS`.
        security: Whether a listener beyond loopback may have no passphrase.

    Returns:
        The value for the element's `uri` property.

    Raises:
        ConfigError: If the port is missing, or the passphrase is invalid or is required and missing.
    """
    label, _, query = url.address.partition("?")
    parts = urlsplit(label)
    parameters = dict(parse_qsl(query.replace("+", "%2B")))
    if not parts.port or url.user is not None:
        raise ConfigError(f"{label}: expected srt://HOST:PORT, optionally with ?mode=listener&passphrase=TEXT")
    if "passphrase" in parameters and len(parameters["passphrase"]) not in PASSPHRASE_LENGTHS:
        raise ConfigError(f"{label}: the passphrase must have 10 to 79 characters")
    authority = parts.netloc
    if parameters.setdefault("mode", "caller" if parts.hostname else "listener") == "listener":
        endpoint = resolve_endpoint(url, parts.port)
        authority = str(endpoint)
        parameters["localaddress"] = endpoint.host
        parameters["localport"] = str(endpoint.port)
        if "passphrase" not in parameters:
            check_anonymous_access(label, endpoint, security, "add ?passphrase=TEXT")
    return f"srt://{authority}?{urlencode(parameters, quote_via=quote)}"


def configure_srt_element(element: Any, uri: str) -> None:
    """Set an `srtsrc`'s or an `srtsink`'s address, and make it report a lost connection as an error.

    Args:
        element: The element.
        uri: The result of `build_srt_uri`.
    """
    element.set_property("uri", uri)
    if element.find_property("auto-reconnect"):  # GStreamer 1.22 added it.
        element.set_property("auto-reconnect", False)
