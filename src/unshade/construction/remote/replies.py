"""Paid replies on disk."""

import json
import os
from collections.abc import Callable
from pathlib import Path

from unshade.core.atomic import atomic_output

MODERATION_CODES = (
    "moderation_blocked",
    "content_policy_violation",
    "image_content_policy_violation",
    "invalid_prompt",
    "content_filter",
)
"""Error codes, and the reason of an incomplete response, for which a retry would get the same answer."""


def get_failure_code(reply: object) -> str | None:
    """Find why the service did not complete a response that it sent with HTTP status 200.

    Args:
        reply: The parsed JSON body.

    Returns:
        The error code, reason or status; None if the response is complete.
    """
    if not isinstance(reply, dict) or reply.get("status") in (None, "completed"):
        return None
    details = reply.get("error") or reply.get("incomplete_details")
    code = details.get("code") or details.get("reason") if isinstance(details, dict) else None
    return str(code or reply["status"])


def get_retry_reason(body: bytes) -> str | None:
    """Find why a reply must be requested again.

    Args:
        body: The reply as it was received or stored.

    Returns:
        The reason if the reply is truncated or incomplete; None if it is final, even if it is unusable.
    """
    try:
        code = get_failure_code(json.loads(body))
    except ValueError:
        return "truncated JSON" if body.lstrip(b" \r\n\0")[:1] in (b"", b"{") else None
    return None if code in MODERATION_CODES else code


def has_incomplete_reply(case_directory: Path) -> bool:
    """Check a case's stored replies.

    Args:
        case_directory: The case's directory below `cases`.

    Returns:
        True if a reply must be requested again.
    """
    return any(get_retry_reason(path.read_bytes()) for path in case_directory.glob("[!.]*-*.json"))


def fetch_reply(path: Path, max_byte_count: int, request_reply: Callable[[], bytes]) -> bytes:
    """Return the reply stored at `path`, or request it and store it.

    Disk space is allocated before the request, so that a full disk fails before anything is paid for.

    Args:
        path: The reply's file.
        max_byte_count: The space to allocate.
        request_reply: Makes the paid request.

    Returns:
        The reply's body.

    Raises:
        OutputError: If `path` cannot be written.
    """
    if path.exists() and not get_retry_reason(body := path.read_bytes()):
        return body
    # Created here, since `atomic_output` would remove a directory that other workers use when a request fails.
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_output(path) as partial_path, partial_path.open("wb") as file:
        file.write(os.urandom(max_byte_count))  # A compressing file system would allocate nothing for zeros.
        file.flush()
        body = request_reply()
        file.seek(0)
        file.write(body)
        file.truncate()
        os.fsync(file.fileno())
    return body
