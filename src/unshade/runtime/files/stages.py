"""Correct a source's frames. Decoding, correction and the caller's encoding run concurrently."""

import math
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any

import av

from unshade.core.types import FloatArray
from unshade.media.av_frames import (
    allocate_frame,
    convert_to_rgb,
    copy_to_half,
    get_comparison_size,
    get_quarter_turns,
    wrap_av_frame,
)
from unshade.media.frame_images import interleave_planes
from unshade.media.passes import PassName, compute_gain, convert_matte
from unshade.media.pq import PQ_TRANSFER, open_hlg_frame
from unshade.media.sequence_io import SequenceReader
from unshade.media.video_source import FrameOrPacket, VideoSource
from unshade.media.views import View
from unshade.runtime.files.prefetch import prefetch
from unshade.runtime.frame_task import FrameTask
from unshade.runtime.stream import Stream

QUEUE_SIZE = 4
"""The maximum number of frames and packets between two stages."""


@dataclass(frozen=True, kw_only=True)
class FrameWindow:
    """The frames to write, and those around them that the temporal filter needs for the same result as a whole run.

    Attributes:
        context_index: the index, from the start of the trim, of the first frame that is read.
        context_pts: that frame's timestamp, or None if no frame was skipped.
        first_pts: the lowest timestamp to write.
        last_pts: the highest timestamp to write.
        context_end_pts: the timestamp of the last frame that is read.
    """

    context_index: int = 0
    context_pts: int | None = None
    first_pts: float = -math.inf
    last_pts: float = math.inf
    context_end_pts: float = math.inf


class WindowError(Exception):
    """The source does not have the frame that `FrameWindow.context_pts` names."""


@dataclass
class CorrectedFrame:
    """A frame to write, with its compositing passes in the orientation of its planes."""

    frame: av.VideoFrame
    passes: dict[PassName, FloatArray] = field(default_factory=dict)


@dataclass
class _PendingFrame:
    """`last_steps` complete `output` once `corrected` has been corrected in place."""

    corrected: av.VideoFrame
    output: av.VideoFrame
    last_steps: ExitStack
    original: av.VideoFrame | None


def correct_frames(
    stream: Stream,
    source: VideoSource,
    convert: Callable[[av.VideoFrame], av.VideoFrame],
    window: FrameWindow,
    *,
    view: View,
    passes: Collection[PassName] = (),
) -> Generator["CorrectedFrame | av.Packet[Any]", None, None]:
    """Read and correct frames. The caller must close the generator before it closes `source`.

    Args:
        stream: corrects the frames.
        source: a source whose next frame is the first of `window`.
        convert: converts a decoded frame to a plain planar format.
        window: the frames to read and to yield.
        view: what the frames show.
        passes: the passes to compute.

    Yields:
        The frames, and the packets of the other tracks, in the source's order.

    Raises:
        WindowError: the source's first frame is not the one that `window` expects.
    """
    quarter_turns = get_quarter_turns(source.get_display_matrix())
    stream.frame_index = source.skipped_frames + window.context_index

    def create_task(item: FrameOrPacket) -> FrameTask[Any]:
        if not isinstance(item, av.VideoFrame):
            return FrameTask(None, item)
        task = create_frame_task(convert(item), quarter_turns, view, passes)
        if isinstance(source, SequenceReader):  # A frame that could not be read has a mask too.
            task.frame_index = source.skipped_frames + (item.pts or 0)
        return task

    def finish_tasks(tasks: Iterator[FrameTask[Any]]) -> Iterator["CorrectedFrame | av.Packet[Any]"]:
        for task in tasks:
            if task.frame is None:
                yield task.payload
            elif window.first_pts <= task.payload.corrected.pts <= window.last_pts:
                yield finish_frame_task(task, is_linear=source.is_linear)

    # The stream starts tasks only while it is iterated, so it gets a thread that never waits for the encoder.
    with (
        prefetch(map(create_task, _read_window(source, window)), QUEUE_SIZE) as tasks,
        closing(stream.process_tasks(tasks, look_ahead=True)) as finished_tasks,
        prefetch(finish_tasks(finished_tasks), QUEUE_SIZE) as items,
    ):
        yield from items


def create_frame_task(
    frame: av.VideoFrame, quarter_turns: int, view: View, passes: Collection[PassName] = ()
) -> FrameTask[_PendingFrame]:
    """Prepare a frame for a stream.

    Args:
        frame: a plain planar frame, which is modified.
        quarter_turns: the anticlockwise quarter turns that make it upright.
        view: what the result shows.
        passes: the passes to compute.

    Returns:
        The task to process, and then to pass to `finish_frame_task`.
    """
    is_matte = view == "matte"
    last_steps = ExitStack()
    output = frame
    if view == "compare":
        output = allocate_frame(frame, *get_comparison_size(frame.width, frame.height, quarter_turns))
        copy_to_half(frame, output, quarter_turns, right=False)
        last_steps.callback(copy_to_half, frame, output, quarter_turns, right=True)
    original = None
    if "gain" in passes:
        original = convert_to_rgb(frame, "gbrp16le")
        if original is frame:
            original = av.VideoFrame.from_ndarray(frame.to_ndarray().copy(), frame.format.name)
    frame.make_writable()  # The decoder predicts later frames from this one's memory.
    if frame.color_trc == PQ_TRANSFER:
        planes = last_steps.enter_context(open_hlg_frame(frame, quarter_turns, is_matte=is_matte))
    else:
        planes = wrap_av_frame(frame, quarter_turns)
    payload = _PendingFrame(frame, output, last_steps, original)
    return FrameTask(planes, payload, show_matte=is_matte, needs_full_matte="matte" in passes)


def finish_frame_task(task: FrameTask[_PendingFrame], *, is_linear: bool = False) -> CorrectedFrame:
    """Return the result of a processed `task`. `is_linear` is as for `compute_gain`."""
    pending = task.payload
    pending.last_steps.close()
    result = CorrectedFrame(pending.output)
    if task.full_matte is not None:
        result.passes["matte"] = convert_matte(task.full_matte)
    if pending.original:
        corrected = interleave_planes(convert_to_rgb(pending.corrected, "gbrp16le"))
        result.passes["gain"] = compute_gain(interleave_planes(pending.original), corrected, is_linear=is_linear)
    return result


def _read_window(source: VideoSource, window: FrameWindow) -> Iterator[FrameOrPacket]:
    expected_pts = window.context_pts
    for item in source:
        pts = item.pts if isinstance(item, av.VideoFrame) else None
        if pts is not None:
            if expected_pts not in (None, pts):
                raise WindowError
            expected_pts = None
        yield item
        if pts is not None and pts >= window.context_end_pts:
            return
    if expected_pts is not None:
        raise WindowError
