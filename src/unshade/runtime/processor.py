"""Run the frame pipeline for one stream: in two halves on the CPU, or as one graph on a GPU and in the tiled mode."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import cv2
import numpy as np

from unshade.core.frame import Frame, get_rgb_encoding
from unshade.core.gain_field import GainField
from unshade.core.types import FloatArray
from unshade.runtime.backends.base import Backend, GraphBackend
from unshade.runtime.frame_task import FrameTask
from unshade.runtime.ops.jit import enable_jit
from unshade.runtime.ops.numpy_ops import NumpyOps
from unshade.runtime.ops.program import Arrays, CompiledGraph, GraphSpec, compile_eager
from unshade.runtime.pipeline.analysis import FrameFutures, analyse_frame
from unshade.runtime.pipeline.base import Pipeline
from unshade.runtime.pipeline.downsample import downsample_frame
from unshade.runtime.pipeline.matte import MATTE_MAX, draw_matte, upsample_matte
from unshade.runtime.pipeline.scaled import ScaledPipeline
from unshade.runtime.pipeline.temporal_filter import FilterState, filter_gain_field
from unshade.runtime.pipeline.upsample import apply_gain_field
from unshade.runtime.regions import RegionWeights
from unshade.runtime.statistics import LatencyHistogram, SharedClock, StageTimer

HEAP_BLOCK_BYTES = 16_000_000


@dataclass
class FrameJob:
    """A task, with the stream's settings at its turn, and its progress.

    Attributes:
        task: The caller's task.
        strength: The factor applied to the log gain.
        weights: Where the correction applies, or None for everywhere.
        is_concurrent: Whether other frames are processed at the same time.
        has_previous_frame: Whether the stream's state is that of the frame before.
        previous: The previous frame's `frame_futures`, until this frame is analysed.
        frame_futures: Receives the analysis. It is None if the job runs as one graph, which it must do in order.
        state: The result of the analysis.
        seconds: The time spent on the job.
        shared_seconds: The same, with time divided among concurrent jobs.
    """

    task: FrameTask[Any]
    strength: float = 1.0
    weights: RegionWeights | None = None
    is_concurrent: bool = False
    has_previous_frame: bool = False
    previous: FrameFutures | None = None
    frame_futures: FrameFutures | None = None
    state: FilterState | None = None
    seconds: float = 0.0
    shared_seconds: float = 0.0


@dataclass
class FrameCounters:
    """The totals of a stream's finished jobs. The durations are sums of `FrameJob.shared_seconds`."""

    latencies: LatencyHistogram = field(default_factory=LatencyHistogram)
    seconds: float = 0.0
    idle_count: int = 0
    idle_seconds: float = 0.0

    def compute_active_fps(self) -> float:
        """Return the rate of the frames that ran the network, or 0 if there are none."""
        active_count = self.latencies.count - self.idle_count
        return round(active_count / (self.seconds - self.idle_seconds), 3) if active_count > 0 else 0.0


