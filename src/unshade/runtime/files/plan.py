"""List the files that a run reads, and choose the files that it writes."""

import logging
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from unshade.errors import ConfigError, MediaError, OutputError
from unshade.media.file_types import IMAGE_SUFFIXES, MUXERS, PIPE, STREAMABLE_SUFFIXES, check_input, list_files
from unshade.media.probe import RAW_SUFFIXES, detect_media_suffix, is_animated
from unshade.media.sequence_patterns import is_pattern, list_sequence_files
from unshade.runtime.files.bags.paths import is_bag, plan_bag_output
from unshade.runtime.files.jobs import Job, check_job_outputs
from unshade.runtime.files.options import ConversionOptions
from unshade.runtime.files.output_names import choose_output_suffix, plan_passes

__all__ = ["Job", "plan_jobs"]

logger = logging.getLogger(__name__)


def plan_jobs(
    sources: list[Path], destination: Path, options: ConversionOptions, on_error: Callable[[str], None]
) -> list[Job]:
    """Check the inputs and outputs, and list the jobs.

    Args:
        sources: files and directories; or one pattern, or `PIPE`. A single directory whose `destination` is a video is
            an image sequence.
        destination: a file, a pattern, a directory or `PIPE`.
        options: the settings of the run.
        on_error: called with a message for each subdirectory or link that cannot be read, which fails the run but
            does not stop it.

    Returns:
        At least one job. For a batch, they include those whose outputs exist.

    Raises:
        ConfigError: `destination` or `options` do not suit `sources`.
        MediaError: there is nothing to read.
        OutputError: an output exists or is also an input.
    """
    if not sources:
        raise ConfigError("no input was given")
    if any(map(is_bag, sources)):
        return [Job(sources[0], plan_bag_output(sources, destination, options))]
    if options.topics:
        raise ConfigError(f"`topic` is for a ROS bag, and {sources[0]} is not one")
    if options.cluster and PIPE in (*sources, destination):
        raise ConfigError("`cluster` needs files on shared storage, not a pipe")
    source = sources[0]
    is_video_output = destination == PIPE or (
        (destination.suffix.lower() in MUXERS or is_pattern(destination)) and not destination.is_dir()
    )
    is_directory = source != PIPE and source.is_dir()
    is_sequence = is_video_output if is_directory else is_pattern(source) and not source.exists()
    if len(sources) > 1 or (is_directory and not is_sequence):
        return _plan_batch(sources, destination, options, on_error)
    if is_sequence:
        is_still = destination.suffix.lower() in IMAGE_SUFFIXES and not is_video_output
        frames = tuple(list_sequence_files(source))
        if not is_video_output and not is_still:
            raise ConfigError(f"{destination}: the output of a sequence must be a video, or frames as NAME%04d.png")
        job = Job(source, destination, frames=frames, is_image=is_still, extracts_frame=is_still)
    else:
        job = _plan_file(source, destination, options)
    _check_format(job, options)
    job = replace(job, passes=plan_passes(job, None, options))
    _check_unique_paths([job])
    check_job_outputs(job, options)
    return [job]


def _plan_file(source: Path, destination: Path, options: ConversionOptions) -> Job:
    """Check one input and the extension of its output, which may be a directory to write into."""
    media_suffix = ".nut" if source == PIPE else _detect_input_suffix(source)
    if destination == PIPE:
        if media_suffix in IMAGE_SUFFIXES:
            raise ConfigError(f"{source}: is a single image, and standard output takes only video; name a file")
        return Job(source, destination)
    if source != PIPE and (destination.is_dir() or (options.suffix and not destination.suffix)):
        destination /= source.with_suffix(choose_output_suffix(source, media_suffix, options)).name
    suffix = destination.suffix.lower()
    # An unrecognised file goes to the reader that its output implies, which names the cause.
    is_image_source = (media_suffix or suffix) in IMAGE_SUFFIXES
    is_still = not is_image_source and suffix in IMAGE_SUFFIXES and not is_pattern(destination)
    if is_still and not options.start and is_animated(source):
        raise ConfigError(
            f"{destination}: for the animation {source.name}, write a video, or pass `start` to select one frame"
        )
    job = Job(source, destination, is_image=is_image_source or is_still, extracts_frame=is_still)
    if suffix not in IMAGE_SUFFIXES and (is_image_source or suffix not in MUXERS):
        image_suffixes = " ".join(sorted(IMAGE_SUFFIXES))
        choices = image_suffixes if is_image_source else f"{' '.join(MUXERS)}, or for frames {image_suffixes}"
        raise ConfigError(f"{destination}: for {source.name}, the output must end in one of {choices}")
    if options.rate and is_image_source:
        raise ConfigError(f"`rate` is for an image sequence or a bare video stream, and {source} is a single image")
    return job


