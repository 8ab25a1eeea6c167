"""The level and message of the ROS 2 node's diagnostics. It does not import ROS."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from unshade.runtime.live.frame_queue import MAX_LOSS_FRACTION
from unshade.runtime.live.reports import RecentReport


class Health(NamedTuple):
    """A diagnostic status. `level` is the name of a constant of `DiagnosticStatus`."""

    level: Literal["OK", "WARN", "ERROR"]
    message: str


@dataclass(frozen=True, kw_only=True)
class InputState:
    """The state of the image subscription.

    Attributes:
        topic: Its name after remapping.
        has_publisher: Whether it has a publisher now.
        has_received: Whether a frame has arrived since a publisher last appeared.
        silent_seconds: The time since the last frame, or since a publisher appeared if that is later.
        recent_lost_count: The number of frames that the middleware lost in the last few seconds.
        image_error: Why an image was unreadable since the last check, or empty.
    """

    topic: str
    has_publisher: bool
    has_received: bool
    silent_seconds: float
    recent_lost_count: int = 0
    image_error: str = ""


def check_health(state: InputState, recent: RecentReport, frame_timeout: float) -> Health:
    """Report the most serious problem, or else the frame rate.

    Args:
        state: The state of the input.
        recent: The outputs and drops of the last few seconds.
        frame_timeout: The seconds with no frame after which the camera counts as stopped.

    Returns:
        The status.
    """
    if state.image_error:
        return Health("ERROR", state.image_error)
    if not state.has_publisher and state.has_received:
        return Health("WARN", f"the camera stopped: the publisher of {state.topic} is gone")
    if not state.has_publisher:
        return Health("WARN", f"nothing publishes {state.topic}; remap image_raw to your camera")
    if state.silent_seconds > frame_timeout and state.has_received:
        return Health("WARN", f"the camera stopped: no frame on {state.topic} for {state.silent_seconds:.0f} s")
    if state.silent_seconds > frame_timeout:
        return Health("WARN", f"{state.topic} has a publisher, but no frames arrive; check its QoS against input_qos")
    lost_count = state.recent_lost_count
    dropped_count = recent["frames_dropped"] + lost_count
    frame_count = recent["frames_out"] + dropped_count
    if dropped_count > MAX_LOSS_FRACTION * frame_count:
        message = f"dropped {dropped_count} of {frame_count} frames in the last {max(1, recent['seconds']):.0f} s"
        cause = f"; the middleware lost {lost_count} of them: see Large images in docs/ros.md" if lost_count else ""
        return Health("WARN", message + cause)
    return Health("OK", f"{recent['fps']:.1f} FPS")
