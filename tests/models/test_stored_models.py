"""ONNX files and checkpoints that released versions wrote."""

import json

import pytest
import torch
from safetensors import safe_open

import unshade
from unshade.models.checkpoint import load_checkpoint, save_checkpoint
from unshade.runtime.ops.base import AffineMaps
from unshade.runtime.pipeline import upsample

from support.stored_files import (
    FIXTURES,
    assert_keeps_values,
    assert_matches_snapshot,
    read_json,
    read_pixels,
    write_constant_prior,
    write_seeded_checkpoint,
)

CHECKPOINTS = FIXTURES / "checkpoints"
IMAGE = read_pixels(FIXTURES / "image.png")
MASK = read_pixels(FIXTURES / "mask.png")
CHECKPOINT_NAMES = [
    "swift-0.1.0",
    "swift",
    "shadowformerpp",
    "shadowformerpp-mf",
    "shadowformerpp-standard",
    "homoformer",
    "pf",
    "pf-mf",
]


@pytest.fixture(autouse=True)
def disable_detail_term(monkeypatch):
    """The snapshots come from the releases that wrote the files, whose upsampling had no detail term."""
    monkeypatch.setattr(
        upsample, "AffineMaps", lambda slopes, offsets, details: AffineMaps(slopes, offsets, 0 * details)
    )


def assert_round_trip_keeps_manifest(manifest, directory):
    stored_path = write_seeded_checkpoint(manifest, directory / "stored.safetensors")
    save_checkpoint(load_checkpoint(stored_path), directory / "saved.safetensors")
    with safe_open(directory / "saved.safetensors", "np") as file:
        metadata = {key: json.loads(text) for key, text in file.metadata().items()}
        shapes = {name: list(array.shape) for name, array in file.get_tensors().items()}
    assert_keeps_values(metadata, manifest["metadata"])
    assert shapes == manifest["tensors"]


@pytest.mark.parametrize("mode", ["scaled", "tiled"])
@pytest.mark.parametrize(("name", "mask"), [("version-1", None), ("version-2", None), ("version-2-mask", MASK)])
def test_onnx_file_matches_snapshot(name, mask, mode):
    remover = unshade.Remover(FIXTURES / f"onnx/{name}.onnx", backend="onnxruntime", threads=1, mode=mode)
    assert_matches_snapshot(remover.remove(IMAGE, mask=mask), FIXTURES / f"onnx/{name}-{mode}.png")


@pytest.mark.parametrize("name", CHECKPOINT_NAMES)
def test_run_directory_checkpoint_matches_snapshot(name, tmp_path):
    manifest = read_json(CHECKPOINTS / f"{name}.json")
    write_seeded_checkpoint(manifest, tmp_path / "model.safetensors")
    mask = MASK if manifest["metadata"]["unshade"]["settings"].get("needs_mask") else None
    result = unshade.Remover(tmp_path, backend="torch").remove(IMAGE, mask=mask)
    assert_matches_snapshot(result, CHECKPOINTS / f"{name}.png")


@pytest.mark.parametrize("name", CHECKPOINT_NAMES)
def test_saved_checkpoint_keeps_header_and_tensor_shapes(name, tmp_path):
    assert_round_trip_keeps_manifest(read_json(CHECKPOINTS / f"{name}.json"), tmp_path)


def test_checkpoint_verifies_stored_prior_fingerprint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The header names the prior by the relative path "prior".
    manifest = read_json(CHECKPOINTS / "pf.json")
    manifest["metadata"] = read_json(CHECKPOINTS / "pf-local-prior-metadata.json")
    write_constant_prior("prior", 0.5)
    assert_round_trip_keeps_manifest(manifest, tmp_path)
    write_constant_prior("prior", 0.25)
    with pytest.raises(unshade.UnshadeError):
        load_checkpoint(tmp_path / "stored.safetensors")


@pytest.mark.filterwarnings("ignore:.*meta parameter")
def test_checkpoint_accepts_random_large_prior(tmp_path):
    manifest = read_json(CHECKPOINTS / "pf.json")
    manifest["metadata"]["unshade"]["settings"]["depth"] = "random-large"
    path = write_seeded_checkpoint(manifest, tmp_path / "stored.safetensors")
    with torch.device("meta"):  # Avoids allocating the prior's weights.
        model = load_checkpoint(path)
    assert sum(parameter.numel() for parameter in model.parameters()) > 300_000_000
