import pickle
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from torch.nn import functional

from unshade.errors import ModelError, UnshadeError
from unshade.models.base import randomise_zero_parameters
from unshade.models.checkpoint import load_checkpoint, save_checkpoint
from unshade.models.homoformer import HomoFormerSettings, compute_window_order
from unshade.models.priors import DepthPrior, SemanticPrior, find_frozen_backbones
from unshade.models.registry import build_model
from unshade.training.initialisation import initialise_model
from unshade.training.presets import PRESETS

from support.tiny_models import SETTINGS, build_tiny_model, make_input_tensors

every_model = pytest.mark.parametrize("name", SETTINGS)
papers_models = pytest.mark.parametrize("name", list(SETTINGS)[1:-1])
OFFICIAL = dict(
    line.split("\t") for line in (Path(__file__).parents[1] / "fixtures/homoformer-keys.tsv").read_text().splitlines()
)


def count_trained_parameters(model):
    return sum(weight.numel() for weight in model.parameters() if weight.requires_grad)


@every_model
@torch.no_grad()
def test_inference_is_deterministic_and_the_same_in_a_batch_and_from_a_checkpoint(name, tmp_path):
    model = build_tiny_model(name)
    image, mask = make_input_tensors()
    gain, matte = model.predict_gain_field(image, mask)
    assert gain.shape == image.shape
    assert matte.shape == mask.shape
    assert gain.abs().mean() > 0.01
    assert 0 <= matte.min() <= matte.max() <= 1
    batch_gain, _ = model.predict_gain_field(torch.cat([image.flip(2), image]), torch.cat([mask.flip(2), mask]))
    assert torch.allclose(batch_gain[1:], gain, atol=1e-3)
    save_checkpoint(model, tmp_path / "model.safetensors")
    torch.manual_seed(99)
    assert torch.equal(load_checkpoint(tmp_path).predict_gain_field(image, mask)[0], gain)
    assert not any(".prior.net." in key for key in load_file(tmp_path / "model.safetensors"))


@every_model
def test_every_trained_parameter_gets_a_gradient_through_fused_attention(name, monkeypatch):
    calls = []
    attention = functional.scaled_dot_product_attention
    monkeypatch.setattr(
        functional, "scaled_dot_product_attention", lambda *a, **k: calls.append(1) or attention(*a, **k)
    )
    torch.manual_seed(0)
    model = randomise_zero_parameters(build_model(SETTINGS[name])).train()
    gain, _ = model.predict_gain_field(*(torch.cat([part, part.flip(3)]) for part in make_input_tensors()))
    gain.square().mean().backward()
    assert calls
    assert [key for key, tensor in model.named_parameters() if tensor.requires_grad and not tensor.grad.any()] == []
    assert not any(part.training or count_trained_parameters(part) for part in find_frozen_backbones(model).values())


@papers_models
@torch.no_grad()
def test_a_new_model_changes_nothing_and_a_mask_matters_only_where_it_is_taken(name):
    image, mask = make_input_tensors()
    assert torch.equal(build_model(SETTINGS[name]).eval()(image, mask).image, image)
    model = build_tiny_model(name)
    assert torch.equal(model(image, mask).image, model(image, 1 - mask).image) != model.info.needs_mask


@pytest.mark.parametrize(
    ("preset", "count", "tolerance"),
    [("homoformer", 17_814_519, 0), ("pf", 19.25e6, 2e4), ("pf-mf", 18.92e6, 1e4), ("shadowformerpp", 22e6, 5e5)],
)
def test_full_size_models_have_the_published_size(preset, count, tolerance):
    settings = PRESETS[preset].model
    if preset.startswith("pf"):
        settings = replace(settings, semantic="random-large", depth="random-large")
    with torch.device("meta"):
        model = build_model(settings)
    assert abs(count_trained_parameters(model) - count) <= tolerance
    if preset == "pf-mf":
        assert sum(weight.numel() for weight in model.parameters()) == pytest.approx(659e6, rel=0.002)


@pytest.mark.parametrize(
    "change", [{"prior": False}, {"layers": 0}, {"refiner": "resnet"}, {"refiner": "none"}, {"block": "standard"}]
)
def test_shadowformers_ablations_are_other_working_models(change):
    model = randomise_zero_parameters(build_model(replace(SETTINGS["shadowformerpp"], **change)))
    assert count_trained_parameters(model) != count_trained_parameters(build_tiny_model("shadowformerpp"))
    assert model.predict_gain_field(*make_input_tensors(64))[0].abs().mean() > 0.001


