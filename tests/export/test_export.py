from collections import Counter

import numpy as np
import onnx
import pytest
import torch

import unshade
from unshade.errors import UnshadeError
from unshade.export.onnx import export_onnx
from unshade.models.precision import to_half
from unshade.runtime.backends.engine_cache import list_entries
from unshade.runtime.backends.tensorrt_builder import EngineBuilder, trt
from unshade.runtime.ops.onnx_ops import OnnxModel
from unshade.runtime.ops.program import build_network_spec

from support.media import make_shadow_image
from support.tiny_models import build_tiny_model, make_input_tensors

ATTENTION_LAYERS = {"shadowformerpp": 2, "homoformer": 18, "pf-mf": 18 + 4 + 4, "large": 4 + 4}


def test_fp16_swift_stays_at_opset_18_and_builds(run_cli, export_tiny_model):
    path = export_tiny_model("swift", "fp16")
    assert [opset.version for opset in onnx.load(path).opset_import] == [18]
    assert "Building an engine" in run_cli("engine", "build", path, "--size", "320x180").err


@pytest.mark.parametrize("name", ATTENTION_LAYERS)
def test_tensorrt_builds_an_fp16_engine_with_every_attention_layer_fused(run_cli, export_tiny_model, name):
    model = OnnxModel(path := export_tiny_model(name, "fp16"))
    assert model.info.precision == "fp16"
    assert b"site-packages" not in path.read_bytes()
    image = np.zeros((1, 3, 128, 128) if model.info.side != 64 else (1, 3, 64, 64), np.float32)
    graph = model.trace(build_network_spec(image, image[:, :1] if model.info.takes_mask else None))
    _builder, network, _parser = EngineBuilder(model, "none", "any").parse_graph(graph)
    layer_counts = Counter(network.get_layer(index).type for index in range(network.num_layers))
    assert layer_counts[trt.LayerType.ATTENTION_INPUT] == ATTENTION_LAYERS[name]
    assert layer_counts[trt.LayerType.SOFTMAX] == 0
    # TensorRT never decomposes such a layer: with no fused kernel for it, the build fails.
    assert "Building an engine" in run_cli("engine", "build", path, "--size", "320x180").err
    assert "Building" not in run_cli("engine", "build", path, "--size", "320x180").err
    assert list_entries(".engine")[0].stat().st_size > 100_000


def test_jetpack_6_gets_the_older_pattern_in_tiles(run_cli, export_tiny_model):
    graph = onnx.load(path := export_tiny_model("shadowformerpp", "fp16", attention_op=False)).graph
    producers = {node.output[0]: node for node in graph.node}
    consumers = {name: node for node in graph.node for name in node.input}
    chains = [
        (
            producers[producers[node.input[0]].input[0]].op_type,
            producers[node.input[0]].op_type,
            consumers[node.output[0]].op_type,
        )
        for node in graph.node
        if node.op_type == "Softmax"
    ]
    assert chains == [("MatMul", "Add", "MatMul")] * 2
    assert "tiled 200x120" in run_cli("engine", "build", path, "--size", "200x120", "--mode", "tiled").err


@pytest.mark.parametrize("name", ["swift", *ATTENTION_LAYERS])
@torch.no_grad()
def test_black_and_white_frames_do_not_overflow_in_real_fp16(name):
    full = build_tiny_model(name)
    half = to_half(build_tiny_model(name))
    for level in (0.0, 1.0):
        inputs = [torch.full_like(part, level) for part in make_input_tensors()]
        assert (half.predict_gain_field(*inputs)[0] - full.predict_gain_field(*inputs)[0]).abs().mean() < 0.02


def test_a_model_that_would_overflow_is_rejected(tmp_path):
    model = build_tiny_model("shadowformerpp")
    model.embed.weight.data *= 1e5
    with pytest.raises(UnshadeError, match="embed reaches"):
        export_onnx(model, tmp_path / "model.onnx", "fp16")


def test_a_mismatch_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr("unshade.export.onnx.GainFieldGraph.forward", lambda self, image: (image + 1, image[:, :1] + 0))
    with pytest.raises(UnshadeError, match="matches PyTorch at only"):
        export_onnx(build_tiny_model("shadowformerpp-mf"), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_another_size_with_its_weights_in_a_second_file(run_cli, export_tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("unshade.export.onnx.MAX_SINGLE_FILE_BYTES", 1000)
    run_cli("export", export_tiny_model("shadowformerpp-mf"), tmp_path / "big.onnx", "--size", 96)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["big.onnx", "big.onnx.data"]
    remover = unshade.Remover(tmp_path / "big.onnx")
    assert remover.backend.info.side == 96
    assert not np.array_equal(remover.remove(make_shadow_image()), make_shadow_image())
    run_cli("engine", "build", tmp_path / "big.onnx", "--size", "64x64")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_tensorrt_proper_keeps_a_timing_cache_and_version_10_3_rejects_the_attention_op(export_tiny_model, monkeypatch):
    """TensorRT for RTX substitutes for both, since it has the same API."""
    monkeypatch.setattr(trt, "__name__", "tensorrt")
    monkeypatch.setattr(trt, "__version__", "10.3.0")
    spec = build_network_spec(np.zeros((1, 3, 64, 64), np.float32), np.zeros((1, 1, 64, 64), np.float32))
    older = OnnxModel(export_tiny_model("shadowformerpp", "fp16", attention_op=False))
    newer = OnnxModel(export_tiny_model("shadowformerpp", "fp16"))
    assert EngineBuilder(older, "Orin", "8.7").get_serialised_engine(older.trace(spec))
    assert len(list_entries(".timings")) == 1
    with pytest.raises(UnshadeError, match="jetpack6"):
        EngineBuilder(newer, "Orin", "8.7").get_serialised_engine(newer.trace(spec))
