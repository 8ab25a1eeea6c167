"""Run a traced graph with device memory, pinned memory, a stream and a CUDA graph, through `cuda-bindings`."""

import ctypes
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import runtime as cudart
from numpy.typing import NDArray

from unshade.errors import BackendError
from unshade.runtime.ops.onnx_ops import OUTPUT_NAME, TracedGraph
from unshade.runtime.ops.program import Arrays

BindFunction = Callable[[Mapping[str, int], int], Callable[[], None]]
"""Takes the device address of each input and output, and a CUDA stream. Returns a function that enqueues inference."""


class MemoryCopy(NamedTuple):
    """The arguments of `cudaMemcpyAsync`, without the stream."""

    destination: int
    source: int
    byte_count: int
    direction: Any


def call_cudart(name: str, *arguments: Any) -> Any:
    """Call a function of the CUDA runtime.

    Args:
        name: The function's name, such as "cudaMalloc".
        arguments: Its arguments.

    Returns:
        Its first result after the status, or None if it has none.

    Raises:
        BackendError: If the status is not `cudaSuccess`.
    """
    status, *results = getattr(cudart, name)(*arguments)
    if status == cudart.cudaError_t.cudaErrorInsufficientDriver:
        raise BackendError(
            f"CUDA: NVIDIA's driver is too old for cuda-bindings {version('cuda-bindings')}; CUDA 13 needs driver 580 "
            "or later. Upgrade it, or install the CUDA 12 packages: pip install 'cuda-bindings==12.*' tensorrt-cu12"
        )
    if status != cudart.cudaError_t.cudaSuccess:
        raise BackendError(f"CUDA: {name} failed with {status.name}")
    return results[0] if results else None


def describe_gpu() -> tuple[str, str]:
    """Return the name and the compute capability of the current GPU.

    Raises:
        BackendError: If the CUDA runtime cannot query it.
    """
    properties = call_cudart("cudaGetDeviceProperties", call_cudart("cudaGetDevice"))
    return properties.name.split(b"\0")[0].decode(), f"{properties.major}.{properties.minor}"


class CudaProgram:
    """A `CompiledGraph` that allocates all its memory on construction, and frees it when garbage-collected.

    Args:
        graph: The graph, which defines the buffers.
        bind_buffers: Creates the engine's context or session for those buffers.
        capture: Whether to capture the upload, the inference and the download as one CUDA graph.

    Raises:
        BackendError: If a CUDA call fails.
    """

    def __init__(self, graph: TracedGraph, bind_buffers: BindFunction, *, capture: bool) -> None:
        self._resources = ExitStack()
        weakref.finalize(self, self._resources.close).atexit = False
        self._stream = self._create_resource(
            "cudaStreamCreateWithFlags", "cudaStreamDestroy", cudart.cudaStreamNonBlocking
        )
        arrays = graph.inputs | {OUTPUT_NAME.format(name): array for name, array in graph.outputs.items()}
        addresses = {
            name: self._create_resource("cudaMalloc", "cudaFree", array.nbytes) for name, array in arrays.items()
        }
        state_names = graph.spec.state_shapes
        directions = cudart.cudaMemcpyKind
        self._inputs = {
            name: self._allocate_pinned(array) for name, array in graph.inputs.items() if name not in state_names
        }
        self._outputs = {
            name: self._allocate_pinned(array) for name, array in graph.outputs.items() if name not in state_names
        }
        self._input_copies = [
            MemoryCopy(addresses[name], array.ctypes.data, array.nbytes, directions.cudaMemcpyHostToDevice)
            for name, array in self._inputs.items()
        ]
        self._output_copies = []
        for name, array in graph.outputs.items():
            is_state = name in state_names
            destination = addresses[name] if is_state else self._outputs[name].ctypes.data
            direction = directions.cudaMemcpyDeviceToDevice if is_state else directions.cudaMemcpyDeviceToHost
            source = addresses[OUTPUT_NAME.format(name)]
            self._output_copies.append(MemoryCopy(destination, source, array.nbytes, direction))
        # Clearing this list releases the session or context before the memory and the stream that it uses.
        self._inference_holder = [bind_buffers(addresses, int(self._stream))]
        self._resources.callback(self._inference_holder.clear)
        self._enqueue_operations()  # The first run may allocate, which is not allowed during capture.
        for name in state_names:
            call_cudart("cudaMemsetAsync", addresses[name], 0, arrays[name].nbytes, self._stream)
        call_cudart("cudaStreamSynchronize", self._stream)
        self._cuda_graph = self._capture_graph() if capture else None

    def __call__(self, inputs: Arrays) -> Arrays:
        for name, array in self._inputs.items():
            array[...] = inputs[name]
        if self._cuda_graph is None:
            self._enqueue_operations()
        else:
            call_cudart("cudaGraphLaunch", self._cuda_graph, self._stream)
        call_cudart("cudaStreamSynchronize", self._stream)
        return self._outputs

    def _capture_graph(self) -> Any:
        capture_mode = cudart.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        call_cudart("cudaStreamBeginCapture", self._stream, capture_mode)
        try:
            self._enqueue_operations()
        finally:
            captured_graph = self._create_resource("cudaStreamEndCapture", "cudaGraphDestroy", self._stream)
        return self._create_resource("cudaGraphInstantiate", "cudaGraphExecDestroy", captured_graph, 0)

    def _enqueue_operations(self) -> None:
        for copy in self._input_copies:
            call_cudart("cudaMemcpyAsync", *copy, self._stream)
        self._inference_holder[0]()
        for copy in self._output_copies:
            call_cudart("cudaMemcpyAsync", *copy, self._stream)

    def _create_resource(self, constructor_name: str, destructor_name: str, *arguments: Any) -> Any:
        handle = call_cudart(constructor_name, *arguments)
        self._resources.callback(getattr(cudart, destructor_name), handle)
        return handle

    def _allocate_pinned(self, template: NDArray[Any]) -> NDArray[Any]:
        address = self._create_resource("cudaMallocHost", "cudaFreeHost", template.nbytes)
        buffer = memoryview((ctypes.c_byte * template.nbytes).from_address(address))
        array = np.ndarray(template.shape, template.dtype, buffer)
        array.fill(0)
        return array
