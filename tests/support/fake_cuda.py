"""A fake GPU: device memory is host memory, the engine is ONNX Runtime, and a stream runs when it is synchronised.

Each call is first validated against the real binding. CUDA calls are really made, and fail only because there is no
driver; TensorRT calls are matched against the signatures in its docstrings.
"""

import ctypes
import re
from types import SimpleNamespace

import numpy as np
import onnxruntime
import tensorrt_rtx
from cuda.bindings import runtime as real_cudart

from unshade.runtime import backends
from unshade.runtime.backends import base, cuda, tensorrt_builder

CpuSession = onnxruntime.InferenceSession
HAS_REAL_GPU = base.has_gpu()
"""A real driver would dereference the fake's addresses, so the real calls are skipped if there is one."""
PARAMETER_TYPES = {"str": str, "Int": int, "Buffer": bytes}
"""The Python type for each suffix of a parameter's annotation in TensorRT's docstrings."""


class FakeDevice:
    """Replaces the module `cuda.bindings.runtime`."""

    def __init__(self):
        self.allocations = {}
        self.pinned_addresses = set()
        self.calls = []
        self.build_count = 0
        self.gpu_name = b"Fake GPU"
        self.cuda_graph_settings = []
        self.rejects_cuda_graph = False
        self._queues = {}
        self._graphs = {}
        self._capturing_streams = set()

    def __getattr__(self, name):
        real_attribute = getattr(real_cudart, name)
        if name.endswith("Destroy"):
            return lambda handle: None
        if not hasattr(type(self), f"_{name}"):
            return real_attribute

        def call_fake(*arguments):
            result_count = 2 if HAS_REAL_GPU else len(real_attribute(*arguments))
            self.calls.append(name)
            return (real_cudart.cudaError_t.cudaSuccess, getattr(self, f"_{name}")(*arguments))[:result_count]

        return call_fake

    def _cudaGetDevice(self):
        return 0

    def _cudaGetDeviceProperties(self, device):
        assert all(hasattr(real_cudart.cudaDeviceProp, name) for name in ("name", "major", "minor"))
        return SimpleNamespace(name=self.gpu_name, major=8, minor=9)

    def _cudaMalloc(self, size):
        assert not self._capturing_streams
        block = np.full(size, 0xFF, np.uint8)  # Uninitialised memory reads as NaN.
        self.allocations[block.ctypes.data] = block
        return block.ctypes.data

    def _cudaMallocHost(self, size):
        address = self._cudaMalloc(size)
        self.pinned_addresses.add(address)
        return address

    def _cudaFree(self, address):
        del self.allocations[address]

    def _cudaFreeHost(self, address):
        self.pinned_addresses.remove(address)
        del self.allocations[address]

    def _cudaStreamCreateWithFlags(self, flags):
        stream = len(self._queues) + 1
        self._queues[stream] = []
        return stream

    def _cudaMemcpyAsync(self, destination, source, size, direction, stream):
        locations = ["Host" if address in self.pinned_addresses else "Device" for address in (source, destination)]
        assert direction.name == "cudaMemcpy{}To{}".format(*locations)
        assert len(self.allocations[destination]) == len(self.allocations[source]) == size
        self._queues[stream].append(lambda: ctypes.memmove(destination, source, size))

    def _cudaMemsetAsync(self, address, value, size, stream):
        self._queues[stream].append(lambda: ctypes.memset(address, value, size))

    def _cudaStreamSynchronize(self, stream):
        assert stream not in self._capturing_streams
        while self._queues[stream]:
            self._queues[stream].pop(0)()

    def _cudaStreamBeginCapture(self, stream, mode):
        assert not self._queues[stream]
        self._capturing_streams.add(stream)

    def _cudaStreamEndCapture(self, stream):
        self._capturing_streams.remove(stream)
        graph = len(self._graphs) + 1
        self._graphs[graph] = self._queues[stream]
        self._queues[stream] = []
        return graph

    def _cudaGraphInstantiate(self, graph, flags):
        return graph

    def _cudaGraphLaunch(self, graph, stream):
        self._queues[stream] += self._graphs[graph]

    def enqueue_inference(self, session, addresses, stream):
        def view_tensor(tensor):
            dtype = np.uint8 if "uint8" in tensor.type else np.float32
            return self.allocations[addresses[tensor.name]].view(dtype).reshape(tensor.shape)

        def run_session():
            results = session.run(None, {tensor.name: view_tensor(tensor) for tensor in session.get_inputs()})
            for tensor, result in zip(session.get_outputs(), results, strict=True):
                view_tensor(tensor)[...] = result

        assert not self.pinned_addresses & set(addresses.values())
        self._queues[stream].append(run_session)
        return True


