"""The tasks that run in a cluster's worker processes. This module does not import Ray."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Generic, TypeVar

import av

from unshade import __version__
from unshade.core.masks import check_mask_use
from unshade.errors import BackendError, MediaError, UnshadeError
from unshade.runtime.files.cluster.segments import IrregularVideoError, Segment, encode_segment
from unshade.runtime.files.convert import LocalRunner, create_file_remover, create_job_stream
from unshade.runtime.files.jobs import Job, JobResult
from unshade.runtime.files.options import ConversionOptions, ModelSpec
from unshade.runtime.files.report import FrameStatistics
from unshade.runtime.files.video import translate_write_errors
from unshade.runtime.remover import Remover
from unshade.runtime.statistics import BackendDescription

Value = TypeVar("Value")


def describe_versions() -> str:
    """Return the versions that must be equal on every node, since packets from different ones are joined."""
    return f"Unshade {__version__} and PyAV {av.__version__}"


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    """What every task of a run needs. A worker loads the model once for each `run_id`."""

    spec: ModelSpec
    options: ConversionOptions
    run_id: str
    versions: str


@dataclass(frozen=True)
class TaskOutcome(Generic[Value]):
    """A task's return value or its expected exception, and the messages that it logged."""

    value: Value | Exception
    messages: list[tuple[int, str]]


class _MessageCollector(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.messages: list[tuple[int, str]] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append((record.levelno, record.getMessage()))


@lru_cache(1)
def _load_remover(spec: ModelSpec, run_id: str) -> Remover:
    return create_file_remover(spec.model, spec.backend, spec.mode)


def run_task(function: Callable[..., Value], settings: RunSettings, *arguments: Any) -> TaskOutcome[Value]:
    """Run one of this module's task functions.

    Args:
        function: takes the model, the options and `arguments`.
        settings: the run.
        arguments: the task's own.

    Returns:
        The outcome, for the driver to log and to return or raise.
    """
    collector = _MessageCollector()
    logger = logging.getLogger("unshade")
    logger.addHandler(collector)
    try:
        if settings.versions != describe_versions():
            raise BackendError(f"a worker has {describe_versions()}, but this machine has {settings.versions}")
        value = function(_load_remover(settings.spec, settings.run_id), settings.options, *arguments)
        return TaskOutcome(value, collector.messages)
    except (UnshadeError, IrregularVideoError, OSError) as error:
        return TaskOutcome(error, collector.messages)
    finally:
        logger.removeHandler(collector)


def check_model(remover: Remover, options: ConversionOptions) -> BackendDescription:
    """Check that `remover` suits the mask in `options`, and return its description."""
    check_mask_use(remover.backend.info, has_mask=options.mask is not None)
    return LocalRunner(remover, options).describe_backend()


def convert_jobs(remover: Remover, options: ConversionOptions, jobs: list[Job]) -> list[JobResult]:
    """Run `jobs`, all images or one video, with `remover` and `options`. Return their results in order."""
    results = LocalRunner(remover, options).run_jobs(jobs, on_progress=lambda *_: None, on_written=lambda _: None)
    return [result for _, result in results]


def convert_segment(
    remover: Remover, options: ConversionOptions, job: Job, segment: Segment, path: Path
) -> FrameStatistics:
    """Call `encode_segment` with a stream of `remover` and the other arguments, and return its statistics."""
    if not path.parent.is_dir():
        raise MediaError(f"{job.destination}: a worker cannot see its directory; the nodes must share their storage")
    stream = create_job_stream(remover, job, options)
    with translate_write_errors(job.destination):
        encode_segment(stream, job, options, segment, path)
    statistics = FrameStatistics()
    statistics.add_stream(stream)
    statistics.written_count = segment.frame_count
    return statistics
