"""A frame to correct in place, with what a transport needs to get back."""

from dataclasses import KW_ONLY, dataclass
from typing import Generic, TypeVar

from unshade.core.frame import Frame
from unshade.core.types import BoolMask, FloatArray, UIntArray

Payload = TypeVar("Payload")


@dataclass
class FrameTask(Generic[Payload]):
    """The argument and the result of `Stream.process_task`, `submit_task` and `process_tasks`.

    Attributes:
        frame: A frame with writable planes, or None for an item that only keeps its position, such as an audio packet.
        payload: Anything of the caller's.
        frame_index: The frame's index in its source; by default, one more than the previous frame's.
        mask: The network's mask, in the orientation of the planes; by default, the stream's.
        show_matte: Whether to overwrite the frame with its matte instead of correcting it.
        needs_full_matte: Whether to set `full_matte`.
        matte: A result: the matte at the network's input size, in 0..1. It is None in the tiled mode. Do not modify it.
        full_matte: A result: the matte at the frame's size, as uint16 from 0 to 65535, which follows the frame's edges.
        is_idle: A result: whether the frame reused an earlier prediction.
    """

    frame: Frame | None
    payload: Payload
    _: KW_ONLY
    frame_index: int | None = None
    mask: BoolMask | None = None
    show_matte: bool = False
    needs_full_matte: bool = False
    matte: FloatArray | None = None
    full_matte: UIntArray | None = None
    is_idle: bool = False
