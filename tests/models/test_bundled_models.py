import hashlib
import http.server
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save

import unshade
from unshade.core import backbone_cache
from unshade.errors import ModelError
from unshade.export.bundle import write_bundle
from unshade.export.parity import compute_reference_cases, measure_parity
from unshade.models import dinov2
from unshade.models.base import randomise_zero_parameters
from unshade.models.checkpoint import load_checkpoint, save_checkpoint
from unshade.models.large import Large, LargeSettings
from unshade.models.quantisation import dequantise_tensors, quantise_tensors
from unshade.runtime import bundled_models

from support.media import make_shadow_image
from support.tiny_models import build_tiny_model, make_input_tensors


@pytest.fixture(scope="module")
def reference_backbone():
    """A tiny DINOv2 from Transformers, and its weights in the published file's format."""
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    model = Dinov2Model(Dinov2Config(hidden_size=128, num_hidden_layers=4, num_attention_heads=2, image_size=518))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    return model.eval()


@pytest.fixture
def hub(reference_backbone, tmp_path, monkeypatch):
    """A local server that stands for huggingface.co, and serves the tiny backbone."""
    reference_backbone.save_pretrained(tmp_path / "published")

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(server.content)

        def log_message(self, *arguments):
            pass

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    server.paths = []
    server.content = (tmp_path / "published/model.safetensors").read_bytes()
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(backbone_cache, "BACKBONE_SHA256", hashlib.sha256(server.content).hexdigest())
    monkeypatch.setattr(backbone_cache, "BACKBONE_BYTES", len(server.content))
    monkeypatch.setattr(dinov2, "BASE_SHAPE", (128, 4, 2))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield server
    server.shutdown()
    server.server_close()


def test_fetch_downloads_the_pinned_revision_once_and_replaces_a_corrupt_file(run_cli, hub):
    assert "downloaded on first use" in run_cli("models").out
    run_cli("models", "--fetch")
    run_cli("models", "--fetch")
    assert hub.paths == [f"/facebook/dinov2-base/resolve/{backbone_cache.BACKBONE_REVISION}/model.safetensors"]
    path = backbone_cache.get_backbone_path()
    path.write_bytes(bytes(len(hub.content)))
    run_cli("models", "--fetch")
    assert path.read_bytes() == hub.content
    lines = run_cli("models").out.splitlines()
    assert [line.split()[0] for line in lines[1:][: len(bundled_models.BUNDLED_MODELS)]] == list(
        bundled_models.BUNDLED_MODELS
    )
    assert lines[-1].endswith("cached.")


@pytest.mark.parametrize("corrupt", [lambda content: content[:-9], lambda content: content[::-1]])
def test_a_corrupt_download_is_rejected_and_not_cached(hub, corrupt):
    hub.content = corrupt(hub.content)
    with pytest.raises(ModelError, match="SHA-256"):
        backbone_cache.fetch_backbone()
    assert not list(backbone_cache.get_backbone_path().parent.glob("*"))


def test_an_offline_machine_is_told_how_to_get_the_backbone(hub):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(ModelError, match=r"offline machine, copy dinov2-base\.safetensors"):
        backbone_cache.fetch_backbone()


@torch.no_grad()
def test_the_backbone_matches_transformers(hub, reference_backbone):
    backbone = dinov2.Dinov2Backbone(backbone_cache.BACKBONE)
    image = torch.rand(1, 3, 64, 96, generator=torch.Generator().manual_seed(0))
    resized = torch.nn.functional.interpolate(image, (56, 84), mode="bilinear")
    outputs = reference_backbone((resized - backbone.mean) / backbone.deviation, output_hidden_states=True)
    expected = torch.nn.functional.layer_norm(outputs.hidden_states[2][:, 1:], [128])
    assert torch.allclose(backbone(image, torch.nn.ModuleDict())[1], expected, atol=1e-4)


@torch.no_grad()
def test_merged_adapters_match_those_that_are_trained():
    model = build_tiny_model("large")
    image, _ = make_input_tensors(64)
    merged = model.backbone(image, model.adapters)[-1]
    assert not torch.allclose(model.backbone(image, torch.nn.ModuleDict())[-1], merged, atol=1e-2)
    assert torch.allclose(model.backbone(image, model.adapters.train())[-1], merged, atol=1e-4)


def test_a_bundle_refers_to_its_checkpoint_and_backbone_and_takes_an_optional_hint(hub, tmp_path, monkeypatch, run_cli):
    torch.manual_seed(0)
    save_checkpoint(
        randomise_zero_parameters(Large(LargeSettings(128 * 96, width=12, adapter_rank=2))),
        tmp_path / "model.safetensors",
    )
    monkeypatch.setattr(bundled_models, "BUNDLED_DIRECTORY", tmp_path / "bundled")
    entry = replace(bundled_models.BUNDLED_MODELS["swift"], uses_backbone=True)
    monkeypatch.setitem(bundled_models.BUNDLED_MODELS, "large", entry)
    write_bundle(tmp_path, tmp_path / "bundled/large.onnx")
    assert (tmp_path / "bundled/large.onnx").stat().st_size < 0.2 * len(hub.content)
    cases = compute_reference_cases(load_checkpoint(tmp_path / "bundled/large.safetensors"))
    assert measure_parity(bundled_models.prepare_bundled_file("large", ".onnx"), cases) > 80
    assert "built" in run_cli("engine", "build", "large", "--size", "160x96").err

    image = make_shadow_image(1280, 960)
    stroke = np.zeros((960, 1280), bool)
    remover = unshade.Remover("large")
    unhinted = remover.remove(image)
    assert np.array_equal(remover.remove(image, mask=stroke), unhinted)
    stroke[401:403, 100:1100] = True  # A fifth of a pixel thick at the working size.
    assert not np.array_equal(remover.remove(image, mask=stroke), unhinted)


@given(st.integers(0, 2**31), st.sampled_from([(256, 64), (32, 64, 3, 3), (20_000,), (8, 8)]))
def test_quantisation_error_is_within_half_a_step_of_each_channel(seed, shape):
    weight = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    weight[0] = 0
    weight[1] *= 1000
    stored = quantise_tensors({"weight": weight})
    errors = (dequantise_tensors(stored)["weight"] - weight).reshape(len(weight), -1).abs().amax(1)
    assert (errors <= weight.reshape(len(weight), -1).abs().amax(1) / 253).all()
    assert len(save(stored)) < 2 * weight.numel() or torch.equal(stored["weight"], weight)
