"""The `scaled` mode's first half on the CPU, from a frame to its filtered gain field, for several frames at once.

Each frame runs on its own thread, and waits for its predecessor only at two short steps: the test for an idle scene,
and the temporal filter. The results do not depend on the number of threads.
"""

from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unshade.core.frame import Frame
from unshade.core.gain_field import GainField
from unshade.core.types import BoolMask, FloatArray
from unshade.runtime.ops.numpy_ops import NumpyOps
from unshade.runtime.pipeline.base import resize_network_mask
from unshade.runtime.pipeline.downsample import downsample_frame
from unshade.runtime.pipeline.scaled import predict_gain_field
from unshade.runtime.pipeline.temporal_filter import FilterState, filter_gain_field

IDLE_CHANGE_LIMITS = (0.004, 0.03)
"""The range of the largest change of a downsampled pixel's luma, in 0..1, that can be noise."""
NOISE_PEAK_RATIO = 10
"""Within that range, noise peaks at under this multiple of the mean change. For Gaussian noise, the ratio is 6."""
LUMA_WEIGHTS = np.array([0.25, 0.65, 0.1], np.float32)
"""Between those of BT.601 and BT.709."""


class NetworkInput(NamedTuple):
    """The image and the mask that the network last ran on."""

    image: FloatArray
    mask: NDArray[Any] | None


class Analysis(NamedTuple):
    """A frame's gain field.

    Attributes:
        predicted: The network's result.
        state: The temporal filter's result.
        is_idle: Whether `predicted` is an earlier frame's, since the scene has not changed.
    """

    predicted: GainField
    state: FilterState
    is_idle: bool


@dataclass(frozen=True)
class FrameFutures:
    """What a frame passes to the next, each part as soon as it is known. A part is None if the frame failed."""

    network_input: Future[NetworkInput | None] = field(default_factory=Future)
    analysis: Future[Analysis | None] = field(default_factory=Future)


def is_scene_idle(current: NetworkInput, reference: NetworkInput) -> bool:
    """Return True if `current` differs from `reference` only by noise, which is spread evenly and is small."""
    if current.mask is not None and not np.array_equal(current.mask, np.asarray(reference.mask)):
        return False
    # Subsampled chroma keeps far more of its noise, and a shadow always changes luma.
    luma_change = np.abs(np.einsum("c,chw->hw", LUMA_WEIGHTS, current.image - reference.image))
    peak_change = float(luma_change.max())
    if peak_change > IDLE_CHANGE_LIMITS[1]:
        return False
    mean_change = float(luma_change.mean())
    return peak_change <= max(IDLE_CHANGE_LIMITS[0], NOISE_PEAK_RATIO * mean_change)


def analyse_frame(
    ops: NumpyOps,
    frame: Frame,
    mask: BoolMask | None,
    previous: FrameFutures | None,
    frame_futures: FrameFutures,
    *,
    skips_idle: bool,
) -> Analysis:
    """Compute a frame's gain field.

    Args:
        ops: The CPU's operations.
        frame: The frame, which is not modified.
        mask: A mask of any resolution in the orientation of the planes, or None.
        previous: The previous frame's `frame_futures`, or None. That frame's analysis must have started.
        frame_futures: Receives this frame's results.
        skips_idle: Whether an idle scene reuses the last prediction.

    Returns:
        The analysis.
    """
    try:
        size = ops.info.get_input_size(*frame.size)
        with ops.time_stage("shrink"):
            current = NetworkInput(downsample_frame(ops, frame, size), resize_network_mask(ops.info, mask, size))
        reference = previous.network_input.result() if previous and skips_idle else None
        is_idle = reference is not None and is_scene_idle(current, reference)
        frame_futures.network_input.set_result(reference if is_idle else current)
        last = previous.analysis.result() if previous and is_idle else None
        if last:
            predicted = GainField(current.image, last.predicted.gain, last.predicted.matte)
        else:
            predicted = predict_gain_field(ops, *current, frame.quarter_turns)
        is_idle = last is not None
        state = FilterState(predicted, np.float32(0), np.float32(0))
        if previous and (last := previous.analysis.result()):
            with ops.time_stage("filter"):
                state = filter_gain_field(ops, predicted, last.state, np.float32(1))
        analysis = Analysis(predicted, state, is_idle)
        frame_futures.analysis.set_result(analysis)
        return analysis
    finally:
        for future in (frame_futures.network_input, frame_futures.analysis):
            if not future.done():
                future.set_result(None)
