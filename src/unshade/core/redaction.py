"""Redact credentials and escape terminal control characters in messages."""

import logging
import os
import re
from collections.abc import Iterator
from urllib.parse import unquote

from unshade.core.urls import split_login

MASK = "***"
URL_PREFIX = re.compile(r"(?:--[\w-]+=)?\W*(?:(?:rtsps?|rtmps?|https?|srt)[:;/\\ ]+|[a-z]*:[/\\]+)", re.IGNORECASE)
"""A scheme, with any of its usual typing errors."""
LOGIN = re.compile(r"[^:]*:.*(?=@)", re.DOTALL)
"""A login in an argument that has no scheme."""
EMBEDDED_URL = re.compile(r"""(["'])\w+://(.*?)\1|\w+://(\S*)""", re.DOTALL)
LOGIN_WITH_SPACES = re.compile(r"://([^:/\s]*:[^@/]*\s[^@/]*)@")
"""A login that the shell, or GStreamer's parser, splits into several words."""
SECRET_PARAMETER = re.compile(
    r"""(?:passw\w*|passphrase|pwd?|token|secret|[?&/;_-]\w*(?:pass|key|auth\w*))="""
    r"""(?P<value>"[^"]+"|'[^']+'|[^&\s]+)""",
    re.IGNORECASE,
)
MIN_FRAGMENT_LENGTH = 3
"""A shorter part of a password is masked only in its context, since it would match ordinary words and numbers."""
CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
"""C0 and C1 controls, line separators, and bidirectional overrides."""


def escape_control_characters(text: str) -> str:
    """Make text safe to print on one line of a terminal.

    Args:
        text: Any text, such as a file name.

    Returns:
        `text`, with each control character as its Python escape sequence.
    """
    return CONTROL_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def redact_secrets(message: str, *arguments: str) -> str:
    """Mask the credentials that the user typed, wherever a message repeats them.

    Args:
        message: The text to print, which may come from a library.
        arguments: Command-line arguments: URLs, mistyped or not, GStreamer descriptions, or anything else.

    Returns:
        `message`, with each login and secret parameter replaced by `MASK`.
    """
    logins = [login for argument in arguments for login in _find_logins(argument) if login]
    logins += LOGIN_WITH_SPACES.findall(" ".join(arguments))
    parameters = [match for argument in arguments for match in SECRET_PARAMETER.finditer(argument)]
    user_names = [login for login in logins if login.isalnum()]
    logins = [login for login in logins if not login.isalnum()]
    for match in parameters:
        message = message.replace(match[0], match[0].removesuffix(match["value"]) + MASK)
    passwords = [match["value"].strip("\"'") for match in parameters]
    passwords += [login.partition(":")[2] for login in logins]
    # A message may contain a secret decoded, quoted by repr, normalised as a path, or split by a parser.
    fragments = {part for password in passwords for part in (password, *re.split(r"[!\s/@]", password))}
    secrets = {
        variant
        for secret in (*logins, *(part for part in fragments if len(part) >= MIN_FRAGMENT_LENGTH))
        for variant in (secret, unquote(secret), repr(secret)[1:-1], re.sub("/+", "/", secret))
    }
    for secret in sorted(secrets, key=len, reverse=True):
        message = re.sub(rf"(?<![a-zA-Z0-9]){re.escape(secret)}(?![a-zA-Z0-9])", MASK, message)
    for user_name in user_names:  # It may be an ordinary word, or a login whose colon was left out.
        message = message.replace(f"{user_name}@", f"{MASK}@")
    return message


def _find_logins(argument: str) -> Iterator[str]:
    if prefix := URL_PREFIX.match(argument):
        locations = [argument[prefix.end() :]]
    else:
        locations = [match[2] or match[3] or "" for match in EMBEDDED_URL.finditer(argument)]
    if ":/" not in argument and os.path.lexists(argument):
        return
    if not locations and (login := LOGIN.match(argument)):
        yield login[0]
    for location in locations:
        try:
            yield split_login(location)[0]
        except ValueError:
            # The password's position is unknown, so mask everything up to the last possible host's path.
            head, separator, tail = location.rpartition("@")
            yield head + separator + tail.partition("/")[0]
            yield head


class RedactionFilter(logging.Filter):
    """Masks the secrets in each record's message.

    Args:
        sources: Further texts, such as command-line arguments, whose secrets a message may quote.
    """

    def __init__(self, *sources: str) -> None:
        super().__init__()
        self._sources = sources

    def filter(self, record: logging.LogRecord) -> bool:
        record.msg = redact_secrets(record.getMessage(), *self._sources)
        record.args = None
        return True
