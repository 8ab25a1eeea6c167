"""Record the input and the settings behind each output, so that a later directory run detects stale outputs.

The records are in the user's cache, so output directories hold only results. They contain hashes, and no names.
"""

import hashlib
import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

from unshade.core.cache import get_cache_directory
from unshade.errors import MediaError
from unshade.media.file_types import PIPE, list_files
from unshade.runtime.bundled_models import BUNDLED_MODELS
from unshade.runtime.files.jobs import Job, find_job_mask
from unshade.runtime.files.options import ConversionOptions

IMAGE_OPTIONS = ("strength", "view", "region", "exclude", "matte_output", "gain_output")
"""The fields of `ConversionOptions`, other than the mask, that affect a single image."""


class OutputHistory:
    """Records the outputs of a run, and compares existing outputs with what the run would write.

    Args:
        options: the settings of the run.
        model: a bundled model's name, or a model file.
        mode: "scaled" or "tiled".
    """

    def __init__(self, options: ConversionOptions, model: str, mode: str) -> None:
        self._options = options
        self._model = (model if model in BUNDLED_MODELS else _get_file_version(Path(model)), mode)
        self._records: dict[Path, dict[str, list[str]]] = {}

    def record_output(self, job: Job) -> None:
        """Record a finished `job`. A cache that cannot be written is ignored."""
        if job.destination != PIPE:
            with suppress(OSError):
                path = _get_record_path(job)
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("a") as file:
                    file.write(f"{_hash_output(job)} {_hash_input(job)} {self._hash_settings(job)}\n")

    def find_stale_outputs(self, jobs: list[Job]) -> dict[str, list[Path]]:
        """Check outputs that exist.

        Args:
            jobs: the jobs whose outputs exist.

        Returns:
            The outputs that this run would write differently, by the reason. An output with no record, or that was
            edited since, is stale only if its input is newer.
        """
        stale = defaultdict(list)
        for job in jobs:
            match self._read_records(_get_record_path(job)).get(_hash_output(job)):
                case [_, settings_hash] if settings_hash != self._hash_settings(job):
                    stale["made with other settings"].append(job.destination)
                case [input_hash, _] if input_hash != _hash_input(job):
                    stale["made from an input that has changed"].append(job.destination)
                case None if _get_file_version(job.source) > _get_file_version(job.destination):
                    stale["older than the input"].append(job.destination)
        return stale

    def _read_records(self, path: Path) -> dict[str, list[str]]:
        if path not in self._records:
            self._records[path] = {}
            with suppress(OSError, ValueError):
                rows = map(str.split, path.read_text().splitlines())
                self._records[path] = {row[0]: row[1:] for row in rows if len(row) == 3}
        return self._records[path]

    def _hash_settings(self, job: Job) -> str:
        # Defaults are omitted, so that a record stays valid when a later version adds an option.
        settings = {
            field.name: getattr(self._options, field.name)
            for field in fields(ConversionOptions)
            if getattr(self._options, field.name) != field.default
            and field.name not in ("overwrite", "mask", "suffix", "cluster", "report")
            and (field.name in IMAGE_OPTIONS or not job.is_image)
        }
        for name in ("mask", "region", "exclude"):
            if isinstance(area := getattr(self._options, name), Path):
                with suppress(MediaError):
                    settings[name] = _get_file_version(find_job_mask(job, area))
        settings |= {f"{name}_output": (path.resolve(), path.exists()) for name, path in job.passes}
        return _hash_values(self._model, sorted(settings.items()))


def _get_file_version(path: Path) -> tuple[int, int]:
    """Return the newest modification time and the size of a file or a directory's files, or zeros if inaccessible."""
    try:
        statuses = [member.stat() for member in list_files(path, None, nested=True) or [path]]
    except OSError:
        return 0, 0
    return max(status.st_mtime_ns for status in statuses), sum(status.st_size for status in statuses)


def _get_record_path(job: Job) -> Path:
    return get_cache_directory("outputs") / _hash_values(os.path.realpath(job.destination.parent))


def _hash_input(job: Job) -> str:
    return _hash_values(_get_file_version(job.source))


def _hash_output(job: Job) -> str:
    return _hash_values(job.destination.name, _get_file_version(job.destination))


def _hash_values(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:16]
