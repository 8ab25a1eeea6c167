"""Detect an ONNX Runtime that would abort the process when it is imported."""

import os
import platform
import subprocess
import sys
from functools import cache
from pathlib import Path

from unshade.errors import BackendError

CPU_DIRECTORY = Path("/sys/devices/system/cpu")


def _has_offline_arm_cores() -> bool:
    if platform.machine() != "aarch64":
        return False
    try:
        return (CPU_DIRECTORY / "online").read_text() != (CPU_DIRECTORY / "present").read_text()
    except OSError:
        return False


@cache
def check_onnxruntime_import() -> None:
    """Try the import in a child process, on ARM boards with offline cores, as in a Jetson's low-power modes.

    Before 1.27, ONNX Runtime indexes a table by core number with no bounds check. Some builds then raise SIGABRT, which
    no `except` clause can catch. Python 3.10 gets no release after 1.23.

    Raises:
        BackendError: If the import is killed by a signal.
    """
    if "onnxruntime" in sys.modules or not _has_offline_arm_cores():
        return
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    probe = subprocess.run([sys.executable, "-c", "import onnxruntime"], env=environment, capture_output=True)
    if probe.returncode < 0:
        raise BackendError(
            "this ONNX Runtime crashes while CPU cores are offline; use `backend=tensorrt`, select a power mode "
            "with every core online (nvpmodel), or install onnxruntime 1.27 or later on a newer Python"
        )
