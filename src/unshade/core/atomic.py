"""Atomic writes and locks for output files."""

import hashlib
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from unshade.errors import OutputError

ACL_ATTRIBUTE = "system.posix_acl_access"
LOCK_ATTEMPTS = 3

_temporary_paths: set[Path] = set()


def check_output(path: Path, *, overwrite: bool, protected: Iterable[Path] = ()) -> None:
    """Check that an output may be written.

    Args:
        path: The output.
        overwrite: Whether an existing file may be replaced.
        protected: Files that `path` must not refer to, directly or through a link.

    Raises:
        OutputError: If `path` is protected, is not a regular file, or exists and `overwrite` is false.
    """
    for protected_path in protected:
        if path.resolve() == protected_path.resolve() or (
            path.exists() and protected_path.exists() and path.samefile(protected_path)
        ):
            raise OutputError(f"{path}: is also an input or another output; choose another name")
    if path.is_dir():
        raise OutputError(f"{path}: is a directory; name a file to write")
    if path.exists() and not path.is_file():
        raise OutputError(f"{path}: is a device or a pipe; name a file to write")
    if os.path.lexists(path) and not overwrite:
        raise OutputError(f"{path}: already exists; pass `overwrite` to replace it")


@contextmanager
def atomic_output(path: Path, *, overwrite: bool = True, is_locked: bool = False) -> Iterator[Path]:
    """Yield a hidden path beside `path`, with the same extension. If the block succeeds, sync it and rename it.

    If the block creates a directory of that name, its files are moved to beside `path`. Missing directories are
    created, and are removed again on failure. A file that is replaced keeps its permissions.

    Args:
        path: The output. If it is a symbolic link, the link's target is written.
        overwrite: Whether to replace a file that exists when the block ends.
        is_locked: Whether the caller holds the lock of `path`. The hidden path is then always the same, so that what a
            killed process left there is removed.

    Raises:
        OutputError: If the output cannot be written, or exists and `overwrite` is false.
    """
    target = Path(os.path.realpath(path))
    partial_path = target.with_name(f".unshade-{secrets.token_hex(6)}.partial{path.suffix}")
    if is_locked:
        partial_path = get_hidden_path(path, f".partial{path.suffix}")
    with _create_parents(partial_path, path), _track_temporary_path(partial_path):
        _delete_path(partial_path)
        if target.is_file():
            partial_path.touch(0o600)  # The replacement of a private file is private while it is written too.
        yield partial_path
        if partial_path.is_dir():
            renames = {member: path.with_name(member.name) for member in sorted(partial_path.iterdir())}
        else:
            renames = {partial_path: path}
        for source, destination in renames.items():
            check_output(destination, overwrite=overwrite)
            with source.open("r+b") as file:
                os.fsync(file.fileno())
            if destination.exists() and sys.platform != "win32":
                _copy_permissions(destination, source)
        for source, destination in renames.items():
            source.replace(os.path.realpath(destination))
        with suppress(OSError):  # Some file systems cannot sync a directory.
            _sync_directory(target.parent)


@contextmanager
def lock_output(path: Path, source: Path | None = None) -> Iterator[None]:
    """Hold an exclusive lock on an output, through a hidden file that is removed afterwards.

    The lock of a process that was killed is free.

    Args:
        path: The output, which need not exist.
        source: If `path` is a directory, the input directory. Runs from different inputs may share `path`.

    Raises:
        OutputError: If another run holds the lock, or the lock file cannot be written.
    """
    lock_path = get_hidden_path(path, ".lock")
    if source:
        lock_path = Path(os.path.realpath(path)) / _format_hidden_name(source.resolve(), ".lock")
    with _create_parents(lock_path, path):
        for _ in range(LOCK_ATTEMPTS):
            try:
                file = lock_path.open("ab")
            except FileNotFoundError:  # A failed job has removed the empty directory.
                lock_path.parent.mkdir(parents=True, exist_ok=True)
                continue
            with file:
                if not _try_lock(file.fileno()):
                    break
                # The previous holder may have removed the file between the open and the lock.
                if lock_path.exists() and os.path.samestat(os.fstat(file.fileno()), lock_path.stat()):
                    with _track_temporary_path(lock_path):
                        yield
                    return
        raise OutputError(f"{path}: is being written by another run")


def get_hidden_path(path: Path, suffix: str) -> Path:
    """Return the hidden path, ending in `suffix`, that belongs to the output `path`. It is beside a link's target."""
    target = Path(os.path.realpath(path))
    return target.with_name(_format_hidden_name(target.name, suffix))


def _format_hidden_name(key: str | Path, suffix: str) -> str:
    return f".unshade-{hashlib.sha256(os.fsencode(key)).hexdigest()[:12]}{suffix}"


def _try_lock(descriptor: int) -> bool:
    if sys.platform == "win32":
        return True
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        # On a file system with no locks, only the check before the rename in `atomic_output` applies.
        return not isinstance(error, BlockingIOError)
    return True


@contextmanager
def _track_temporary_path(path: Path) -> Iterator[None]:
    """Delete `path` when the block ends, or when `discard_unfinished` is called."""
    _temporary_paths.add(path)
    try:
        yield
    finally:
        with suppress(OSError):
            _delete_path(path)
        _temporary_paths.discard(path)


@contextmanager
def _create_parents(path: Path, output: Path) -> Iterator[None]:
    """Create the missing parents of `path`, and remove those that stay empty. An OSError is reported for `output`."""
    missing = [directory for directory in path.parents if not os.path.lexists(directory)]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise OutputError(f"{output}: cannot be written: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            for directory in missing:
                directory.rmdir()


def _sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _copy_permissions(source: Path, destination: Path) -> None:
    """Copy the owner, group, access control list and mode, as far as the user and the file system allow."""
    status = source.stat()
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError):
            os.chown(destination, owner, group)
    if hasattr(os, "getxattr"):
        with suppress(OSError):
            os.setxattr(destination, ACL_ATTRIBUTE, os.getxattr(source, ACL_ATTRIBUTE))
    mode = stat.S_IMODE(status.st_mode)
    if destination.stat().st_gid != status.st_gid:
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3  # A different group gets at most the others' permissions.
    with suppress(PermissionError):  # FAT has no modes.
        destination.chmod(mode)


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 text file atomically.

    Args:
        path: The output. An existing file is replaced.
        text: The content. Newlines are not translated.

    Raises:
        OutputError: If `path` cannot be written.
    """
    with atomic_output(path) as partial_path:
        partial_path.write_text(text, encoding="utf-8", errors="surrogateescape", newline="")


def discard_unfinished() -> None:
    """Delete every thread's partial outputs, locks and temporary directories, before the process exits."""
    for path in list(_temporary_paths):
        with suppress(OSError):
            _delete_path(path)


def _delete_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
