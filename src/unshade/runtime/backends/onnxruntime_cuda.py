"""ONNX Runtime's CUDA provider, from `onnxruntime-gpu`."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import onnxruntime

from unshade.errors import BackendError
from unshade.runtime.backends.base import GraphBackend, require_gpu
from unshade.runtime.backends.cuda import CudaProgram
from unshade.runtime.ops.onnx_ops import OUTPUT_NAME, OnnxModel
from unshade.runtime.ops.program import CompiledGraph, GraphSpec

PROVIDER = "CUDAExecutionProvider"
logger = logging.getLogger(__name__)


class OnnxRuntimeCudaBackend(GraphBackend):
    """Creates one session for each compiled graph. A stream's session captures a CUDA graph.

    Args:
        model_path: The ONNX file.
        threads: Unused.

    Raises:
        ModelError: If the file is not a valid model.
        BackendError: If the CUDA provider is not installed, or there is no GPU.
    """

    name = "onnxruntime-cuda"
    on_gpu = True

    def __init__(self, model_path: Path, threads: int) -> None:
        super().__init__()
        self._model = OnnxModel(model_path)
        self.info = self._model.info
        if PROVIDER not in onnxruntime.get_available_providers():
            raise BackendError(f"{self.name} needs onnxruntime-gpu instead of onnxruntime; see docs/deploy.md")
        require_gpu(self.name)
        onnxruntime.disable_telemetry_events()
        onnxruntime.preload_dlls()

    def _build_graph(self, spec: GraphSpec, *, is_shared: bool) -> CompiledGraph:
        graph = self._model.trace(spec)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(self._model.path.parent)
        )

        def open_session(stream: int, *, use_cuda_graph: bool) -> Any:
            provider_options = {
                "user_compute_stream": str(stream),
                "enable_cuda_graph": "1" if use_cuda_graph else "0",
                "use_tf32": "0",
            }
            try:
                return onnxruntime.InferenceSession(
                    graph.serialised, options, providers=[(PROVIDER, provider_options)], enable_fallback=False
                )
            except Exception as error:  # ONNX Runtime's errors have no narrower common base class.
                cause = " ".join(str(error).split())
                if not use_cuda_graph:
                    raise BackendError(f"{self.name} cannot run {self._model.path}: {cause}") from error
            # An operator with no CUDA kernel at the model's opset runs on the CPU, which a CUDA graph does not allow.
            session = open_session(stream, use_cuda_graph=False)
            logger.info("%s runs %s without a CUDA graph, which is slower: %s", self.name, spec.label, cause)
            return session

        def bind_buffers(addresses: Mapping[str, int], stream: int) -> Callable[[], None]:
            # ONNX Runtime forbids calls from several threads to a session that has a CUDA graph.
            session = open_session(stream, use_cuda_graph=not is_shared)
            if PROVIDER not in session.get_providers():  # Without its libraries, it silently uses the CPU.
                raise BackendError(f"{self.name} cannot start; its CUDA and cuDNN libraries are missing")
            binding = session.io_binding()
            for name, array in graph.inputs.items():
                binding.bind_input(name, "cuda", 0, array.dtype.type, array.shape, addresses[name])
            for name, array in zip(map(OUTPUT_NAME.format, graph.outputs), graph.outputs.values(), strict=True):
                binding.bind_output(name, "cuda", 0, array.dtype.type, array.shape, addresses[name])
            return lambda: session.run_with_iobinding(binding)

        return CudaProgram(graph, bind_buffers, capture=False)
