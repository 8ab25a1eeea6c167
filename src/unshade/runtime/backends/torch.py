"""The PyTorch backends, which are the reference for the others."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from unshade.core.types import FloatArray
from unshade.models.base import Model
from unshade.models.precision import to_half
from unshade.runtime.backends.base import GraphBackend
from unshade.runtime.ops.program import Arrays, CompiledGraph, GraphSpec
from unshade.runtime.ops.torch_ops import TorchOps

WARM_UP_ITERATIONS = 3


class TorchBackend(GraphBackend):
    """Runs a model in float32 on the CPU, or in float16 in a CUDA graph on a GPU.

    Args:
        model: A checkpoint or training run, or a model, which is then modified in place.
        threads: The number of CPU threads that the network may use.

    Raises:
        ModelError: If the checkpoint cannot be loaded.
    """

    name = "torch"
    is_eager = False

    def __init__(self, model: Path | Model, threads: int) -> None:
        super().__init__()
        if isinstance(model, Path):
            from unshade.models.checkpoint import load_checkpoint  # Only this path needs timm and safetensors.

            model = load_checkpoint(model)
        has_cuda = torch.cuda.is_available()
        self.on_gpu = has_cuda and not self.is_eager
        self.info = replace(model.info, batches=True, precision="fp16" if self.on_gpu else "fp32")
        self._device = torch.device("cuda" if has_cuda else "cpu")
        self._thread_count = threads
        self._model = (to_half(model) if self.info.precision == "fp16" else model).eval()
        self._model.requires_grad_(requires_grad=False).to(self._device).to(memory_format=torch.channels_last)

    def run(self, images: FloatArray, masks: FloatArray | None = None, /) -> tuple[FloatArray, FloatArray]:
        if self.on_gpu:
            return super().run(images, masks)
        torch.set_num_threads(self._thread_count)
        ops = TorchOps(self._model, self._device)
        mask_tensor = None if masks is None else torch.tensor(masks, device=self._device)
        gain, matte = ops.run_network(torch.tensor(images, device=self._device), mask_tensor)
        return gain.contiguous().cpu().numpy(), matte.contiguous().cpu().numpy()

    def _build_graph(self, spec: GraphSpec, *, is_shared: bool) -> CompiledGraph:
        return TorchProgram(spec, TorchOps(self._model, self._device))


class EagerTorchBackend(TorchBackend):
    """Runs a model as the papers do: in float32, with no CUDA graph, and with only the network on the GPU."""

    name = "torch-eager"
    is_eager = True


class TorchProgram:
    """A `CompiledGraph`. On a GPU, the upload from pinned memory, the computation and the download are one CUDA graph.

    Args:
        spec: The computation.
        ops: The operations, which determine the model and the device.
    """

    def __init__(self, spec: GraphSpec, ops: TorchOps) -> None:
        self._spec = spec
        self._ops = ops
        self._is_cuda = ops.device.type == "cuda"
        self._tensors = {name: torch.tensor(array, device=ops.device) for name, array in spec.allocate_inputs().items()}
        self._host_inputs = {name: self._allocate_pinned(self._tensors[name]).zero_() for name in spec.inputs}
        results = spec.function(ops, self._tensors)
        self._host_outputs = {
            name: self._allocate_pinned(result) for name, result in results.items() if name not in spec.state_shapes
        }
        self._input_arrays = {name: tensor.numpy() for name, tensor in self._host_inputs.items()}
        self._output_arrays = {name: tensor.numpy() for name, tensor in self._host_outputs.items()}
        if self._is_cuda:
            self._stream = torch.cuda.Stream()
            self._cuda_graph = torch.cuda.CUDAGraph()
            torch.cuda.current_stream().synchronize()
            with torch.cuda.stream(self._stream):
                for _ in range(WARM_UP_ITERATIONS):
                    self._run_eagerly()
                for name in spec.state_shapes:
                    self._tensors[name].zero_()
            with torch.cuda.graph(self._cuda_graph, stream=self._stream, capture_error_mode="thread_local"):
                self._run_eagerly()

    def __call__(self, inputs: Arrays) -> Arrays:
        for name, array in self._input_arrays.items():
            array[...] = inputs[name]
        if self._is_cuda:
            with torch.cuda.stream(self._stream):
                self._cuda_graph.replay()
            self._stream.synchronize()
        else:
            self._run_eagerly()
        return self._output_arrays

    def _allocate_pinned(self, template: Tensor) -> Tensor:
        return torch.empty(template.shape, dtype=template.dtype, pin_memory=self._is_cuda)

    def _run_eagerly(self) -> None:
        for name, tensor in self._host_inputs.items():
            self._tensors[name].copy_(tensor, non_blocking=True)
        for name, result in self._spec.function(self._ops, self._tensors).items():
            destination = self._host_outputs[name] if name in self._host_outputs else self._tensors[name]
            destination.copy_(result, non_blocking=True)
