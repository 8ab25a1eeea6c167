"""Import and initialise GStreamer, and convert its errors to one-line messages with a remedy."""

import ctypes
import re
import sys
from typing import Any

from unshade.errors import AuthenticationError, ConfigError, LiveError, MissingDependencyError, UnshadeError

# GStreamer brings libunwind into the global scope. Unless GCC's unwinder is there first, libraries that load later
# mix the two, and any C++ exception in ONNX Runtime or OpenCV kills the process.
if sys.platform == "linux":
    ctypes.CDLL("libgcc_s.so.1", ctypes.RTLD_GLOBAL)

try:
    import gi

    gi.require_versions({"Gst": "1.0", "GstBase": "1.0", "GstVideo": "1.0"})
    from gi.repository import Gio, GLib, GObject, Gst, GstBase, GstVideo
except (ImportError, ValueError) as import_error:
    raise MissingDependencyError(
        "GStreamer's Python bindings are not installed for this Python; run 'make live' in Unshade's checkout, "
        "or see docs/live.md"
    ) from import_error

__all__ = [
    "GLib",
    "GObject",
    "Gio",
    "Gst",
    "GstBase",
    "GstVideo",
    "convert_bus_error",
    "format_bus_error",
    "format_codec_label",
    "has_element",
    "make_missing_element_error",
    "parse_pipeline",
    "post_error",
]

Gst.init([])

APT_PACKAGES = {
    "gstreamer1.0-plugins-base": "appsrc appsink videoconvert videoscale videotestsrc decodebin uridecodebin",
    "gstreamer1.0-plugins-good": (
        "v4l2src v4l2sink rtspsrc rtph264pay mp4mux qtmux matroskamux videoflip jpegdec "
        "souphttpsrc multipartdemux flvmux"
    ),
    "gstreamer1.0-plugins-bad": "h264parse mpegtsmux tsdemux srtsrc srtsink rtmp2sink",
    "gstreamer1.0-plugins-ugly": "x264enc",
    "gstreamer1.0-x": "textoverlay ximagesink",
    "nvidia-l4t-gstreamer (on a Jetson)": "nvarguscamerasrc nvvidconv",
}
LOGIN_REJECTED = "Unauthorized|Not authorized|No supported authentication"
CERTIFICATE_REJECTED = "certificate is not trusted"
REMEDIES = {
    "busy": "close the other program that is using the camera",
    "Permission denied": "add your user to the 'video' group, or check the file's permissions",
    LOGIN_REJECTED: "check the user name and password",
    CERTIFICATE_REJECTED: "pass the camera's certificate with `camera_certificate`",
    "nvarguscamerasrc": "if the sensor has no 1080p30 mode, name one, as in csi:0,1280x720@60",
    "Unsupported transport": "for a camera that has only UDP, use 'rtspsrc location=URL ! decodebin'",
    "multipartdemux": "an HTTP source must be an MJPEG stream; use a GStreamer description for others",
    "missing a plug-in|No decoder": "install gstreamer1.0-libav and gstreamer1.0-plugins-bad",
}
"""The advice for a bus error, by regular expression. The first match is used."""


def has_element(name: str) -> bool:
    """Look an element up in GStreamer's registry.

    Args:
        name: The name of the element's factory.

    Returns:
        True if the element is installed.
    """
    return Gst.ElementFactory.find(name) is not None


def format_codec_label(name: str, *, is_hardware: bool) -> str:
    """Format an encoder or a decoder for logs and reports.

    Args:
        name: The name of the element or codec.
        is_hardware: Whether it is hardware-accelerated.

    Returns:
        A label such as `x264enc (software)`.
    """
    return f"{name} ({'hardware' if is_hardware else 'software'})"


def make_missing_element_error(name: str) -> MissingDependencyError:
    """Create the error for an element that is not installed.

    Args:
        name: The name of the element's factory.

    Returns:
        An error that names the package to install, if `APT_PACKAGES` lists the element.
    """
    package = next((package for package, names in APT_PACKAGES.items() if name in names.split()), None)
    remedy = f"install {package}" if package else "check the name, or install the plugin that has it"
    return MissingDependencyError(f"GStreamer has no element '{name}'; {remedy}")


def parse_pipeline(description: str) -> Any:
    """Build a pipeline. Set a user's path or URL as a property afterwards, so that it is never parsed as syntax.

    Args:
        description: A pipeline description in `gst-launch-1.0` syntax.

    Returns:
        A `Gst.Pipeline`, or the element itself if `description` has only one.

    Raises:
        MissingDependencyError: If an element is not installed.
        ConfigError: If `description` is invalid.
    """
    context = Gst.ParseContext.new()
    try:
        return Gst.parse_launch_full(description, context, Gst.ParseFlags.FATAL_ERRORS)
    except GLib.Error as error:
        for name in context.get_missing_elements() or ():
            if not has_element(name):  # It also lists an element that has an invalid property.
                raise make_missing_element_error(name) from error
        raise ConfigError(f"the GStreamer description is invalid: {error.message}") from error


def format_bus_error(message: Any) -> str:
    """Format an error from a pipeline's bus.

    Args:
        message: A `Gst.Message` of type ERROR.

    Returns:
        One line with the element's name, the error, its detail, and the remedy if `REMEDIES` has one.
    """
    error, debug = message.parse_error()
    text = f"{message.src.get_name()}: {error.message.rstrip('.')}"
    if debug and ".c(" not in (detail := debug.splitlines()[-1]):  # A C source location is of no use to the user.
        text += f" ({detail.strip()})"
    for pattern, remedy in REMEDIES.items():
        if re.search(pattern, text, re.IGNORECASE):
            text += f"; {remedy}"
            break
    return " ".join(text.split())


def convert_bus_error(message: Any) -> LiveError:
    """Convert an error from a source's bus to an exception.

    Args:
        message: A `Gst.Message` of type ERROR.

    Returns:
        An `AuthenticationError` for a rejected login or certificate, and otherwise a `LiveError`.
    """
    text = format_bus_error(message)
    is_rejected = re.search(f"{LOGIN_REJECTED}|{CERTIFICATE_REJECTED}", text, re.IGNORECASE)
    return AuthenticationError(text) if is_rejected else LiveError(text)


def post_error(element: Any, error: Exception) -> None:
    """Report an exception from a callback on the pipeline's bus. PyGObject would print it and continue.

    Args:
        element: The element that the message is from.
        error: The exception.
    """
    glib_error = GLib.Error.new_literal(Gst.library_error_quark(), str(error), Gst.LibraryError.FAILED)
    debug = "" if isinstance(error, UnshadeError) else type(error).__name__
    element.post_message(Gst.Message.new_error(element, glib_error, debug))
