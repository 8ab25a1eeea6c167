"""Derive each source's own sink addresses from those that all sources have in common."""

import re
from pathlib import Path

from unshade.core.urls import Url
from unshade.errors import ConfigError
from unshade.runtime.live.sinks.factory import parse_file_path
from unshade.runtime.live.sinks.segments import INDEX_FIELD
from unshade.runtime.live.urls import is_pipeline_description, redact_address

NAME_FIELD = "{name}"
DESTINATION_PROPERTY = re.compile(r"\b(location|uri|port|device|socket-path|fd)\s*=")


def expand_sink_address(address: str, source_name: str, *, is_shared: bool, is_segmented: bool) -> str:
    """Make a sink's address specific to one source.

    Args:
        address: The sink, in which `NAME_FIELD` stands for the source's name.
        source_name: The source's name.
        is_shared: Whether other sources have the same address. Without a `NAME_FIELD`, the name is then appended to an
            RTSP path or to a file's stem.
        is_segmented: Whether to append an index field to the stem of a file that has none.

    Returns:
        The address to open.

    Raises:
        ConfigError: If the address is shared, has no `NAME_FIELD`, and is of a type that cannot be derived.
    """
    if is_shared and NAME_FIELD not in address:
        address = _append_name_field(address)
    address = address.replace(NAME_FIELD, source_name)
    path = parse_file_path(address)
    if is_segmented and path and not INDEX_FIELD.search(path.name):
        return _append_to_stem(path, "-%06d")
    return address


def is_segment_pattern(address: str) -> bool:
    """Check whether a sink is a segmented recording.

    Args:
        address: The sink.

    Returns:
        True if it is a file whose name has an index field.
    """
    path = parse_file_path(address)
    return bool(path and INDEX_FIELD.search(path.name))


def _append_to_stem(path: Path, text: str) -> str:
    return str(path.parent / f"{path.stem}{text}{path.suffix}")


def _append_name_field(address: str) -> str:
    if path := parse_file_path(address):
        return _append_to_stem(path, f"-{NAME_FIELD}")
    url = Url.parse("rtsp://" if address == "rtsp" else address)
    if url and url.address.startswith("rtsp://"):
        has_path = url.address.removeprefix("rtsp://").partition("/")[2].strip("/")
        server = "rtsp://" if address == "rtsp" else address
        server = server if server.endswith("://") else server.rstrip("/")
        return f"{server}/{NAME_FIELD}" if has_path else f"{server}/unshade/{NAME_FIELD}"
    if address in ("null", "window", "web") or (url and url.address.startswith("web://")):
        return address
    if not url and is_pipeline_description(address) and not DESTINATION_PROPERTY.search(address):
        return address
    raise ConfigError(
        f"{redact_address(address)}: cannot take several sources; put {NAME_FIELD} in it, "
        "or give each source its own sinks with `config`"
    )
