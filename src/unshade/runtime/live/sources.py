"""The GStreamer pipeline for each type of source. Each ends in an appsink named `frames`."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from unshade.core.types import Size
from unshade.core.urls import Url
from unshade.errors import ConfigError, LiveError
from unshade.runtime.live.buffers import SUPPORTED_CAPS
from unshade.runtime.live.camera_caps import is_mjpeg, select_camera_caps
from unshade.runtime.live.camera_clients import configure_http_client, configure_rtsp_clients
from unshade.runtime.live.credentials import SecurityOptions, read_password
from unshade.runtime.live.gst import Gst, format_bus_error, has_element, parse_pipeline
from unshade.runtime.live.options import SourceOptions
from unshade.runtime.live.srt import build_srt_uri, configure_srt_element
from unshade.runtime.live.urls import is_pipeline_description, redact_address

APPSINK = "appsink name=frames enable-last-sample=false emit-signals=true"
CAMERA_PATTERN = re.compile(r"\b(rtspsrc|v4l2src|nvarguscamerasrc|libcamerasrc)\b|\brtsps?://")
CSI_PATTERN = re.compile(r"csi(?::(?://)?(\d{1,3}))?(?:,(\d{1,5})x(\d{1,5})@([1-9]\d{0,2}))?")
"""`csi[:SENSOR][,WIDTHxHEIGHT@FPS]`."""
CSI_DEFAULT_SIZE = (1920, 1080)
CSI_DEFAULT_FPS = 30
JITTER_BUFFER_MS = 100
"""How long an RTSP source buffers packets in order to reorder them."""


@dataclass(frozen=True, kw_only=True)
class Source:
    """A GStreamer source and its reconnection policy.

    Attributes:
        name: Its label in messages, with no credentials.
        build_pipeline: Creates a new pipeline. It is called again for each reconnection.
        is_endless: Whether an end of stream is a disconnection, as for a camera, instead of the end of the run.
        can_reconnect: Whether to reconnect after an error.
        is_remote: Whether to retry the first connection too, since the server may still be starting.
        is_file: Whether it reads a file, and so can be paused without losing frames.
    """

    name: str
    build_pipeline: Callable[[], Any]
    is_endless: bool = True
    can_reconnect: bool = True
    is_remote: bool = False
    is_file: bool = False


def parse_source(address: str, security: SecurityOptions, options: SourceOptions | None = None) -> Source | Path:
    """Determine the type of a source from its address.

    Args:
        address: A V4L2 camera's index or device, `csi`, a URL, a pipeline description, or a file path.
        security: The camera's password and certificate.
        options: The requested size and frame rate.

    Returns:
        A GStreamer source, or the path of a file.

    Raises:
        ConfigError: If `address` is an invalid or unsupported URL, or the password file is invalid.
    """
    options = options or SourceOptions()
    tail = _describe_tail(options.size)
    read_password("camera", security.camera_password_file)  # Reject an invalid file before the first connection.
    if address.isdecimal() or address.startswith(("/dev/video", "/dev/v4l/")):
        device = f"/dev/video{address}" if address.isdecimal() else address
        return Source(name=address, build_pipeline=partial(_build_v4l2_pipeline, device, options, tail))
    if match := CSI_PATTERN.fullmatch(address):
        sensor_id, width, height, fps = map(int, match.groups("0"))
        size = (width, height) if width else options.size or CSI_DEFAULT_SIZE
        fps = fps or math.ceil(options.fps or CSI_DEFAULT_FPS)
        return Source(name=address, build_pipeline=partial(_build_csi_pipeline, sensor_id, size, fps, tail))
    if url := Url.parse(address):
        scheme = url.address.partition(":")[0]
        if scheme in ("rtsp", "rtsps"):
            _load_h264_decoder()
            build_pipeline = partial(_build_rtsp_pipeline, url, security, tail)
        elif scheme in ("http", "https"):
            build_pipeline = partial(_build_mjpeg_pipeline, url, security, tail)
        elif scheme == "srt":
            build_pipeline = partial(_build_srt_pipeline, build_srt_uri(url, security), tail)
        else:
            raise ConfigError(
                "only rtsp(s)://, http(s):// and srt:// are opened as URLs; use a GStreamer description for others"
            )
        return Source(name=redact_address(address), build_pipeline=build_pipeline, is_remote=True)
    if is_pipeline_description(address):
        is_file = bool(re.search(r"filesrc\b|\bfile://", address))
        return Source(
            name=redact_address(address),
            build_pipeline=partial(_build_custom_pipeline, address, security, tail),
            is_endless=bool(CAMERA_PATTERN.search(address)) and "num-buffers" not in address,
            can_reconnect=not is_file,
            is_file=is_file,
        )
    return Path(address)


def _describe_tail(size: Size | None) -> str:
    """Return the elements that follow a source's decoder."""
    if size is None:
        return f"videoconvert ! {SUPPORTED_CAPS} ! {APPSINK}"
    return (
        f"videoscale add-borders=false ! videoconvert ! {SUPPORTED_CAPS},width={size[0]},height={size[1]} ! {APPSINK}"
    )


