"""The Python API for files. `unshade remove` is a caller of it."""

import logging
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import cv2

from unshade.core.atomic import lock_output
from unshade.core.masks import check_mask_use
from unshade.core.report_files import check_report, write_report
from unshade.errors import UnshadeError, require_extra
from unshade.media.file_types import PIPE
from unshade.runtime.files.convert import LocalRunner, create_file_remover, get_model_spec
from unshade.runtime.files.history import OutputHistory
from unshade.runtime.files.jobs import Job, JobRunner
from unshade.runtime.files.options import ConversionOptions, FileOptions, ModelSpec, parse_options
from unshade.runtime.files.plan import plan_jobs
from unshade.runtime.files.report import (
    ConversionReport,
    FrameStatistics,
    Progress,
    ProgressCallback,
    build_conversion_report,
)
from unshade.runtime.remover import Remover

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = [
    "ConversionReport",
    "FileOptions",
    "InputPaths",
    "Progress",
    "ProgressCallback",
    "remove_file",
    "run_conversion",
]

InputPaths = str | Path | Iterable[str | Path]
PIPE_NAMES = ("-", "/dev/stdin", "/dev/stdout")
MAX_LISTED_PATHS = 3

logger = logging.getLogger(__name__)


def remove_file(
    input_path: InputPaths,
    output_path: str | Path,
    *,
    model: str | Path = "swift",
    backend: str = "auto",
    mode: str = "scaled",
    on_progress: ProgressCallback | None = None,
    **options: "Unpack[FileOptions]",
) -> ConversionReport:
    """Remove the shadows from a video, an image, an image sequence, a directory or several of them.

    Args:
        input_path: a file, a pattern, a directory, a list of files and directories, or "-" for standard input.
        output_path: a file, a pattern, a directory, or "-" for standard output.
        model: as for `Remover`.
        backend: as for `Remover`.
        mode: as for `Remover`.
        on_progress: called in the calling thread after each frame and each file. An exception that it raises stops the
            run and propagates, and the same call then resumes.
        **options: the options of `unshade remove`, by the names in `FileOptions`.

    Returns:
        The report. If there is a directory or more than one input, a file that fails is listed in its `errors`.

    Raises:
        TypeError: an option's name is unknown.
        UnshadeError: an option, the model or the output is unusable, or the only input failed.
        BrokenPipeError: the reader of standard output has closed it.
    """
    spec = ModelSpec(model=os.fspath(model), backend=backend, mode=mode)
    return run_conversion(input_path, output_path, spec, options, on_progress)


def run_conversion(
    input_path: InputPaths,
    output_path: str | Path,
    model: ModelSpec | Remover,
    file_options: FileOptions,
    on_progress: ProgressCallback | None,
) -> ConversionReport:
    """Implement `remove_file` and `Remover.remove_file`.

    Args:
        input_path: as for `remove_file`.
        output_path: as for `remove_file`.
        model: a loaded model, or one to load after the paths and options have been checked.
        file_options: as for `remove_file`.
        on_progress: as for `remove_file`.

    Returns:
        The report.

    Raises:
        UnshadeError: as `remove_file` does.
    """
    options = parse_options(file_options)
    spec = model if isinstance(model, ModelSpec) else get_model_spec(model)
    input_paths = [input_path] if isinstance(input_path, str | os.PathLike) else input_path
    sources = list(map(_parse_path, input_paths))
    destination = _parse_path(output_path)
    errors: list[str] = []

    def record_error(message: str) -> None:
        errors.append(message)
        logger.error("error: %s", message)

    planned_jobs = plan_jobs(sources, destination, options, record_error)
    check_report(options.report, [path for job in planned_jobs for path in (job.source, *dict(job.outputs).values())])
    is_batch = planned_jobs[0].relative_path is not None
    history = OutputHistory(options, spec.model, spec.mode)
    existing_jobs = dict.fromkeys(
        job for job in planned_jobs if is_batch and not options.overwrite and job.destination.is_file()
    )
    jobs = [job for job in planned_jobs if job not in existing_jobs]
    kept_count = len(existing_jobs)
    for reason, paths in history.find_stale_outputs(list(existing_jobs)).items():
        kept_count -= len(paths)
        record_error(
            f"{_format_paths(paths)}: stale, {reason}; delete stale outputs, or pass `overwrite` to replace all"
        )
    if kept_count:
        logger.info("%s: %d outputs exist and are kept; `overwrite` replaces them", destination, kept_count)

    statistics = FrameStatistics()
    outputs = []
    finished_count = 0

    def report_progress(job: Job, frame_count: int, frame_total: int | None) -> None:
        if on_progress:
            progress = Progress(
                input_path=job.source,
                frames=frame_count,
                total_frames=frame_total,
                files=finished_count,
                total_files=len(jobs),
            )
            with _protect_callback_error():
                on_progress(progress)

    with _raise_callback_error(), ExitStack() as stack:
        if is_batch and jobs:
            stack.enter_context(lock_output(destination, sources[0]))
        runner = stack.enter_context(_open_runner(model, spec, options, jobs))
        start_time = time.perf_counter()
        results = runner.run_jobs(jobs, on_progress=report_progress, on_written=history.record_output)
        for job, result in stack.enter_context(closing(results)):
            finished_count += 1
            frame_count = 0
            if not isinstance(result, UnshadeError):
                statistics.merge(result)
                outputs.append(job.destination)
                frame_count = result.written_count + result.resumed_count
            elif is_batch:
                record_error(str(result))
            else:
                raise result
            report_progress(job, frame_count, frame_count)
        report = build_conversion_report(
            runner.describe_backend(),
            statistics,
            time.perf_counter() - start_time,
            outputs=outputs,
            errors=errors,
            failed_count=len(planned_jobs) - len(outputs) - kept_count,
            kept_count=kept_count,
        )
    if outputs or not jobs:
        write_report(options.report, report)
    return report


@contextmanager
def _open_runner(
    model: ModelSpec | Remover, spec: ModelSpec, options: ConversionOptions, jobs: list[Job]
) -> Iterator[JobRunner]:
    if options.cluster and jobs:
        with require_extra("ray"):
            from unshade.runtime.files.cluster.runner import open_cluster

        with open_cluster(spec, options) as runner:
            yield runner
        return
    opencv_thread_count = cv2.getNumThreads()
    try:
        remover = model if isinstance(model, Remover) else create_file_remover(spec.model, spec.backend, spec.mode)
        check_mask_use(remover.backend.info, has_mask=options.mask is not None)
        yield LocalRunner(remover, options)
    finally:
        cv2.setNumThreads(opencv_thread_count)


class _CallbackError(BaseException):
    """Carries an exception from `on_progress` past the handlers that would report it as a job's failure."""


@contextmanager
def _protect_callback_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _CallbackError(error) from None


@contextmanager
def _raise_callback_error() -> Iterator[None]:
    try:
        yield
    except _CallbackError as carrier:
        raise carrier.args[0] from None


def _parse_path(name: str | Path) -> Path:
    """Return `PIPE` for a name in `PIPE_NAMES`. `Path` would give "./-" the same value, so that becomes absolute."""
    if os.fspath(name) in PIPE_NAMES:
        return PIPE
    return Path(name).absolute() if Path(name) == PIPE else Path(name)


def _format_paths(paths: list[Path]) -> str:
    names = ", ".join(map(str, paths[:MAX_LISTED_PATHS]))
    omitted_count = len(paths) - MAX_LISTED_PATHS
    return f"{names} and {omitted_count} more" if omitted_count > 0 else names
