"""The checkpoint and ONNX formats agree, and reject files that they cannot interpret."""

import onnx
import pytest
import torch
from safetensors.torch import save_file

import unshade
from unshade.errors import UnshadeError
from unshade.models.checkpoint import load_checkpoint
from unshade.models.gain_field import apply_gain, to_image_tensor
from unshade.runtime.backends import open_backend
from unshade.runtime.bundled_models import BUNDLED_DIRECTORY

from support.media import make_shadow_image


def test_bundled_onnx_file_matches_the_bundled_checkpoint():
    image = to_image_tensor(make_shadow_image()).contiguous()
    with torch.no_grad():
        expected = apply_gain(image, load_checkpoint(BUNDLED_DIRECTORY / "swift.safetensors")(image).gain)
    gain, _ = open_backend("onnxruntime", "swift", 1).run(image.numpy())
    assert torch.allclose(apply_gain(image, torch.tensor(gain)), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("metadata", "cause"), [({}, "not an Unshade"), ({"unshade": '{"format_version": 99}'}, "newer Unshade")]
)
def test_unrecognised_and_newer_files_are_rejected(tmp_path, metadata, cause):
    save_file({"weight": torch.zeros(1)}, tmp_path / "model.safetensors", metadata or None)
    with pytest.raises(UnshadeError, match=cause):
        load_checkpoint(tmp_path)
    proto = onnx.load(BUNDLED_DIRECTORY / "swift.onnx")
    onnx.helper.set_model_props(proto, metadata)
    onnx.save(proto, tmp_path / "model.onnx")
    with pytest.raises(UnshadeError, match=cause):
        unshade.Remover(tmp_path / "model.onnx")
