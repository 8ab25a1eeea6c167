"""Keep several frames in flight, a core each, and return them in order."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import takewhile
from typing import Any, TypeVar

from unshade.core.parallel import disable_parallelism
from unshade.runtime.frame_task import FrameTask
from unshade.runtime.pipeline.look_ahead import (
    LOOK_AHEAD_FRAMES,
    Level,
    compute_settled_gain,
    measure_level,
    solve_scale,
)
from unshade.runtime.processor import FrameJob, FrameProcessor

MAX_LOOK_AHEAD_BYTES = 160_000_000
"""Frames so large that `LOOK_AHEAD_FRAMES` of them exceed this get a shorter look-ahead."""
MAX_PENDING_JOBS = 1024
"""Bounds the memory of a long run of jobs with no frame, such as audio that outlasts the video."""
Result = TypeVar("Result")
PendingJobs = deque[tuple[FrameJob, Future[Any]]]


class FrameScheduler:
    """Runs a processor's jobs on a thread pool, which starts on first use.

    Args:
        processor: The processor that created the jobs.
        thread_count: The most jobs that run at once.
    """

    def __init__(self, processor: FrameProcessor, thread_count: int) -> None:
        self._processor = processor
        self._thread_count = thread_count
        self._pools: dict[int, ThreadPoolExecutor] = {}

    def submit_job(self, job: FrameJob) -> Future[FrameTask[Any]]:
        """Start a job, and return the future of its task."""
        return self._start_step(self._run_job, job)

    def run_jobs(self, jobs: Iterable[FrameJob], *, look_ahead: bool) -> Generator[FrameJob, None, None]:
        """Run jobs, and yield them in order. An error from `jobs` is raised after the jobs before it.

        Args:
            jobs: The jobs, which are read only as far ahead as is needed to keep the threads busy.
            look_ahead: Whether to adjust each job's strength from the frames around it.
        """
        errors: list[Exception] = []
        jobs = _stop_at_error(jobs, errors)
        analysing: PendingJobs = deque()
        finishing: PendingJobs = deque()
        started = self._settle_levels(jobs, analysing) if look_ahead else ((job, self.submit_job(job)) for job in jobs)
        try:
            for entry in started:
                finishing.append(entry)
                while finishing and (finishing[0][1].done() or _is_full(finishing, self._thread_count)):
                    yield _pop_finished_job(finishing)
            while finishing:
                yield _pop_finished_job(finishing)
        finally:
            wait([future for _, future in (*analysing, *finishing)])  # They read and write the caller's frames.
        if errors:
            raise errors.pop()

    def _settle_levels(
        self, jobs: Iterable[FrameJob], analysing: PendingJobs
    ) -> Iterator[tuple[FrameJob, Future[Any]]]:
        """Start each job's analysis, and start its second half once the frames after it are analysed."""
        past_levels: deque[Level] = deque(maxlen=LOOK_AHEAD_FRAMES)
        radius = LOOK_AHEAD_FRAMES

        def finish_oldest_job() -> tuple[FrameJob, Future[Any]]:
            job, analysis = analysing[0]
            if analysis.exception():
                return analysing.popleft()  # The error is raised in its turn.
            target_gain = None
            if level := analysis.result():
                futures = [future for later_job, future in analysing if later_job.frame_futures][1 : radius + 1]
                succeeded = takewhile(lambda future: future.exception() is None, futures)
                levels = [*past_levels, level, *(future.result() for future in succeeded)]
                target_gain = compute_settled_gain(levels, len(past_levels), radius)
                past_levels.append(level)
            analysing.popleft()
            return job, self._start_step(self._finish_job, job, level, target_gain)

        for job in jobs:
            if frame := job.task.frame:
                byte_count = sum(plane.nbytes for plane in frame.planes)
                radius = min(LOOK_AHEAD_FRAMES, max(2, MAX_LOOK_AHEAD_BYTES // byte_count)) if job.frame_futures else 0
            analysing.append((job, self._start_step(self._analyse_job, job)))
            while analysing and _is_full(analysing, radius + self._thread_count):
                yield finish_oldest_job()
        while analysing:
            yield finish_oldest_job()

    def _run_job(self, job: FrameJob) -> FrameTask[Any]:
        self._processor.run_job(job)
        return job.task

    def _analyse_job(self, job: FrameJob) -> Level | None:
        self._processor.analyse_job(job)
        return job.state and measure_level(job.state.gain_field, is_cut=not job.state.continuity)

    def _finish_job(self, job: FrameJob, level: Level | None, target_gain: float | None) -> None:
        if job.state and level and target_gain is not None:
            job.strength *= solve_scale(job.state.gain_field, level, target_gain)
        self._processor.finish_job(job)

    def _start_step(self, function: Callable[..., Result], job: FrameJob, *arguments: Any) -> Future[Result]:
        """Run `function` in the pool, or at once if the job must run in order. The future cannot be cancelled."""
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()

        def run_step() -> None:
            try:
                future.set_result(function(job, *arguments))
            except Exception as error:
                future.set_exception(error)

        process_id = os.getpid()  # A forked process has none of its parent's threads.
        if process_id not in self._pools:
            self._pools[process_id] = ThreadPoolExecutor(self._thread_count, "unshade-frame", disable_parallelism)
        if job.frame_futures:
            self._pools[process_id].submit(run_step)
        else:
            run_step()
        return future


def _is_full(pending: PendingJobs, max_frame_count: int) -> bool:
    return len(pending) > MAX_PENDING_JOBS or sum(1 for job, _ in pending if job.task.frame) > max_frame_count


def _pop_finished_job(pending: PendingJobs) -> FrameJob:
    pending[0][1].result()
    return pending.popleft()[0]


def _stop_at_error(jobs: Iterable[FrameJob], errors: list[Exception]) -> Iterator[FrameJob]:
    try:
        yield from jobs
    except Exception as error:
        errors.append(error)