@torch.no_grad()
def test_the_shadow_bias_does_not_cancel_in_the_softmax():
    model = build_tiny_model("shadowformerpp")
    inputs = make_input_tensors(64)
    before = model(*inputs).image
    for layer in model.layers:
        layer.alpha.fill_(100)
    assert (model(*inputs).image - before).abs().max() > 1e-4


@given(st.integers(1, 4), st.integers(1, 4), st.integers(0, 99))
def test_windows_partition_the_shuffled_map_and_the_inverse_restores_it(window_rows, window_columns, seed):
    torch.manual_seed(seed)
    rows = torch.randperm(8 * window_rows)
    columns = torch.randperm(8 * window_columns)
    grid = torch.rand(8 * window_rows, 8 * window_columns)
    window_indices, inverse_indices = compute_window_order(rows, columns)
    windows = grid[rows][:, columns].view(window_rows, 8, window_columns, 8).transpose(1, 2)
    assert torch.equal(grid.flatten()[window_indices], windows.flatten())
    assert torch.equal(windows.flatten()[inverse_indices], grid.flatten())


@pytest.mark.parametrize("prefix", ["", "module."])
def test_an_official_checkpoint_is_imported_whole_with_its_norms_in_order(tmp_path, prefix):
    state = {
        key: torch.full([*map(int, shape.split("x"))], float(n)) for n, (key, shape) in enumerate(OFFICIAL.items())
    }
    torch.save(
        {"epoch": 1, "state_dict": {prefix + key: tensor for key, tensor in state.items()}}, tmp_path / "best.pth"
    )
    model = load_checkpoint(tmp_path / "best.pth")
    assert sorted(float(tensor.flatten()[0]) for tensor in model.state_dict().values()) == list(range(308))
    assert torch.equal(model.stages[0][1].attention_norm.weight, state["encoderlayer_0.blocks.1.norm2.weight"])
    assert torch.equal(model.stages[8][0].feed_norm.weight, state["decoderlayer_3.blocks.0.norm1.weight"])


def test_code_in_an_official_checkpoint_is_not_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (tmp_path / "best.pth").write_bytes(pickle.dumps({"state_dict": Payload()}, protocol=2))
    with pytest.raises(ModelError, match="holds code"):
        load_checkpoint(tmp_path / "best.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("change", [{}, {"semantic": None}, {"depth": None}])
@torch.no_grad()
def test_pf_starts_as_exactly_its_homoformer(tmp_path, change):
    backbone = build_tiny_model("homoformer")
    inputs = make_input_tensors()
    save_checkpoint(backbone, tmp_path / "model.safetensors")
    fused = initialise_model(replace(SETTINGS["pf"], **change), tmp_path).eval()
    assert len(find_frozen_backbones(fused)) == 2 - len(change)
    assert torch.allclose(fused(*inputs).image, backbone(*inputs).image, atol=1e-6)


def test_pf_mf_starts_from_a_homoformer_less_its_mask_channels(tmp_path):
    backbone = build_tiny_model("homoformer")
    save_checkpoint(backbone, tmp_path / "model.safetensors")
    initialised = initialise_model(SETTINGS["pf-mf"], tmp_path).backbone
    assert torch.equal(initialised.input.weight, backbone.input.weight[:, :3])
    assert torch.equal(initialised.stages[8][0].key_value.weight[8:], backbone.stages[8][0].key_value.weight[9:17, :8])
    with pytest.raises(UnshadeError, match="same width"):
        initialise_model(HomoFormerSettings(side=128, width=8), tmp_path)


def test_published_priors_load_by_name_and_a_missing_or_changed_one_is_an_error(tmp_path):
    for prior_class, directory in ((SemanticPrior, "dino"), (DepthPrior, "depth")):
        prior_class("random-tiny", 56).net.save_pretrained(tmp_path / directory)
    settings = replace(SETTINGS["pf-mf"], semantic=str(tmp_path / "dino"), depth=str(tmp_path / "depth"))
    model = randomise_zero_parameters(build_model(settings))
    save_checkpoint(model, tmp_path / "model.safetensors")
    assert torch.equal(
        load_checkpoint(tmp_path).predict_gain_field(*make_input_tensors())[0],
        model.predict_gain_field(*make_input_tensors())[0],
    )
    net = model.hints["semantic"].prior.net
    net.embeddings.cls_token += 1
    net.save_pretrained(tmp_path / "dino")
    with pytest.raises(ModelError, match="other weights"):
        load_checkpoint(tmp_path)
    with pytest.raises(ModelError, match="cannot be loaded"):
        build_model(replace(settings, depth=str(tmp_path / "none" / "such")))
