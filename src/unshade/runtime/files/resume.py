"""Keep a video job's finished work beside its output, so that the same job can continue after an interruption."""

import hashlib
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import av

from unshade import __version__
from unshade.core.atomic import get_hidden_path
from unshade.errors import BackendError, UnshadeError
from unshade.media.file_types import list_files
from unshade.runtime.bundled_models import BUNDLED_MODELS
from unshade.runtime.files.jobs import Job, list_mask_paths
from unshade.runtime.files.options import ConversionOptions, ModelSpec

BUNDLED_DIRECTORY = Path(__file__).parents[1] / "bundled"


def compute_fingerprint(job: Job, options: ConversionOptions, spec: ModelSpec) -> str:
    """Return a hash of what the frames of `job` depend on: its files, `options`, `spec` and the libraries."""
    model_path = BUNDLED_DIRECTORY if spec.model in BUNDLED_MODELS else Path(spec.model)
    inputs = [*(job.frames or [job.source]), *list_mask_paths(job, options), model_path]
    files = [file for path in inputs for file in (list_files(path, None, nested=True) if path.is_dir() else [path])]
    # The change time reveals a file that was replaced by one with the same size and modification time.
    statuses = [(file.resolve(), file.stat()) for file in files if file.exists()]
    versions = [(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for path, status in statuses]
    settings = replace(options, overwrite=False, report=None, cluster=None)
    return _hash_values(__version__, av.library_versions, spec, settings, versions)


class WorkDirectory:
    """The hidden directory beside `destination` that holds the partial work for it. It exists only once claimed.

    Attributes:
        is_claimed: whether this run has written to it.
    """

    def __init__(self, destination: Path, fingerprint: str) -> None:
        self.is_claimed = False
        self._destination = destination
        self._directory = get_hidden_path(destination, ".resume")
        self._fingerprint = fingerprint

    def get_path(self, *key: object) -> Path:
        """Return the path of the entry for `key`. A job with another fingerprint has other paths."""
        return self._directory / f"{self._fingerprint}-{_hash_values(*key)}"

    def claim_directory(self) -> None:
        """Create the directory, and delete the work of other jobs. Until then, a job that fails loses nothing."""
        is_private = self._destination.is_file() and not self._destination.stat().st_mode & stat.S_IROTH
        self._directory.mkdir(0o700 if is_private else 0o777, exist_ok=True)
        self.is_claimed = True
        for path in self._directory.iterdir():
            if not path.name.startswith(self._fingerprint):
                if path.is_dir():
                    shutil.rmtree(path)
                path.unlink(missing_ok=True)

    def delete_directory(self) -> None:
        """Delete all partial work."""
        shutil.rmtree(self._directory, ignore_errors=True)


@contextmanager
def open_work_directory(destination: Path, fingerprint: str) -> Iterator[WorkDirectory]:
    """Yield the work directory of a locked output. It is kept only if the block fails in a way that a rerun may not.

    Args:
        destination: the output.
        fingerprint: the job's result from `compute_fingerprint`.
    """
    directory = WorkDirectory(destination, fingerprint)
    try:
        yield directory
    except (UnshadeError, OSError, ValueError) as error:
        if directory.is_claimed and not isinstance(error, BackendError):
            directory.delete_directory()
        raise
    directory.delete_directory()


def _hash_values(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:16]
