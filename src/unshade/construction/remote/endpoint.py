"""The service's host and API key. This module does not import the SDK, which a dry run does not need."""

import os
from contextlib import suppress
from urllib.parse import urlsplit

from unshade.errors import ConfigError

API_KEY_VARIABLE = "OPENAI_API_KEY"
DEFAULT_BASE_URL = "https://api.openai.com/v1"


def get_host(base_url: str | None) -> str:
    """Find the host that the SDK will send requests to.

    Args:
        base_url: The service's URL. If it is None, `OPENAI_BASE_URL` or else `DEFAULT_BASE_URL` applies.

    Returns:
        The host name.

    Raises:
        ConfigError: If the URL has no host.
    """
    with suppress(ValueError):
        if host := urlsplit(base_url or os.environ.get("OPENAI_BASE_URL") or DEFAULT_BASE_URL).hostname:
            return host
    raise ConfigError(f"`base_url` or OPENAI_BASE_URL: expected a URL such as {DEFAULT_BASE_URL}")


def get_api_key() -> str:
    """Read the API key from the environment.

    Returns:
        The key, without surrounding whitespace.

    Raises:
        ConfigError: If it is missing, or is not printable ASCII.
    """
    api_key = os.environ.get(API_KEY_VARIABLE, "").strip()
    if not api_key:
        raise ConfigError(f"{API_KEY_VARIABLE} is not set; set it, or pass `editor=local` `judge=local`")
    if not (api_key.isascii() and api_key.isprintable()):
        raise ConfigError(f"{API_KEY_VARIABLE} contains characters that are not printable ASCII; copy it again")
    return api_key
