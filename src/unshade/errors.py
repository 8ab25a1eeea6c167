"""The exceptions that Unshade raises for problems that a user can fix."""

from collections.abc import Iterator
from contextlib import contextmanager


class UnshadeError(Exception):
    """The base of Unshade's errors. The message is one line that names the file or value, and the cause.

    A message names an option by its Python name in backticks, as in `overwrite` or `codec=prores`. The command line
    prints that as the option's flag.
    """


class ConfigError(UnshadeError, ValueError):
    """An argument, option or recipe setting is invalid."""


class ModelError(UnshadeError):
    """A model, checkpoint or pretrained network is missing, corrupt or unsuitable."""


class BackendError(UnshadeError):
    """A backend, or the GPU that it needs, is unavailable or has failed."""


class MediaError(UnshadeError):
    """An image, video or mask is missing, corrupt, unsupported or too large."""


class OutputError(UnshadeError):
    """An output already exists, is locked by another process, or cannot be written."""


class DatasetError(UnshadeError):
    """A dataset is missing, empty or malformed."""


class LiveError(UnshadeError):
    """A live source, sink or pipeline cannot be opened or has failed."""


class AuthenticationError(LiveError):
    """A camera rejected the login, or its certificate is not trusted."""


class MissingDependencyError(UnshadeError):
    """A Python package or a GStreamer plugin is not installed."""


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a failed import inside the block to an error that names the requirement to install.

    Args:
        extra: The name of the extra that provides the module, or "" for the core install.

    Raises:
        MissingDependencyError: If the block raises `ModuleNotFoundError`.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        requirement = f"'.[{extra}]'" if extra else "."
        raise MissingDependencyError(
            f"{error.name} is not installed; in Unshade's checkout, run: pip install {requirement}"
        ) from error
