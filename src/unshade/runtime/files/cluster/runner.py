"""Spread a run's jobs over a cluster. The driver plans, joins segments and reports, and never loads the model."""

import secrets
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from queue import SimpleQueue

from unshade.errors import UnshadeError
from unshade.media.source_log import get_source_logger, set_log_source
from unshade.runtime.bundled_models import BUNDLED_MODELS
from unshade.runtime.files.cluster import worker
from unshade.runtime.files.cluster.connection import TaskPool, connect_cluster
from unshade.runtime.files.cluster.segments import (
    IrregularVideoError,
    Segment,
    is_segment_stored,
    join_segments,
    plan_segments,
)
from unshade.runtime.files.convert import describe_failure
from unshade.runtime.files.jobs import Job, JobCallback, JobResult, lock_job_outputs
from unshade.runtime.files.options import ConversionOptions, ModelSpec
from unshade.runtime.files.report import FrameCallback, FrameStatistics
from unshade.runtime.files.resume import compute_fingerprint, open_work_directory
from unshade.runtime.files.video import translate_write_errors
from unshade.runtime.statistics import BackendDescription

MAX_IMAGES_PER_TASK = 16
TASKS_PER_WORKER = 2
"""The tasks that are submitted at once, so that a worker never waits for the driver."""
Event = tuple[Job, JobResult] | tuple[Job, int, int | None]
"""A job's result, or the arguments of a `JobCallback`."""

logger = get_source_logger(__name__)


@contextmanager
def open_cluster(spec: ModelSpec, options: ConversionOptions) -> Iterator["ClusterRunner"]:
    """Connect to `options.cluster`, and yield a runner for the model in `spec`.

    Raises:
        UnshadeError: the cluster cannot be reached, or a worker cannot load the model.
    """
    if spec.model not in BUNDLED_MODELS:
        spec = replace(spec, model=str(Path(spec.model).absolute()))
    # Workers have their own working directories.
    paths = {name: value.absolute() for name, value in vars(options).items() if isinstance(value, Path)}
    options = replace(options, **paths)  # type: ignore[arg-type]
    settings = worker.RunSettings(
        spec=spec, options=options, run_id=secrets.token_hex(8), versions=worker.describe_versions()
    )
    with connect_cluster(options.cluster or "auto"):
        yield ClusterRunner(TaskPool(settings), spec, options)


def _make_absolute(job: Job) -> Job:
    return replace(
        job,
        source=job.source.absolute(),
        destination=job.destination.absolute(),
        frames=tuple(path.absolute() for path in job.frames),
        passes=tuple((name, path.absolute()) for name, path in job.passes),
    )


class ClusterRunner:
    """A `JobRunner`. A thread of the driver follows each video and each group of images through its tasks."""

    def __init__(self, pool: TaskPool, spec: ModelSpec, options: ConversionOptions) -> None:
        self._pool = pool
        self._spec = spec
        self._options = options
        self._description, _ = pool.run_task(worker.check_model)
        self._thread_count = TASKS_PER_WORKER * pool.worker_count
        self._segment_executor = ThreadPoolExecutor(self._thread_count)

    def describe_backend(self) -> BackendDescription:
        return self._description

    def run_jobs(
        self, jobs: list[Job], *, on_progress: JobCallback, on_written: Callable[[Job], None]
    ) -> Generator[tuple[Job, JobResult], None, None]:
        events: SimpleQueue[Event] = SimpleQueue()

        def report_frames(job: Job, frame_count: int, frame_total: int | None) -> None:
            events.put((job, frame_count, frame_total))

        def run_group(group: list[Job]) -> None:
            try:
                results = self._run_group(list(map(_make_absolute, group)), partial(report_frames, group[0]))
            except Exception as error:
                results = [describe_failure(job, error) for job in group]
            for job, result in zip(group, results, strict=True):
                if not isinstance(result, UnshadeError):
                    on_written(job)
                events.put((job, result))

        images = [job for job in jobs if job.is_image]
        group_size = max(1, min(MAX_IMAGES_PER_TASK, len(images) // self._thread_count))
        groups = [[job] for job in jobs if not job.is_image]
        groups += [images[start : start + group_size] for start in range(0, len(images), group_size)]
        executor = ThreadPoolExecutor(self._thread_count)
        try:
            for group in groups:
                executor.submit(run_group, group)
            for _ in jobs:
                event = events.get()
                while len(event) == 3:
                    on_progress(*event)
                    event = events.get()
                yield event
        finally:
            self._pool.cancel_tasks()
            executor.shutdown(cancel_futures=True)
            self._segment_executor.shutdown()

    def _run_group(self, jobs: list[Job], on_progress: FrameCallback) -> list[JobResult]:
        if not jobs[0].is_image:
            with suppress(IrregularVideoError), set_log_source(jobs[0].source):
                if statistics := self._convert_in_segments(jobs[0], on_progress):
                    return [statistics]
        pending_jobs = list(jobs)

        def remove_finished_jobs() -> None:
            """A worker may be lost after it has written some outputs, which would then be in the way."""
            if not self._options.overwrite:
                pending_jobs[:] = [job for job in pending_jobs if not job.destination.exists()]

        results, messages = self._pool.run_task(worker.convert_jobs, pending_jobs, on_lost=remove_finished_jobs)
        for level, message in messages:
            logger.log(level, "%s", message)
        results_by_job = dict(zip(pending_jobs, results, strict=True))
        finished_result = FrameStatistics()
        finished_result.written_count = 1 if jobs[0].is_image else 0
        return [results_by_job.get(job, finished_result) for job in jobs]

    def _convert_in_segments(self, job: Job, on_progress: FrameCallback) -> FrameStatistics | None:
        """Return None if the job is not split."""
        options = self._options
        with translate_write_errors(job.destination):
            segments = plan_segments(job, options)
        if not segments:
            return None
        fingerprint = compute_fingerprint(job, options, self._spec)
        with lock_job_outputs(job, options), open_work_directory(job.destination, fingerprint) as directory:
            directory.claim_directory()
            journals = {segment: directory.get_path(segment) for segment in segments}
            statistics = self._encode_segments(job, journals, on_progress)
            with translate_write_errors(job.destination):
                join_segments(job, options, journals)
        return statistics

    def _encode_segments(self, job: Job, journals: dict[Segment, Path], on_progress: FrameCallback) -> FrameStatistics:
        statistics = FrameStatistics()
        frame_total = sum(segment.frame_count for segment in journals)
        futures = []
        for segment, path in journals.items():
            if is_segment_stored(segment, path):
                statistics.resumed_count += segment.frame_count
            else:
                futures.append(
                    self._segment_executor.submit(self._pool.run_task, worker.convert_segment, job, segment, path)
                )
        try:
            for future in as_completed(futures):
                segment_statistics, messages = future.result()
                statistics.merge(segment_statistics)
                for level, message in messages:
                    logger.log(level, "%s", message)
                on_progress(statistics.resumed_count + statistics.written_count, frame_total)
        finally:
            wait([future for future in futures if not future.cancel()])
        return statistics
