"""Run jobs in this process."""

import os
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from unshade.core.atomic import atomic_output
from unshade.core.parallel import count_available_cpus
from unshade.core.types import FloatArray
from unshade.errors import MediaError, OutputError, UnshadeError
from unshade.media.file_types import PIPE
from unshade.media.image_io import read_image, strip_metadata, write_image
from unshade.media.passes import PassName, compute_gain, convert_matte, write_pass_image
from unshade.media.pillow_images import open_image_frame
from unshade.media.source_log import get_source_logger, set_log_source
from unshade.runtime.files.bags.paths import is_bag
from unshade.runtime.files.jobs import Job, JobCallback, JobResult, find_job_mask, lock_job_outputs
from unshade.runtime.files.options import ConversionOptions, ModelSpec
from unshade.runtime.files.report import FrameCallback, FrameStatistics
from unshade.runtime.frame_task import FrameTask
from unshade.runtime.masked_stream import create_masked_stream
from unshade.runtime.remover import Remover
from unshade.runtime.statistics import BackendDescription
from unshade.runtime.stream import Stream

MAX_CONCURRENT_IMAGES = 8

logger = get_source_logger(__name__)


def create_file_remover(model: str, backend: str, mode: str = "scaled") -> Remover:
    """Load a model for converting files, and limit it and OpenCV to a quarter of the CPUs, from 1 to 4 threads.

    The codecs use the other CPUs, and one thread per frame has the least overhead. A model other than `swift`, or the
    tiled mode, may cost far more than the codecs, so those get `Remover`'s default thread count.

    Args:
        model: a bundled model's name, or a model file.
        backend: a backend's name, or "auto".
        mode: "scaled" or "tiled".

    Returns:
        The loaded model.

    Raises:
        UnshadeError: as `Remover` does.
    """
    threads = min(4, max(1, count_available_cpus() // 4))
    cv2.setNumThreads(threads)
    return Remover(model, backend, threads=threads if model == "swift" and mode == "scaled" else None, mode=mode)


def get_model_spec(remover: Remover) -> ModelSpec:
    """Return the arguments that load the model of `remover` again."""
    return ModelSpec(model=os.fspath(remover.model), backend=remover.backend.name, mode=remover.mode)


def convert_file(remover: Remover, job: Job, options: ConversionOptions, on_progress: FrameCallback) -> FrameStatistics:
    """Run one job. What its output cannot preserve is logged as warnings, prefixed with the source's path.

    Args:
        remover: the model.
        job: the source and the destination.
        options: the settings of the run.
        on_progress: called after each frame of a video is written.

    Returns:
        The number of frames, and the time that each one's correction took.

    Raises:
        ConfigError: `options` do not suit the source or the model.
        MediaError: the source or its mask cannot be read completely.
        OutputError: the destination exists, is locked or cannot be written.
    """
    if is_bag(job.source):
        from unshade.runtime.files.bags.convert import convert_bag  # It needs the `bags` extra.

        return convert_bag(partial(create_job_stream, remover, job, options), job, options, on_progress)
    with lock_job_outputs(job, options), set_log_source(job.source):
        stream = create_job_stream(remover, job, options)
        if job.is_image and not job.extracts_frame:
            statistics = _convert_image(stream, job, options)
        else:
            from unshade.runtime.files.video import convert_video  # Images need not load FFmpeg.

            statistics = convert_video(stream, job, options, get_model_spec(remover), on_progress)
    statistics.add_stream(stream)
    return statistics


def create_job_stream(remover: Remover, job: Job, options: ConversionOptions) -> Stream:
    """Return a stream of `remover` with the strength in `options`, and the masks and areas that they give to `job`.

    Raises:
        ConfigError: the model needs a mask and has none, or takes none and has one.
        MediaError: a mask cannot be read.
    """
    return create_masked_stream(
        remover,
        options.strength,
        find_job_mask(job, options.mask),
        region=find_job_mask(job, options.region),
        exclude=find_job_mask(job, options.exclude),
        is_single_image=job.is_image,
    )


def run_job(remover: Remover, job: Job, options: ConversionOptions, on_progress: FrameCallback) -> JobResult:
    """Call `convert_file` with these arguments, and return its result or, in place of raising it, its error."""
    try:
        return convert_file(remover, job, options, on_progress)
    except Exception as error:
        if isinstance(error, BrokenPipeError) and job.destination == PIPE:
            raise
        return describe_failure(job, error)


def describe_failure(job: Job, error: Exception) -> UnshadeError:
    """Return `error` if it is one of Unshade's, and otherwise a one-line error that names the source of `job`."""
    if isinstance(error, UnshadeError):
        return error
    return MediaError(f"{job.source}: failed with {type(error).__name__}: {' '.join(str(error).split())}")


class LocalRunner:
    """A `JobRunner` that runs the images concurrently, then the videos one at a time, since each uses every CPU."""

    def __init__(self, remover: Remover, options: ConversionOptions) -> None:
        self._remover = remover
        self._options = options

    def run_jobs(
        self, jobs: list[Job], *, on_progress: JobCallback, on_written: Callable[[Job], None]
    ) -> Generator[tuple[Job, JobResult], None, None]:
        def finish_job(job: Job) -> tuple[Job, JobResult]:
            result = run_job(self._remover, job, self._options, partial(on_progress, job))
            if not isinstance(result, UnshadeError):
                on_written(job)
            return job, result

        executor = ThreadPoolExecutor(min(MAX_CONCURRENT_IMAGES, count_available_cpus()))
        try:
            yield from executor.map(finish_job, [job for job in jobs if job.is_image])
        finally:
            executor.shutdown(cancel_futures=True)
        yield from (finish_job(job) for job in jobs if not job.is_image)

    def describe_backend(self) -> BackendDescription:
        return self._remover.stream(is_single_image=True).describe_backend()


def _convert_image(stream: Stream, job: Job, options: ConversionOptions) -> FrameStatistics:
    image = read_image(job.source)
    pass_paths = dict(job.passes)
    input_pixels = image.pixels.copy() if options.view == "compare" or "gain" in pass_paths else image.pixels
    with open_image_frame(image.pixels) as frame:
        task = FrameTask(frame, None, show_matte=options.view == "matte", needs_full_matte="matte" in pass_paths)
        stream.process_task(task)
    passes: dict[PassName, FloatArray] = {}
    if task.full_matte is not None:
        passes["matte"] = convert_matte(task.full_matte)
    if "gain" in pass_paths:
        passes["gain"] = compute_gain(input_pixels, image.pixels, is_linear="encoded_pixels" in image.info)
    if options.view == "compare":
        image = replace(image, pixels=np.hstack([input_pixels, image.pixels]))
    if options.view == "matte":
        image = strip_metadata(image)
    with ExitStack() as stack:
        for pass_name, destination in job.outputs:
            path = stack.enter_context(atomic_output(destination, overwrite=options.overwrite, is_locked=True))
            try:
                if pass_name:
                    write_pass_image(passes[pass_name], pass_name, path)
                elif losses := [*image.losses, *write_image(image, path)]:
                    logger.warning("not kept in %s: %s", destination.name, ", ".join(losses))
            except ValueError as error:
                raise OutputError(f"{destination}: cannot be written: {error}") from error
    statistics = FrameStatistics()
    statistics.written_count = 1
    return statistics
