"""A conversion of one source, and the interface of what runs such jobs."""

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from unshade.core.atomic import check_output, lock_output
from unshade.errors import UnshadeError
from unshade.media.file_types import PIPE
from unshade.media.mask_io import find_mask_path
from unshade.media.passes import PassName
from unshade.media.sequence_patterns import is_pattern, list_pattern_files
from unshade.runtime.files.options import ConversionOptions
from unshade.runtime.files.report import FrameStatistics
from unshade.runtime.statistics import BackendDescription


@dataclass(frozen=True)
class Job:
    """One source to convert.

    Attributes:
        source: the file, pattern or sequence directory to read, or `PIPE`.
        destination: the file or pattern to write, or `PIPE`.
        relative_path: in a batch, the source's path below its input directory, or its name; otherwise None.
        frames: the source's files, if it is an image sequence.
        is_image: whether the output is a single image.
        extracts_frame: whether that image is a frame of a video or a sequence.
        passes: the compositing passes to write too, each with its file or pattern.
    """

    source: Path
    destination: Path
    _: KW_ONLY
    relative_path: Path | None = None
    frames: tuple[Path, ...] = ()
    is_image: bool = False
    extracts_frame: bool = False
    passes: tuple[tuple[PassName, Path], ...] = ()

    @property
    def writes_frames(self) -> bool:
        return is_pattern(self.destination) and not self.is_image

    @property
    def outputs(self) -> list[tuple[PassName | None, Path]]:
        """The result, which has no name, and then the passes."""
        return [(None, self.destination), *self.passes]

    @property
    def uses_pipe(self) -> bool:
        return PIPE in (self.source, self.destination)


AreaT = TypeVar("AreaT")
JobResult = FrameStatistics | UnshadeError
JobCallback = Callable[[Job, int, int | None], None]
"""Takes a job, the number of its frames that are written, and the estimated total or None if that is unknown."""


class JobRunner(Protocol):
    """Runs jobs with one model and one `ConversionOptions`, in this process or on a cluster."""

    def run_jobs(
        self, jobs: list[Job], *, on_progress: JobCallback, on_written: Callable[[Job], None]
    ) -> Generator[tuple[Job, JobResult], None, None]:
        """Run every job. No error in one job stops the others.

        Args:
            jobs: the sources and their destinations.
            on_progress: called in the caller's thread as the frames of a video are written.
            on_written: called with each job as soon as its output is complete, from any thread.

        Yields:
            Each job with its statistics or its error.
        """

    def describe_backend(self) -> BackendDescription:
        """Return the names of the architecture, the backend and the mode that ran the jobs."""


def check_job_outputs(job: Job, options: ConversionOptions) -> None:
    """Reject a job that would replace one of its inputs, or without `options.overwrite` any file.

    Raises:
        OutputError: an output exists or is also an input.
    """
    inputs = {path.resolve() for path in job.frames or [job.source]}
    for _, destination in job.outputs:
        if destination == PIPE:
            continue
        is_sequence = is_pattern(destination) and not job.is_image
        for path in list_pattern_files(destination).values() if is_sequence else [destination]:
            protected = [path] if path.resolve() in inputs else [job.source]
            check_output(path, overwrite=options.overwrite, protected=protected)


@contextmanager
def lock_job_outputs(job: Job, options: ConversionOptions) -> Iterator[None]:
    """Hold the lock of each output of `job` until the block ends.

    Raises:
        MediaError: a directory of masks in `options` has none for `job`.
        OutputError: an output is locked, is also an input, or exists and `options.overwrite` is false.
    """
    mask_paths = list_mask_paths(job, options)
    with ExitStack() as stack:
        for _, destination in job.outputs:
            if destination != PIPE:
                check_output(destination, overwrite=True, protected=mask_paths)
                stack.enter_context(lock_output(destination))
        check_job_outputs(job, options)  # Another run may have finished since the job was planned.
        yield


def find_job_mask(job: Job, area: AreaT) -> AreaT | Path:
    """Return the masks for `job` if `area` is a path, as `find_mask_path` does, and otherwise `area` itself."""
    return find_mask_path(job.source, area, job.relative_path) if isinstance(area, Path) else area


def list_mask_paths(job: Job, options: ConversionOptions) -> list[Path]:
    """Return the files and directories of masks that `job` reads with `options`.

    Raises:
        MediaError: a directory has no mask for `job`.
    """
    areas = (options.mask, options.region, options.exclude)
    return [find_job_mask(job, area) for area in areas if isinstance(area, Path)]