def _detect_input_suffix(source: Path) -> str | None:
    check_input(source)
    if source.suffix.lower() in RAW_SUFFIXES:
        raise MediaError(f"{source}: is a camera raw file; export it as TIFF or JPEG first")
    return detect_media_suffix(source)


def _check_format(job: Job, options: ConversionOptions) -> None:
    if not options.suffix:
        return
    is_streamable = options.suffix in STREAMABLE_SUFFIXES
    if job.destination == PIPE and not is_streamable:
        raise ConfigError(
            f"`format={options.suffix[1:]}` needs a file; for a pipe, choose nut, matroska, webm, y4m or mpegts"
        )
    # With a pipe, the format may describe the input, although that is detected from its content.
    if (job.uses_pipe and is_streamable) or (job.is_image and not job.extracts_frame):
        return
    if MUXERS.get(job.destination.suffix.lower()) != MUXERS[options.suffix]:
        raise ConfigError(f"{job.destination}: its extension contradicts `format={options.suffix[1:]}`")


def _plan_batch(
    sources: list[Path], destination: Path, options: ConversionOptions, on_error: Callable[[str], None]
) -> list[Job]:
    """List the images and videos in `sources`, each with an output at its relative path below `destination`."""
    if PIPE in (*sources, destination):
        raise ConfigError("a pipe holds one video, and cannot be used with several inputs")
    has_media_suffix = destination.suffix.lower() in (*MUXERS, *IMAGE_SUFFIXES)
    if len(sources) > 1 and not destination.is_dir() and (has_media_suffix or destination.exists()):
        raise OutputError(f"{destination}: is not a directory, but the output of several inputs must be one")
    if destination.exists() and not destination.is_dir():
        raise OutputError(f"{destination}: is a file, but the output of a directory must be a directory")
    output_directories = list(filter(None, [destination, options.matte_output, options.gain_output]))
    relative_paths: dict[Path, Path] = {}
    media_suffixes: dict[Path, str | None] = {}
    for source in sources:
        if source.is_dir():
            prefix = Path(os.path.abspath(source)).name if len(sources) > 1 else ""  # noqa: PTH100
            found = _list_directory(source, output_directories, on_error)
            relative_paths |= {path: prefix / path.relative_to(source) for path in found}
            media_suffixes |= found
        else:
            relative_paths[source] = Path(source.name)
            media_suffixes[source] = _detect_input_suffix(source)
    output_names = {
        path: relative_paths[path].with_suffix(choose_output_suffix(path, media_suffix, options))
        for path, media_suffix in media_suffixes.items()
    }
    name_counts = Counter(output_names.values())
    jobs = []
    for path, name in output_names.items():
        is_ambiguous = name.name != path.name and name_counts[name] > 1
        output = destination / (name.with_name(path.name + name.suffix) if is_ambiguous else name)
        job = Job(path, output, relative_path=relative_paths[path], is_image=media_suffixes[path] in IMAGE_SUFFIXES)
        jobs.append(replace(job, passes=plan_passes(job, destination, options)))
    _check_unique_paths(jobs)
    return jobs


def _check_unique_paths(jobs: list[Job]) -> None:
    outputs = [(job, path) for job in jobs for _, path in job.outputs if path != PIPE]
    path_counts = Counter(map(os.path.realpath, [*(job.source for job in jobs), *(path for _, path in outputs)]))
    for job, path in outputs:
        if path_counts[os.path.realpath(path)] > 1:
            raise OutputError(f"{job.source}: its output, {path}, is also an input or another's output")


def _list_directory(source: Path, output_directories: list[Path], on_error: Callable[[str], None]) -> dict[Path, str]:
    """Return the images and videos below a directory, each with the result of `detect_media_suffix`."""
    files = list_files(source, None, nested=True, on_error=on_error)
    for destination in output_directories:
        output_directory = destination.resolve()
        if source.resolve() == output_directory:
            raise OutputError(f"{destination}: is the input directory; choose another")
        if not source.resolve().is_relative_to(output_directory):  # Earlier outputs are not inputs.
            files = [path for path in files if not path.parent.resolve().is_relative_to(output_directory)]
    media_suffixes = {}
    skipped_counts: Counter[str] = Counter()
    for path in files:
        if media_suffix := detect_media_suffix(path):
            media_suffixes[path] = media_suffix
        elif os.path.exists(path):  # noqa: PTH110
            skipped_counts[path.suffix.lower() or "no extension"] += 1
        else:
            on_error(f"{path}: is a broken link, or is not accessible")
    skipped_summary = ", ".join(f"{suffix} ({count})" for suffix, count in skipped_counts.most_common())
    if not media_suffixes:
        detail = f", only {skipped_summary}" if skipped_counts else ""
        raise MediaError(f"{source}: contains no images or videos in a supported format{detail}")
    if skipped_counts:
        logger.warning("%s: skipping %s", source, skipped_summary)
    return media_suffixes
