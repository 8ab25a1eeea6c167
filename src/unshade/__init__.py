"""Remove shadows from video and images, with no mask, in real time.

result = unshade.remove(rgb)
report = unshade.remove_file("in.mp4", "out.mp4")
stream = unshade.Remover().stream()
output_frame = stream.process(frame, pixel_format="i420")
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from unshade.errors import (
    AuthenticationError,
    BackendError,
    ConfigError,
    DatasetError,
    LiveError,
    MediaError,
    MissingDependencyError,
    ModelError,
    OutputError,
    UnshadeError,
)

if TYPE_CHECKING:
    from unshade.runtime.files.api import ConversionReport, Progress, remove_file
    from unshade.runtime.remover import Remover, Stream, remove

__version__ = "0.8.0"
__all__ = [
    "AuthenticationError",
    "BackendError",
    "ConfigError",
    "ConversionReport",
    "DatasetError",
    "LiveError",
    "MediaError",
    "MissingDependencyError",
    "ModelError",
    "OutputError",
    "Progress",
    "Remover",
    "Stream",
    "UnshadeError",
    "remove",
    "remove_file",
]
_FILE_API_NAMES = ("ConversionReport", "Progress", "remove_file")

# ONNX Runtime reads this once, when it is imported, and otherwise queues a device ID and system details for upload.
# Every entry point runs this module first. An empty value leaves telemetry on, so setdefault is not enough.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def __getattr__(name: str) -> object:
    """Import the runtime on first use, so that `unshade --help` does not wait for it."""
    if name in __all__:
        module_name = "unshade.runtime.files.api" if name in _FILE_API_NAMES else "unshade.runtime.remover"
        return getattr(import_module(module_name), name)
    raise AttributeError(f"module 'unshade' has no attribute {name!r}")
