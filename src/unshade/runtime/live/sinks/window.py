"""A window that shows the input on the left, the output on the right, and the status line."""

import os
from dataclasses import replace

from unshade.errors import LiveError
from unshade.runtime.live.gst import Gst, has_element, make_missing_element_error, parse_pipeline
from unshade.runtime.live.sinks.base import OutputFrame
from unshade.runtime.live.sinks.pipeline import PipelineSink

TEXT_OVERLAY = 'textoverlay shaded-background=true font-desc="Sans 9"'


def has_display() -> bool:
    """Check the environment for a display.

    Returns:
        True if DISPLAY or WAYLAND_DISPLAY is set.
    """
    return bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def _find_video_sink() -> str:
    """Return the first element that can open the display. `autovideosink` would silently fall back to a fakesink."""
    if has_display():
        names = ["xvimagesink", "ximagesink", "waylandsink"] if os.environ.get("DISPLAY") else ["waylandsink"]
        installed_names = [name for name in names if has_element(name)]
        if not installed_names:
            raise make_missing_element_error("ximagesink")
        for name in installed_names:
            element = parse_pipeline(name)
            state_change = element.set_state(Gst.State.READY)
            element.set_state(Gst.State.NULL)
            if state_change != Gst.StateChangeReturn.FAILURE:
                return name
    raise LiveError("window: no display can be opened; choose another sink with `to`")


class WindowSink(PipelineSink):
    """Displays frames in a window. Closing the window ends the session.

    Args:
        split: Whether to show the input in the left half.

    Raises:
        LiveError: If no display can be opened.
        MissingDependencyError: If no video sink element is installed.
    """

    def __init__(self, *, split: bool) -> None:
        overlays = f"{TEXT_OVERLAY} name=status valignment=top halignment=left"
        if split:
            overlays += f" ! {TEXT_OVERLAY} text=Before valignment=bottom halignment=left"
            overlays += f" ! {TEXT_OVERLAY} text=After valignment=bottom halignment=right"
        description = f"videoconvert ! videoscale ! {overlays} ! {_find_video_sink()} sync=false"
        super().__init__("window", description, queue_size=1)
        self._split = split

    def push_frame(self, frame: OutputFrame) -> None:
        super().push_frame(_compose_split_frame(frame) if self._split else frame)

    def show_status(self, status: str) -> None:
        self.pipeline.get_by_name("status").set_property("text", status)


def _compose_split_frame(frame: OutputFrame) -> OutputFrame:
    """Return a copy of `frame` with the input in its left half, split at an even column to keep chroma aligned."""
    buffer = frame.buffer.copy_deep()
    frame_width = frame.layout.size[0]
    with (
        frame.layout.map_planes(buffer, writable=True) as planes,
        frame.layout.map_planes(frame.input_buffer, writable=False) as input_planes,
    ):
        for index in range(len(planes)):  # By index, so that no view of a plane outlives the mapping.
            split_column = frame_width // 4 * 2 * planes[index].shape[1] // frame_width
            planes[index][:, :split_column] = input_planes[index][:, :split_column]
    return replace(frame, buffer=buffer)