def _describe_decoder() -> str:
    """A Jetson's hardware decoder outputs NVMM memory, which only nvvidconv reads."""
    return "decodebin ! nvvidconv" if has_element("nvvidconv") else "decodebin"


def _load_h264_decoder() -> None:
    """Load the likely decoder's plugin now. Frames that arrive while it loads would come in a burst, and be dropped."""
    decoders = Gst.ElementFactory.list_get_elements(Gst.ELEMENT_FACTORY_TYPE_DECODER, Gst.Rank.MARGINAL)
    caps = Gst.Caps.from_string("video/x-h264")
    if candidates := Gst.ElementFactory.list_filter(decoders, caps, Gst.PadDirection.SINK, False):
        max(candidates, key=lambda factory: factory.get_rank()).load()


def _query_v4l2_caps(device: str) -> Any:
    """Open a V4L2 device, and return the caps of all its modes."""
    if not Path(device).exists():
        devices = ", ".join(sorted(map(str, Path("/dev").glob("video*"))))
        raise LiveError("no such camera; " + (f"there are {devices}" if devices else "is it plugged in?"))
    pipeline = parse_pipeline("v4l2src name=camera ! fakesink")
    camera = pipeline.get_by_name("camera")
    camera.set_property("device", device)
    try:
        if pipeline.set_state(Gst.State.READY) == Gst.StateChangeReturn.FAILURE:
            raise LiveError(format_bus_error(pipeline.get_bus().pop_filtered(Gst.MessageType.ERROR)))
        return camera.get_static_pad("src").query_caps(None)
    finally:
        pipeline.set_state(Gst.State.NULL)


def _build_v4l2_pipeline(device: str, options: SourceOptions, tail: str) -> Any:
    caps = select_camera_caps(_query_v4l2_caps(device), options)
    # On a Jetson, decodebin would select a JPEG decoder whose NVMM output videoconvert cannot read.
    decoder = "jpegdec" if is_mjpeg(caps) else "identity"
    pipeline = parse_pipeline(f"v4l2src name=camera ! capsfilter name=mode ! {decoder} ! {tail}")
    pipeline.get_by_name("camera").set_property("device", device)
    pipeline.get_by_name("mode").set_property("caps", caps)
    return pipeline


def _build_csi_pipeline(sensor_id: int, size: Size, fps: int, tail: str) -> Any:
    caps = f"video/x-raw(memory:NVMM),width={size[0]},height={size[1]},framerate={fps}/1"
    return parse_pipeline(
        f"nvarguscamerasrc sensor-id={sensor_id} ! {caps} ! nvvidconv ! video/x-raw,format=NV12 ! {tail}"
    )


def _build_rtsp_pipeline(url: Url, security: SecurityOptions, tail: str) -> Any:
    receiver = f"rtspsrc name=camera protocols=tcp latency={JITTER_BUFFER_MS}"
    pipeline = parse_pipeline(f"{receiver} ! application/x-rtp,media=video ! {_describe_decoder()} ! {tail}")
    camera = pipeline.get_by_name("camera")
    camera.set_property("location", url.address)
    camera.set_property("user-id", url.user)
    camera.set_property("user-pw", url.password)
    camera.connect("select-stream", lambda _, index, caps: "media=(string)video" in caps.to_string())
    configure_rtsp_clients(pipeline, security)
    return pipeline


def _build_mjpeg_pipeline(url: Url, security: SecurityOptions, tail: str) -> Any:
    receiver = "souphttpsrc name=camera is-live=true do-timestamp=true retries=0"
    pipeline = parse_pipeline(f"{receiver} ! multipartdemux single-stream=true ! image/jpeg ! jpegdec ! {tail}")
    configure_http_client(pipeline.get_by_name("camera"), url, security)
    return pipeline


def _build_srt_pipeline(uri: str, tail: str) -> Any:
    pipeline = parse_pipeline(f"srtsrc name=camera ! tsdemux latency=0 ! {_describe_decoder()} ! {tail}")
    configure_srt_element(pipeline.get_by_name("camera"), uri)
    return pipeline


def _build_custom_pipeline(description: str, security: SecurityOptions, tail: str) -> Any:
    pipeline = parse_pipeline(f"{description} ! {tail}")
    configure_rtsp_clients(pipeline, security)
    return pipeline
