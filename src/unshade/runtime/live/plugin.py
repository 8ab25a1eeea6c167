"""Make the element loadable by GStreamer's own tools, which embed the system's Python and not this environment."""

import hashlib
import sys
from pathlib import Path

import unshade
from unshade.core.atomic import write_text
from unshade.core.cache import get_cache_directory
from unshade.errors import MissingDependencyError
from unshade.runtime.live.gst import Gst

LOADER_TEMPLATE = '''\
"""Written by `unshade plugin-path`. It loads the element from the environment that ran that command."""

import sys

if sys.version_info[:2] != {version!r}:
    raise ImportError("Unshade is installed for another version of Python than GStreamer's; see docs/live.md")
sys.path[:0] = [directory for directory in {directories!r} if directory not in sys.path]

from unshade.runtime.live.element import Gst, UnshadeElement

__gstelementfactory__ = ("unshade", Gst.Rank.NONE, UnshadeElement)
'''


def create_plugin_directory() -> Path:
    """Write this environment's plugin loader into the user's cache.

    Returns:
        The directory to add to GST_PLUGIN_PATH.

    Raises:
        MissingDependencyError: If GStreamer's Python plugin loader is not installed.
    """
    if Gst.Registry.get().find_plugin("python") is None:
        raise MissingDependencyError(
            "GStreamer cannot load Python elements; install gstreamer1.0-python3-plugin-loader"
        )
    package_directories = [
        directory for directory in sys.path if directory.endswith(("site-packages", "dist-packages"))
    ]
    directories = [str(Path(unshade.__file__).resolve().parents[1]), *package_directories]
    loader = LOADER_TEMPLATE.format(version=tuple(sys.version_info[:2]), directories=list(dict.fromkeys(directories)))
    plugin_directory = get_cache_directory("gstreamer") / hashlib.sha256(loader.encode()).hexdigest()[:12]
    loader_path = plugin_directory / "python" / "unshade_element.py"
    if not loader_path.exists():
        write_text(loader_path, loader)
    return plugin_directory
