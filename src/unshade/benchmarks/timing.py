"""Time a function, after a warm-up."""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, takewhile
from typing import Any

from unshade.runtime.statistics import LatencyHistogram, SpeedReport, build_speed_report
from unshade.runtime.stream import Stream

MAX_WARM_UP_CALLS = 5
MAX_WARM_UP_SECONDS = 1.0


def time_calls(function: Callable[[Any], object], frames: Sequence[Any], seconds: float) -> LatencyHistogram:
    """Call a function repeatedly, and record the duration of each call after the warm-up.

    Args:
        function: Takes one frame.
        frames: The inputs. They are used forwards and then backwards, so that motion is continuous.
        seconds: The minimum total duration of the timed calls. If it is positive, at least one call is timed.

    Returns:
        The duration of each timed call.
    """
    frame_cycle = _cycle_frames(frames)
    warm_up_deadline = time.perf_counter() + MAX_WARM_UP_SECONDS
    for _ in range(MAX_WARM_UP_CALLS):
        function(next(frame_cycle))
        if time.perf_counter() > warm_up_deadline:
            break
    latencies = LatencyHistogram()
    while latencies.seconds < seconds:
        frame = next(frame_cycle)
        start_time = time.perf_counter()
        function(frame)
        latencies.add(time.perf_counter() - start_time)
    return latencies


def time_frames_in_flight(stream: Stream, frames: Sequence[Any], pixel_format: str, seconds: float) -> SpeedReport:
    """Time `Stream.process_frames` by the clock, after a warm-up.

    Args:
        stream: The stream, whose report is reset.
        frames: As for `time_calls`.
        pixel_format: The format of `frames`.
        seconds: How long to supply frames for, after the first.
    """
    list(stream.process_frames(frames[: stream.threads], pixel_format))
    stream.reset_report()
    start_time = time.perf_counter()
    indexed_frames = takewhile(
        lambda entry: not entry[0] or time.perf_counter() < start_time + seconds, enumerate(_cycle_frames(frames))
    )
    for _ in stream.process_frames((frame for _, frame in indexed_frames), pixel_format):
        pass
    return build_speed_report(stream.latencies, time.perf_counter() - start_time)


def _cycle_frames(frames: Sequence[Any]) -> Iterator[Any]:
    return cycle([*frames, *frames[-2:0:-1]])