class FrameProcessor:
    """One thread creates jobs in order. Any thread may run those with `frame_futures`, started in that order.

    Args:
        backend: The loaded model.
        pipeline_type: The mode.
        skips_idle: Whether an idle scene reuses the last prediction.
        is_single_image: Whether to compile nothing.
    """

    def __init__(
        self, backend: Backend, pipeline_type: type[Pipeline], *, skips_idle: bool, is_single_image: bool
    ) -> None:
        self.stages = StageTimer()
        self.counters = FrameCounters()
        self._backend = backend
        self._pipeline_type = pipeline_type
        self._skips_idle = skips_idle
        self._uses_device = isinstance(backend, GraphBackend) and backend.on_gpu and not is_single_image
        self._clock = SharedClock()
        self._lock = threading.Lock()
        self._layout: object = None
        self._last_frame_futures: FrameFutures | None = None
        self._graph_layout: object = None
        self._compiled_pipeline: tuple[Pipeline, CompiledGraph] | None = None
        if not (is_single_image or backend.on_gpu):
            _compile_loops()

    def reset(self) -> None:
        """Make the next frame the first of a shot."""
        self._layout = None

    def reset_counters(self) -> None:
        """Forget the finished jobs."""
        self.counters = FrameCounters()

    def create_job(
        self, task: FrameTask[Any], strength: float, weights: RegionWeights | None, *, is_concurrent: bool
    ) -> FrameJob:
        """Return the job for the next frame. The arguments are those of `FrameJob`."""
        frame = task.frame
        assert frame is not None
        is_graph = self._pipeline_type is not ScaledPipeline or (self._can_use_device(frame) and not is_concurrent)
        layout = (_describe_layout(frame), is_graph)
        has_previous_frame = layout == self._layout
        previous = self._last_frame_futures if has_previous_frame else None
        self._layout = layout
        self._last_frame_futures = None if is_graph else FrameFutures()
        return FrameJob(task, strength, weights, is_concurrent, has_previous_frame, previous, self._last_frame_futures)

    def run_job(self, job: FrameJob) -> None:
        """Run both halves of a job."""
        self.analyse_job(job)
        self.finish_job(job)

    def analyse_job(self, job: FrameJob) -> None:
        """Set `job.state`, if the job has `frame_futures`."""
        task = job.task
        if task.frame is None or job.frame_futures is None:
            return
        with self._time_job(job):
            network = self._backend.run_concurrently if job.is_concurrent else self._backend.run
            ops = NumpyOps(self._backend.info, network, self.stages)
            _, job.state, task.is_idle = analyse_frame(
                ops, task.frame, task.mask, job.previous, job.frame_futures, skips_idle=self._skips_idle
            )
            job.previous = None

    def finish_job(self, job: FrameJob) -> None:
        """Write the results of an analysed job to its task, and count it."""
        task = job.task
        frame = task.frame
        if frame is None:
            return
        with self._time_job(job):
            ops = NumpyOps(self._backend.info, self._backend.run, self.stages)
            needs_matte = task.needs_full_matte or task.show_matte
            original = frame.copy() if job.weights or needs_matte else frame
            matte: FloatArray | None
            if job.state:
                matte = self._apply_state(ops, job, frame, job.state.gain_field)
            else:
                matte = self._run_graph(job, frame, needs_matte=needs_matte)
            if self._pipeline_type is ScaledPipeline and matte is not None:
                task.matte = job.weights.scale_matte(matte) if job.weights else matte
            if needs_matte and matte is not None:
                task.full_matte = self._upsample_matte(ops, matte, original, job.weights)
                if task.show_matte:
                    draw_matte(task.full_matte, frame)
            if job.weights and not task.show_matte:
                job.weights.blend_frames(original, frame)
        with self._lock:
            counters = self.counters
            counters.latencies.add(job.seconds)
            counters.seconds += job.shared_seconds
            if task.is_idle:
                counters.idle_count += 1
                counters.idle_seconds += job.shared_seconds

    def _apply_state(self, ops: NumpyOps, job: FrameJob, frame: Frame, gain_field: GainField) -> FloatArray:
        if not job.task.show_matte:
            with self.stages.time_stage("apply"):
                gain = gain_field.gain if job.strength == 1 else gain_field.gain * np.float32(job.strength)
                apply_gain_field(ops, replace(gain_field, gain=gain), frame)
        matte: FloatArray = gain_field.matte
        return matte

    def _upsample_matte(self, ops: NumpyOps, matte: FloatArray, frame: Frame, weights: RegionWeights | None) -> Any:
        if self._pipeline_type is ScaledPipeline:
            full_matte = upsample_matte(ops, matte, frame)
        else:
            full_matte = np.asarray(cv2.addWeighted(matte, MATTE_MAX, matte, 0, 0, dtype=cv2.CV_16U))
        return weights.scale_matte(full_matte) if weights else full_matte

    @contextmanager
    def _time_job(self, job: FrameJob) -> Iterator[None]:
        start_time = time.perf_counter()
        start_reading = self._clock.change_job_count(1)
        try:
            yield
        finally:
            job.shared_seconds += self._clock.change_job_count(-1) - start_reading
            job.seconds += time.perf_counter() - start_time

    def _can_use_device(self, frame: Frame) -> bool:
        return self._uses_device and frame.planes[0].itemsize == 1

    def _run_graph(self, job: FrameJob, frame: Frame, *, needs_matte: bool) -> FloatArray | None:
        layout = _describe_layout(frame)
        if self._compiled_pipeline is None or layout != self._graph_layout:
            pipeline = self._pipeline_type(self._backend.info, frame)
            self._compiled_pipeline = (pipeline, self._compile_graph(pipeline.build_graph_spec(), frame))
            self._graph_layout = layout
        pipeline, graph = self._compiled_pipeline
        return pipeline.process_frame(
            graph,
            frame,
            job.task.mask,
            strength=job.strength,
            has_previous_frame=job.has_previous_frame,
            needs_matte=needs_matte,
        )

    def _compile_graph(self, spec: GraphSpec, frame: Frame) -> CompiledGraph:
        backend = self._backend
        stages = self.stages  # A closure over `self` would create a reference cycle.
        if not (isinstance(backend, GraphBackend) and self._can_use_device(frame)):
            return compile_eager(spec, NumpyOps(backend.info, backend.run, stages))
        graph = backend.compile_graph(spec)

        def run_timed_graph(inputs: Arrays) -> Arrays:
            with stages.time_stage("device"):
                return graph(inputs)

        return run_timed_graph


def _describe_layout(frame: Frame) -> object:
    return [(samples.shape, samples.dtype, pattern) for samples, pattern in frame.buffers], frame.quarter_turns


@cache
def _compile_loops() -> None:
    """Run a small frame through the CPU's loops, so that no live frame waits for Numba."""
    enable_jit()
    # Once a block of this size is freed, glibc keeps twice as much free memory, instead of mapping it for each frame.
    np.empty(HEAP_BLOCK_BYTES, np.uint8)
    ops = NumpyOps(None, None, None)  # type: ignore[arg-type]
    frame = Frame(tuple(np.zeros((3, 8, 8), np.uint8)), get_rgb_encoding())
    image = downsample_frame(ops, frame, frame.size)
    state = FilterState(GainField(image, image, image[0]), np.float32(0), np.float32(0))
    apply_gain_field(ops, filter_gain_field(ops, state.gain_field, state, np.float32(1)).gain_field, frame)
