"""ONNX Runtime on the CPU."""

import ctypes
import os
import threading
import weakref
from pathlib import Path

import onnxruntime

from unshade.core.model_info import ModelInfo
from unshade.core.types import FloatArray
from unshade.errors import ModelError
from unshade.runtime.backends.base import Backend

_sessions: weakref.WeakSet[onnxruntime.InferenceSession] = weakref.WeakSet()


def _leak_inherited_sessions() -> None:
    """A session's destructor joins its worker threads, which do not exist in a forked child, so it must never run.

    A plain reference would be released at interpreter exit. The session still works, on the calling thread.
    """
    for session in _sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leak_inherited_sessions)


class OnnxRuntimeBackend(Backend):
    """The default backend if there is no GPU.

    Args:
        model_path: The ONNX file.
        threads: The number of CPU threads that the network may use.

    Raises:
        ModelError: If the file is not a valid model.
    """

    name = "onnxruntime"

    def __init__(self, model_path: Path, threads: int) -> None:
        onnxruntime.disable_telemetry_events()
        self._model_path = model_path
        self._session = self._create_session(threads)
        self.info = ModelInfo.from_metadata(self._session.get_modelmeta().custom_metadata_map, model_path)
        # A larger network's layers use several threads efficiently, and a second session would double its memory.
        self._serial_session = None if threads > 1 and self.info.architecture == "swift" else self._session
        self._lock = threading.Lock()

    def run(self, images: FloatArray, masks: FloatArray | None = None, /) -> tuple[FloatArray, FloatArray]:
        return _run_session(self._session, images, masks)

    def run_concurrently(self, images: FloatArray, masks: FloatArray | None = None, /) -> tuple[FloatArray, FloatArray]:
        with self._lock:
            self._serial_session = self._serial_session or self._create_session(1)
        return _run_session(self._serial_session, images, masks)

    def _create_session(self, threads: int) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        # Workers may spin between the layers of one frame, but must then yield the cores to OpenCV and the codecs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            session = onnxruntime.InferenceSession(
                str(self._model_path), options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # ONNX Runtime's errors have no narrower common base class.
            raise ModelError(
                f"{self._model_path}: is damaged, or is not an ONNX model that this ONNX Runtime runs"
            ) from error
        _sessions.add(session)
        return session


def _run_session(
    session: onnxruntime.InferenceSession, images: FloatArray, masks: FloatArray | None
) -> tuple[FloatArray, FloatArray]:
    inputs = {"picture": images} if masks is None else {"picture": images, "mask": masks}
    gain, matte = session.run(["gain", "matte"], inputs)
    return gain, matte
