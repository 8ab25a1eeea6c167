"""Keep the readable part of a damaged source, under a name that a rerun cannot mistake for a finished output."""

import hashlib
import shutil
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from unshade.core.cache import get_cache_directory
from unshade.media.sequence_patterns import NUMBER_PLACEHOLDER
from unshade.runtime.files.jobs import Job
from unshade.runtime.files.options import ConversionOptions


def save_salvaged_output(temporary_path: Path, job: Job, options: ConversionOptions) -> Path:
    """Rename an unfinished output. It replaces only an unmodified salvage of the same input with the same options.

    Args:
        temporary_path: a video file, or a directory of frames.
        job: the job that wrote it.
        options: the job's options.

    Returns:
        The new path: `NAME.damaged.EXT`, or the directory `NAME.damaged` for frames, with a number if that is in use.
    """

    def get_marker_path(salvage_path: Path) -> Path:
        """Return the empty file in the user's cache whose existence records that this job wrote `salvage_path`."""
        inputs = job.frames or [job.source]
        versions = [(path.resolve(), path.stat().st_mtime_ns) for path in (salvage_path, *inputs) if path.exists()]
        key = ascii((versions, replace(options, overwrite=False, report=None)))
        return get_cache_directory("salvages") / hashlib.sha256(key.encode()).hexdigest()

    stem = job.destination.stem
    suffix = job.destination.suffix
    if job.writes_frames:
        stem = NUMBER_PLACEHOLDER.sub("", stem).strip(" ._-") or "frames"
        suffix = ""
    paths = (job.destination.with_name(f"{stem}.damaged{number or ''}{suffix}") for number in count())
    salvage_path = next(path for path in paths if not path.exists() or get_marker_path(path).exists())
    if salvage_path.is_dir():
        shutil.rmtree(salvage_path)
    shutil.move(temporary_path, salvage_path)
    with suppress(OSError):
        get_marker_path(salvage_path).parent.mkdir(parents=True, exist_ok=True)
        get_marker_path(salvage_path).touch()
    return salvage_path
