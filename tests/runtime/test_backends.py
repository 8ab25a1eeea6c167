"""One suite for every backend. With no GPU, a fake device is used, and PyTorch's graph path runs on the CPU."""

import gc
import runpy
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import av
import numpy as np
import pytest
import torch

import unshade
from unshade.cli.checks import CHECKS
from unshade.core.pixel_formats import wrap_frame
from unshade.evaluation.metrics import compute_psnr
from unshade.runtime.backends import base, cuda, import_check, tensorrt_builder
from unshade.runtime.backends.base import has_gpu
from unshade.runtime.backends.engine_cache import list_entries, write_entry
from unshade.runtime.bundled_models import BUNDLED_DIRECTORY
from unshade.runtime.ops.onnx_ops import OnnxModel
from unshade.runtime.ops.program import build_network_spec

from support import fake_cuda
from support.media import compute_psnr_gain, make_shadow_image
from support.tiny_models import build_tiny_model, make_input_tensors, make_shadow_mask

BACKENDS = ["onnxruntime", "onnxruntime-cuda", "tensorrt", "torch", "torch-graph"]
parametrize_backends = pytest.mark.parametrize("backend", BACKENDS)


@pytest.fixture
def device(monkeypatch):
    return fake_cuda.install_fake_device(monkeypatch)


@pytest.fixture
def open_remover(request, export_tiny_model):
    if not fake_cuda.HAS_REAL_GPU:
        request.getfixturevalue("device")

    def create_remover(backend, model_name="swift", mode="scaled"):
        precision = None if backend.startswith("torch") else "fp32"
        model = model_name if model_name == "swift" else export_tiny_model(model_name, precision)
        try:
            remover = unshade.Remover(model, backend.removesuffix("-graph"), threads=2, mode=mode)
        except unshade.BackendError as error:
            if "device" in request.fixturenames:
                raise
            pytest.skip(str(error))
        if backend == "torch-graph":
            remover.backend.on_gpu = True
        return remover

    return create_remover


def make_i420_frame(index, width=200, height=120):
    return av.VideoFrame.from_ndarray(make_shadow_image(width, height, index), "rgb24").to_ndarray(format="yuv420p")


@parametrize_backends
def test_network_matches_pytorch(open_remover, backend):
    inputs = [torch.cat([tensor, tensor.flip(2), tensor.flip(3)]) for tensor in make_input_tensors(64)]
    run_network = open_remover(backend, "shadowformerpp").backend.run
    outputs = run_network(*(tensor.numpy() for tensor in inputs))
    run_network(*(tensor.numpy() * 0 for tensor in inputs))
    for actual, expected in zip(outputs, build_tiny_model("shadowformerpp").predict_gain_field(*inputs), strict=True):
        assert actual.dtype == np.float32
        assert np.allclose(actual, expected.detach(), atol=0.02)


@parametrize_backends
@pytest.mark.parametrize(
    ("model_name", "mode"), [("swift", "scaled"), ("shadowformerpp", "scaled"), ("shadowformerpp", "tiled")]
)
def test_stream_matches_cpu_backend(open_remover, backend, model_name, mode):
    stream = open_remover(backend, model_name, mode).stream(0.9)
    reference_stream = open_remover("onnxruntime", model_name, mode).stream(0.9)
    for index in (0, 0, 1, 60):
        frame = make_i420_frame(index)
        mask = None if model_name == "swift" else make_shadow_mask(200, 120, index)
        actual = stream.process(frame, "i420", mask=mask)
        expected = reference_stream.process(frame, "i420", mask=mask)
        assert compute_psnr(actual, expected) > 45
        assert compute_psnr(actual, frame) < 40
    stream.strength = 0
    assert np.array_equal(stream.process(frame, "i420", mask=mask), frame)


@parametrize_backends
def test_rotated_frames_single_images_and_uint16_frames_are_corrected(open_remover, backend):
    remover = open_remover(backend)
    rotated_image = np.ascontiguousarray(np.rot90(make_shadow_image(), -1))
    stream = remover.stream()
    stream.process_in_place(replace(wrap_frame([rotated_image], "rgb"), quarter_turns=1))
    assert compute_psnr(np.rot90(rotated_image), remover.remove(make_shadow_image())) > 42
    assert stream.matte.max() > 0.9
    assert compute_psnr_gain((stream.process(make_shadow_image() * np.uint16(257)) >> 8).astype(np.uint8)) > 6


