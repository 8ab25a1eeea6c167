"""The interfaces of backends, and GPU detection."""

import ctypes
import sys
import threading
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from functools import cache

from unshade.core.model_info import ModelInfo
from unshade.core.types import FloatArray
from unshade.errors import BackendError
from unshade.runtime.ops.program import CompiledGraph, GraphSpec, build_network_spec

_compile_lock = threading.Lock()
"""CUDA forbids allocation in any thread while another captures a graph in global mode, as ONNX Runtime does."""


class Backend(ABC):
    """A loaded model. It is thread-safe.

    Attributes:
        name: The value of `backend` that selects it.
        info: The model's description.
        on_gpu: Whether streams run their whole pipeline on the GPU, which requires a `GraphBackend`.
    """

    name: str
    info: ModelInfo
    on_gpu = False

    @abstractmethod
    def run(self, images: FloatArray, masks: FloatArray | None = None, /) -> tuple[FloatArray, FloatArray]:
        """Run the network.

        Args:
            images: (N, 3, h, w) RGB in 0..1.
            masks: (N, 1, h, w), or None if the model takes no mask.

        Returns:
            The (N, 3, h, w) log gain and the (N, 1, h, w) matte.
        """

    def run_concurrently(self, images: FloatArray, masks: FloatArray | None = None, /) -> tuple[FloatArray, FloatArray]:
        """Do as `run` does, for a caller whose other threads are running other frames on the other cores."""
        return self.run(images, masks)


class GraphBackend(Backend):
    """A backend that can compile a whole pipeline for its device. Subclasses implement `_build_graph`."""

    def __init__(self) -> None:
        self._idle_graphs: defaultdict[tuple[int, ...], deque[CompiledGraph]] = defaultdict(deque)

    def run(self, images: FloatArray, masks: FloatArray | None = None, /) -> tuple[FloatArray, FloatArray]:
        # Concurrent callers get a graph and a CUDA stream each, so that their transfers overlap the computation.
        spec = build_network_spec(images, masks)
        idle_graphs = self._idle_graphs[images.shape]
        try:
            graph = idle_graphs.pop()
        except IndexError:
            graph = self.compile_graph(spec, is_shared=True)
        outputs = graph(spec.inputs)
        results = (outputs["gain"].copy(), outputs["matte"].copy())
        idle_graphs.append(graph)
        return results

    def compile_graph(self, spec: GraphSpec, *, is_shared: bool = False) -> CompiledGraph:
        """Compile a computation for the device. One thread in the process compiles at a time.

        Args:
            spec: The computation.
            is_shared: Whether several threads will call the result, one at a time.

        Returns:
            A graph that runs all of `spec` on the device, and owns its memory.

        Raises:
            BackendError: If the device or its library rejects the computation.
        """
        with _compile_lock:
            return self._build_graph(spec, is_shared=is_shared)

    @abstractmethod
    def _build_graph(self, spec: GraphSpec, *, is_shared: bool) -> CompiledGraph:
        """Implement `compile_graph`. The caller holds `_compile_lock`."""


@cache
def get_gpu_name() -> str | None:
    """Return the name of the first GPU that the NVIDIA driver reports, or None. With no driver, it returns at once."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    name = ctypes.create_string_buffer(256)
    return None if driver.cuInit(0) or driver.cuDeviceGetName(name, len(name), 0) else name.value.decode()


def has_gpu() -> bool:
    """Return True if the NVIDIA driver reports a GPU."""
    return get_gpu_name() is not None


def require_gpu(backend_name: str) -> None:
    """Check that there is a GPU.

    Args:
        backend_name: The backend that needs it, for the error message.

    Raises:
        BackendError: If the NVIDIA driver is missing or reports no GPU.
    """
    if not has_gpu():
        raise BackendError(f"{backend_name} needs an NVIDIA GPU and its driver, but no GPU was detected")
