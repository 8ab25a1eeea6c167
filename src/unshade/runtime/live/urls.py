"""Classify and redact addresses. An address is the text that selects a source or a sink."""

import os
import re
from pathlib import Path

from unshade.core.redaction import MASK, redact_secrets
from unshade.core.urls import Url
from unshade.media.file_types import VIDEO_SUFFIXES
from unshade.runtime.live.gst import has_element

RTMP_STREAM_KEY = re.compile(r"^(rtmps?://[^/]*/.*/)[^/]+/?$")


def is_pipeline_description(address: str) -> bool:
    """Distinguish a GStreamer pipeline description from a file path.

    Args:
        address: A source or a sink, as the user typed it.

    Returns:
        True if `address` is not an existing file and has the form of a description.
    """
    if os.path.isfile(address):  # noqa: PTH113  # Path.is_file raises for a long description.
        return False
    segments = address.split("!")
    element_names = [segment.split()[0] for segment in segments if segment.strip()]
    if Path(address).suffix.lower() in VIDEO_SUFFIXES:
        # A description ends in a video extension only within a property's value.
        return bool(re.search(r"\w\s+[\w-]+\s*=", segments[-1])) and any(map(has_element, element_names))
    return " ! " in address or any(map(has_element, element_names[:1]))


def redact_address(address: str) -> str:
    """Make the label of a source or a sink, for logs and reports.

    Args:
        address: A source or a sink, as the user typed it.

    Returns:
        A URL without its credentials, query and stream key; a description without its properties; or else `address`.

    Raises:
        ConfigError: If `address` is a URL with an invalid host or port.
    """
    if url := Url.parse(address):
        label = url.address.partition("?")[0]
        return redact_secrets(RTMP_STREAM_KEY.sub(rf"\1{MASK}", label), address)
    if is_pipeline_description(address):
        without_values = re.sub(r""""[^"]*"|'[^']*'|=[^"'\s]\S*""", "", address)
        return " ! ".join(re.split(r"[\s,]", segment.strip())[0] for segment in without_values.split("!"))
    return address