@parametrize_backends
def test_interleaved_streams_have_independent_state(open_remover, backend):
    remover = open_remover(backend)

    def process_clip(start):
        stream = remover.stream()
        return [stream.process(make_shadow_image(index=start + offset)) for offset in range(3)]

    streams = {0: remover.stream(), 50: remover.stream()}
    interleaved_results = [
        [stream.process(make_shadow_image(index=start + offset)) for start, stream in streams.items()]
        for offset in range(3)
    ]
    assert np.array_equal(np.swapaxes(interleaved_results, 0, 1), [process_clip(0), process_clip(50)])
    with ThreadPoolExecutor(2) as pool:
        assert np.array_equal(*pool.map(remover.remove, [make_shadow_image()] * 2))


def test_frame_is_one_graph_launch_with_uint8_transfers_and_memory_is_freed(open_remover, device):
    stream = open_remover("tensorrt").stream()
    stream.process(make_i420_frame(0), "i420")
    device.calls.clear()
    stream.process(make_i420_frame(1), "i420")
    assert device.calls == ["cudaGraphLaunch", "cudaStreamSynchronize"]
    pinned_byte_count = sum(len(device.allocations[address]) for address in device.pinned_addresses)
    control_byte_count = 4 * (2 + 3 * 4 + 3 * 8)
    assert pinned_byte_count == 2 * make_i420_frame(0).size + control_byte_count + stream.matte.nbytes
    del stream
    gc.collect()
    assert not device.allocations


def test_engine_is_built_once_per_gpu_and_rebuilt_if_corrupt_or_stale(open_remover, device, run_cli):
    def count_builds_after_frame():
        open_remover("tensorrt").stream().process(make_i420_frame(0), "i420")
        return device.build_count

    run_cli("engine", "build", "--size", "200x120")
    assert device.build_count == count_builds_after_frame() == 1
    (path,) = list_entries(".engine")
    path.write_bytes(path.read_bytes()[:-9])
    assert count_builds_after_frame() == 2
    write_entry(path, {}, b"stale")
    assert count_builds_after_frame() == count_builds_after_frame() == 3
    device.gpu_name = b"Another"
    assert count_builds_after_frame() == 4
    assert "swift.onnx  scaled 200x120  fp16  Another  8.9" in run_cli("engine", "list").out
    assert "Deleted 2" in run_cli("engine", "clear").err
    assert not list_entries(".engine")


def test_auto_selects_fastest_working_backend_and_logs_skipped_backends(device, monkeypatch, run_cli):
    assert unshade.Remover().backend.name == "tensorrt"
    monkeypatch.setattr("unshade.runtime.backends.tensorrt_builder.EngineBuilder.load_engine", lambda *_: 1 / 0)
    monkeypatch.setattr("unshade.cli.checks.CHECKS", [check for check in CHECKS if check.name == "model"])
    result = run_cli("doctor")
    assert "Skipping backend 'tensorrt'" in result.err
    assert "swift on onnxruntime-cuda" in result.out


@pytest.mark.skipif(has_gpu(), reason="needs a machine without a GPU")
@pytest.mark.parametrize(
    ("backend", "message"), [("tensorrt", "no GPU was detected"), ("onnxruntime-cuda", "needs onnxruntime-gpu")]
)
def test_unavailable_backend_raises_backend_error(backend, message):
    with pytest.raises(unshade.BackendError, match=message):
        unshade.Remover(backend=backend)


def test_wrong_model_format_raises_model_error():
    with pytest.raises(unshade.ModelError, match="unshade export"):
        unshade.Remover(BUNDLED_DIRECTORY / "swift.safetensors", "onnxruntime")
    with pytest.raises(unshade.ModelError, match="not exported files"):
        unshade.Remover(BUNDLED_DIRECTORY / "swift.onnx", "torch")


def test_one_engine_serves_every_matrix_and_range(open_remover, device, run_cli):
    run_cli("engine", "build", "--size", "200x120")
    for settings in ({"matrix": "bt601", "full_range": True}, {"matrix": "bt2020"}):
        actual, expected = (
            open_remover(backend).stream().process(make_i420_frame(0), "i420", **settings)
            for backend in ("tensorrt", "onnxruntime")
        )
        assert compute_psnr(actual, expected) > 45
    assert device.build_count == 1


