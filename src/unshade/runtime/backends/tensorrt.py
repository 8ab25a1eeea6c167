"""The backend for TensorRT 10, 11 and TensorRT for RTX."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from unshade.errors import BackendError
from unshade.runtime.backends.base import GraphBackend, require_gpu
from unshade.runtime.backends.cuda import CudaProgram, describe_gpu
from unshade.runtime.backends.tensorrt_builder import EngineBuilder
from unshade.runtime.ops.onnx_ops import OnnxModel
from unshade.runtime.ops.program import CompiledGraph, GraphSpec


class TensorRTBackend(GraphBackend):
    """Loads or builds one engine for each distinct graph. Each compiled graph has its own execution context.

    Args:
        model_path: The ONNX file.
        threads: Unused.

    Raises:
        ModelError: If the file is not a valid model.
        BackendError: If there is no usable GPU.
    """

    name = "tensorrt"
    on_gpu = True

    def __init__(self, model_path: Path, threads: int) -> None:
        super().__init__()
        self._model = OnnxModel(model_path)
        require_gpu(self.name)
        self.info = self._model.info
        self._engine_builder = EngineBuilder(self._model, *describe_gpu())

    def _build_graph(self, spec: GraphSpec, *, is_shared: bool) -> CompiledGraph:
        graph = self._model.trace(spec)
        engine = self._engine_builder.load_engine(graph)

        def bind_buffers(addresses: Mapping[str, int], stream: int) -> Callable[[], None]:
            context = _check_result(engine.create_execution_context(), "allocate memory for the engine")
            for name, address in addresses.items():
                _check_result(context.set_tensor_address(name, address), f"bind {name}")
            return lambda: _check_result(context.execute_async_v3(stream), "run the engine")

        return CudaProgram(graph, bind_buffers, capture=True)


def _check_result(result: Any, action: str) -> Any:
    if result is None or result is False:
        raise BackendError(f"TensorRT could not {action}")
    return result
