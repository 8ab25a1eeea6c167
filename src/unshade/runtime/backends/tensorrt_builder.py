"""Build and cache TensorRT engines, one for each graph and GPU. It does not import torch."""

import hashlib
import logging
import time
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from filelock import FileLock

from unshade.errors import BackendError, ModelError
from unshade.runtime.backends.engine_cache import get_entry_path, read_entry, write_entry
from unshade.runtime.ops.onnx_ops import OnnxModel, TracedGraph

trt: Any = import_module("tensorrt_rtx" if find_spec("tensorrt_rtx") and not find_spec("tensorrt") else "tensorrt")
if trt.__name__ == "tensorrt" and int(trt.__version__.split(".")[0]) < 10:
    raise BackendError(
        f"TensorRT {trt.__version__} is too old; install 10 or later, or on a Jetson, JetPack 6.1 or later"
    )
TRT_LOGGER = trt.Logger(trt.Logger.ERROR)
BUILD_OPTIONS = {"optimisation_level": 3, "tf32": False}
"""TF32 is too imprecise for the Poisson solver and for the variances of guided upsampling."""
MIN_ATTENTION_VERSION = (10, 14)
"""The first TensorRT that supports ONNX's `Attention` operator."""
PROGRESS_INTERVAL_SECONDS = 5
logger = logging.getLogger(__name__)


class ProgressLogger(trt.IProgressMonitor):  # type: ignore[misc]
    """Logs a build's progress, at most once in `PROGRESS_INTERVAL_SECONDS`."""

    def __init__(self) -> None:
        super().__init__()
        self._step_counts: dict[str, int] = {}
        self._last_log_time = time.monotonic()

    def phase_start(self, phase_name: str, parent_phase: str | None, num_steps: int) -> None:
        self._step_counts[phase_name] = num_steps

    def step_complete(self, phase_name: str, step: int) -> bool:
        if time.monotonic() - self._last_log_time > PROGRESS_INTERVAL_SECONDS:
            self._last_log_time = time.monotonic()
            logger.info("%s: %d of %d", phase_name, step + 1, self._step_counts[phase_name])
        return True

    def phase_finish(self, phase_name: str) -> None:
        del self._step_counts[phase_name]


class EngineBuilder:
    """Builds, caches and loads one model's engines for one GPU.

    Args:
        model: The exported model.
        gpu_name: The GPU's name, which is part of the cache key.
        capability: Its compute capability, which is also part of the key.
    """

    def __init__(self, model: OnnxModel, gpu_name: str, capability: str) -> None:
        self._model = model
        self._platform = {"gpu": gpu_name, "capability": capability, "tensorrt": f"{trt.__name__} {trt.__version__}"}
        self._engines: dict[Path, Any] = {}
        self._runtime: Any = None

    def load_engine(self, graph: TracedGraph) -> Any:
        """Deserialise a graph's engine. A cached engine that TensorRT rejects is rebuilt.

        Args:
            graph: A graph traced from the model.

        Returns:
            The `ICudaEngine`, which is the same object for equal graphs.

        Raises:
            BackendError: If TensorRT cannot build or load the engine.
            ModelError: If TensorRT cannot parse the model.
        """
        self._runtime = self._runtime or trt.Runtime(TRT_LOGGER)
        path = get_entry_path(self._compute_cache_key(graph), ".engine")
        for rebuild in (False, True):
            if self._engines.get(path) is None:
                self._engines[path] = self._runtime.deserialize_cuda_engine(
                    self.get_serialised_engine(graph, rebuild=rebuild)
                )
        if self._engines[path] is None:
            raise BackendError(f"TensorRT cannot load the engine that it built for {self._model.path}")
        return self._engines[path]

    def get_serialised_engine(self, graph: TracedGraph, *, rebuild: bool = False) -> bytes:
        """Return a graph's serialised engine, which is built if it is not cached. One process builds at a time.

        Args:
            graph: A graph traced from the model.
            rebuild: Whether to replace a cached engine.

        Raises:
            BackendError: If TensorRT cannot build the engine.
            ModelError: If TensorRT cannot parse the model.
        """
        key = self._compute_cache_key(graph)
        path = get_entry_path(key, ".engine")
        if not rebuild and (engine := read_entry(path)):
            return engine
        with FileLock(path.with_name("building.lock")):
            if rebuild or not (engine := read_entry(path)):
                model_name = self._model.path.name
                logger.info("Building an engine for %s, %s; this is done once", model_name, graph.spec.label)
                engine = self._build_engine(graph)
                write_entry(path, key | {"name": model_name, "label": graph.spec.label}, engine)
        return engine

    def parse_graph(self, graph: TracedGraph) -> tuple[Any, Any, Any]:
        """Convert a graph to a TensorRT network.

        Args:
            graph: A graph traced from the model.

        Returns:
            The builder, the network, and the parser, which owns the network's weights and must outlive the build.

        Raises:
            ModelError: If this version of TensorRT cannot parse the model.
        """
        version = tuple(map(int, trt.__version__.split(".")[:2]))
        has_attention_op = any(node.op_type == "Attention" for node in self._model.proto.graph.node)
        if has_attention_op and trt.__name__ == "tensorrt" and version < MIN_ATTENTION_VERSION:
            raise ModelError(f"{self._model.path}: for TensorRT {trt.__version__}, export it with `target=jetpack6`")
        builder = trt.Builder(TRT_LOGGER)
        # Releases that lack the flag are always strongly typed.
        typing_flag = trt.NetworkDefinitionCreationFlag.__members__.get("STRONGLY_TYPED")
        network = builder.create_network(0 if typing_flag is None else 1 << int(typing_flag))
        parser = trt.OnnxParser(network, TRT_LOGGER)
        if not parser.parse(graph.serialised, str(self._model.path)):
            raise ModelError(f"{self._model.path}: TensorRT cannot parse it: {parser.get_error(0).desc()}")
        return builder, network, parser

    def _compute_cache_key(self, graph: TracedGraph) -> dict[str, object]:
        return {
            **self._platform,
            "model": self._model.content_digest,
            "precision": self._model.info.precision,
            "shapes": {name: array.shape for name, array in graph.inputs.items()},
            "graph": hashlib.sha256(graph.serialised).hexdigest(),
            "options": BUILD_OPTIONS,
        }

    def _build_engine(self, graph: TracedGraph) -> bytes:
        builder, network, _parser = self.parse_graph(graph)
        config = builder.create_builder_config()
        config.clear_flag(trt.BuilderFlag.TF32)
        config.builder_optimization_level = BUILD_OPTIONS["optimisation_level"]
        progress_logger = ProgressLogger()  # This reference keeps it alive during the build.
        config.progress_monitor = progress_logger
        timing_cache_path = get_entry_path(self._platform, ".timings")
        has_timing_cache = trt.__name__ == "tensorrt"  # TensorRT for RTX does not time kernels while it builds.
        if has_timing_cache:
            timing_cache = config.create_timing_cache(read_entry(timing_cache_path) or b"")
            config.set_timing_cache(timing_cache, ignore_mismatch=True)
        engine = builder.build_serialized_network(network, config)
        if engine is None:
            raise BackendError(f"{self._model.path}: TensorRT cannot build an engine; see its log messages above")
        if has_timing_cache:
            write_entry(timing_cache_path, self._platform, bytes(timing_cache.serialize()))
        return bytes(engine)