@pytest.mark.parametrize("backend", ["tensorrt", "torch-graph"])
@pytest.mark.parametrize("pixel_format", ["bgra", "nv12", "yuyv422", "gray"])
def test_packed_formats_are_split_on_the_device(open_remover, backend, pixel_format):
    frame = av.VideoFrame.from_ndarray(make_shadow_image(200, 120), "rgb24").to_ndarray(format=pixel_format)
    actual, expected = (
        open_remover(name).stream().process(frame, pixel_format.replace("yuyv422", "yuy2"))
        for name in (backend, "onnxruntime")
    )
    assert compute_psnr(actual, expected) > 45
    assert compute_psnr(actual, frame) < 30


@parametrize_backends
def test_frames_in_flight_and_regions_match_process(open_remover, backend):
    remover = open_remover(backend)
    frames = [make_i420_frame(index) for index in range(4)]
    stream = remover.stream(region="0,0,120,120")
    results = remover.stream(region="0,0,120,120").process_frames(frames, "i420")
    for frame, result in zip(frames, results, strict=True):
        expected = stream.process(frame, "i420")
        assert compute_psnr(result, expected) > 45
        assert np.array_equal(expected[:120, 120:], frame[:120, 120:])


def test_bundled_model_has_fp16_layers_on_a_gpu_and_builds(run_cli):
    model = OnnxModel(BUNDLED_DIRECTORY / "swift.onnx")
    layers = [node for node in model.proto.graph.node if node.op_type in ("Conv", "Softmax")]
    assert all(name.endswith(":half") for node in layers for name in node.input)
    assert "built" in run_cli("engine", "build", "--size", "200x120", "--pixel-format", "nv12").err


def test_onnxruntime_cuda_captures_a_graph_only_for_streams_and_falls_back_without_one(open_remover, device):
    remover = open_remover("onnxruntime-cuda")
    remover.remove(make_shadow_image())
    expected = remover.stream().process(make_i420_frame(0), "i420")
    assert device.cuda_graph_settings == ["0", "1"]
    device.rejects_cuda_graph = True
    assert np.array_equal(remover.stream().process(make_i420_frame(0), "i420"), expected)
    assert device.cuda_graph_settings[2:] == ["1", "0"]


def test_graphs_are_built_under_process_wide_lock(open_remover, device, monkeypatch):
    remover = open_remover("onnxruntime-cuda")
    build_graph = remover.backend._build_graph
    lock_states = []

    def record_lock_state(spec, *, is_shared):
        lock_states.append(base._compile_lock.locked())
        return build_graph(spec, is_shared=is_shared)

    monkeypatch.setattr(remover.backend, "_build_graph", record_lock_state)
    remover.remove(make_shadow_image())
    remover.stream().process(make_shadow_image())
    assert lock_states == [True, True]


def test_session_is_released_before_its_device_memory(device):
    allocation_counts = []

    def bind_session(addresses, stream):
        def run_session():
            pass

        weakref.finalize(run_session, lambda: allocation_counts.append(len(device.allocations)))
        return run_session

    graph = OnnxModel(BUNDLED_DIRECTORY / "swift.onnx").trace(
        build_network_spec(np.zeros((1, 3, 64, 64), np.float32), None)
    )
    program = cuda.CudaProgram(graph, bind_session, capture=False)
    expected_count = len(device.allocations)
    del program
    gc.collect()
    assert allocation_counts == [expected_count]


@pytest.mark.skipif(has_gpu(), reason="needs a machine without a driver")
def test_insufficient_driver_names_the_versions():
    with pytest.raises(unshade.BackendError, match=r"driver 580.*cuda-bindings==12"):
        cuda.describe_gpu()


def test_tensorrt_8_is_rejected_by_version(monkeypatch):
    old_tensorrt = SimpleNamespace(__name__="tensorrt", __version__="8.6.2", __spec__=SimpleNamespace())
    monkeypatch.setitem(sys.modules, "tensorrt", old_tensorrt)
    with pytest.raises(unshade.BackendError, match=r"8\.6\.2 is too old.*JetPack 6\.1"):
        runpy.run_path(tensorrt_builder.__file__)


def test_onnxruntime_that_crashes_with_offline_cores_is_an_error(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text("import signal; signal.raise_signal(signal.SIGKILL)")
    (tmp_path / "present").write_text("0-7")
    (tmp_path / "online").write_text("0-3")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "onnxruntime")
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    monkeypatch.setattr(import_check, "CPU_DIRECTORY", tmp_path)
    import_check.check_onnxruntime_import.cache_clear()
    with pytest.raises(unshade.BackendError, match="cores are offline"):
        unshade.Remover(backend="onnxruntime")
