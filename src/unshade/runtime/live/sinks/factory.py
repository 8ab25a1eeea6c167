"""Create a sink from its address."""

import re
from pathlib import Path

from unshade.core.urls import Url
from unshade.errors import ConfigError, LiveError
from unshade.runtime.live.sinks.appsrc import DEFAULT_QUEUE_SIZE, FIXED_SIZE_FILTER
from unshade.runtime.live.sinks.base import Sink, SinkContext
from unshade.runtime.live.sinks.file import RECORDING_QUEUE_SIZE, FileSink
from unshade.runtime.live.sinks.network import NetworkSink
from unshade.runtime.live.sinks.pipeline import PipelineSink
from unshade.runtime.live.sinks.segments import INDEX_FIELD, SegmentSink
from unshade.runtime.live.sinks.window import WindowSink
from unshade.runtime.live.urls import is_pipeline_description, redact_address

SERVER_KEYWORDS = ("rtsp", "web")
"""Each is short for its scheme with an empty host."""


def parse_file_path(address: str) -> Path | None:
    """Determine whether an address is a file path.

    Args:
        address: A source or a sink, as the user typed it.

    Returns:
        The path, or None if `address` is a sink's keyword, a V4L2 device, a URL or a pipeline description.

    Raises:
        ConfigError: If `address` is a URL with an invalid host or port.
    """
    is_reserved = address in ("null", "window", *SERVER_KEYWORDS) or address.startswith("/dev/video")
    return None if is_reserved or Url.parse(address) or is_pipeline_description(address) else Path(address)


def open_sink(address: str, context: SinkContext) -> Sink:
    """Create the sink that an address selects.

    Args:
        address: `null`, `window`, `rtsp`, `web`, a URL, a V4L2 device, a pipeline description, or a file path.
        context: The session that the sink belongs to.

    Returns:
        A sink that is ready for its first frame.

    Raises:
        ConfigError: If `address` is invalid or unsupported.
        LiveError: If the display, device or port cannot be opened.
        MissingDependencyError: If a GStreamer element is not installed.
    """
    if path := parse_file_path(address):
        if INDEX_FIELD.search(path.name):
            return SegmentSink(path, context.options)
        return FileSink(path, overwrite=context.options.overwrite)
    if address == "null":
        return Sink("null")
    if address == "window":
        return WindowSink(split=context.options.split)
    if address.startswith("/dev/video"):
        return _open_v4l2_sink(address)
    if url := Url.parse(f"{address}://" if address in SERVER_KEYWORDS else address):
        return _open_url_sink(url, context)
    return _open_custom_sink(address)


def _open_url_sink(url: Url, context: SinkContext) -> Sink:
    scheme = url.address.partition(":")[0]
    if scheme == "rtsp":
        from unshade.runtime.live.sinks.rtsp_server import RtspServerSink  # Its typelib is optional.

        return RtspServerSink(url, context)
    if scheme == "web":
        from unshade.runtime.live.sinks.web import WebSink

        return WebSink(url, context)
    if scheme in ("rtmp", "rtmps", "srt"):
        return NetworkSink(url, context.security)
    raise ConfigError(
        f"{redact_address(url.address)}: a sink's URL is rtsp://, web://, rtmp(s):// or srt://; "
        "use a GStreamer description for others"
    )


def _open_v4l2_sink(device: str) -> Sink:
    if not Path(device).exists():
        module = f"v4l2loopback exclusive_caps=1 video_nr={device.removeprefix('/dev/video')}"
        raise LiveError(f"{device}: no such device; create it with: sudo modprobe {module}")
    # v4l2loopback's buffer pool is too small for upstream elements to use, so drop the allocation query.
    description = f"{FIXED_SIZE_FILTER} ! identity drop-allocation=true ! v4l2sink name=camera sync=false"
    sink = PipelineSink(device, description, output_format="YUY2")
    sink.pipeline.get_by_name("camera").set_property("device", device)
    return sink


def _open_custom_sink(description: str) -> Sink:
    is_recording = bool(re.search(r"(file|splitmux)sink\b", description))
    queue_size = RECORDING_QUEUE_SIZE if is_recording else DEFAULT_QUEUE_SIZE
    sink = PipelineSink(
        redact_address(description), f"videoconvert ! videoscale ! {description}", queue_size=queue_size
    )
    sink.is_recording = is_recording
    return sink