def matches_signature(parameters, arguments):
    required_parameters = [parameter for parameter in parameters if "=" not in parameter]
    return len(required_parameters) <= len(arguments) <= len(parameters) and all(
        isinstance(argument, expected_type)
        for parameter, argument in zip(parameters, arguments, strict=False)
        for suffix, expected_type in PARAMETER_TYPES.items()
        if parameter.endswith(suffix)
    )


def make_checked_fake(real_class, **methods):
    """Return an object with `methods`, each of which accepts only the arguments that `real_class` accepts."""

    def wrap_method(name, method):
        def call_checked(*arguments):
            overloads = re.findall(rf"{name}\(self: [\w.]+(.*)\) ->", getattr(real_class, name).__doc__)
            assert any(matches_signature(overload.split(", ")[1:], arguments) for overload in overloads), overloads
            return method(*arguments)

        return call_checked

    return SimpleNamespace(**{name: wrap_method(name, method) for name, method in methods.items()})


def install_fake_device(monkeypatch):
    """Patch the TensorRT and ONNX Runtime CUDA backends to use a new `FakeDevice`, and return it."""
    device = FakeDevice()
    real_runtime_class = tensorrt_builder.trt.Runtime

    def deserialise_engine(serialised):
        if serialised.startswith(b"stale"):
            return None
        session = CpuSession(serialised)
        return make_checked_fake(tensorrt_rtx.ICudaEngine, create_execution_context=lambda: create_context(session))

    def create_context(session):
        addresses = {}
        return make_checked_fake(
            tensorrt_rtx.IExecutionContext,
            set_tensor_address=lambda name, address: addresses.update({name: address}) or True,
            execute_async_v3=lambda stream: device.enqueue_inference(session, addresses, stream),
        )

    def create_runtime(logger):
        return make_checked_fake(real_runtime_class, deserialize_cuda_engine=deserialise_engine)

    def build_engine(self, graph):
        device.build_count += 1
        return graph.serialised

    def create_session(model, options, providers, **settings):
        if providers == ["CPUExecutionProvider"]:
            return CpuSession(model, options, providers, **settings)
        ((provider, provider_options),) = providers
        addresses = {}
        session = CpuSession(model, options, **settings)
        stream = int(provider_options["user_compute_stream"])
        device.cuda_graph_settings.append(provider_options["enable_cuda_graph"])
        if device.rejects_cuda_graph and provider_options["enable_cuda_graph"] == "1":
            raise RuntimeError("This session cannot use the graph capture feature")

        def bind_tensor(name, device_type, device_id, dtype, shape, address):
            session.io_binding().bind_output(session.get_outputs()[0].name, "cpu", device_id, dtype, shape, address)
            addresses[name] = address

        return SimpleNamespace(
            get_providers=lambda: [provider],
            io_binding=lambda: SimpleNamespace(bind_input=bind_tensor, bind_output=bind_tensor),
            run_with_iobinding=lambda _: device.enqueue_inference(session, addresses, stream),
        )

    monkeypatch.setattr(cuda, "cudart", device)
    for module in (base, backends):
        monkeypatch.setattr(module, "has_gpu", lambda: True)
    monkeypatch.setattr(tensorrt_builder.trt, "Runtime", create_runtime)
    monkeypatch.setattr(tensorrt_builder.EngineBuilder, "_build_engine", build_engine)
    monkeypatch.setattr(onnxruntime, "InferenceSession", create_session)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    return device
