"""Access to the files in `fixtures`, which released versions wrote."""

import json
import lzma
import math
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

FIXTURES = Path(__file__).parents[1] / "fixtures"


def read_json(path):
    return json.loads(path.read_bytes())


def read_pixels(path):
    with Image.open(path) as image:
        return np.asarray(image)


def assert_matches_snapshot(image, snapshot_path):
    """Allow a difference of one 8-bit level, since floating-point rounding depends on the CPU."""
    np.testing.assert_allclose(image.astype(int), read_pixels(snapshot_path).astype(int), rtol=0, atol=1)


def flatten_document(document, prefix=""):
    """Return the leaves of nested dictionaries and lists, by slash-separated path."""
    if not isinstance(document, (dict, list)):
        return {prefix: document}
    leaves = {}
    for key, value in document.items() if isinstance(document, dict) else enumerate(document):
        leaves |= flatten_document(value, f"{prefix}/{key}")
    return leaves


def assert_keeps_keys(actual, stored):
    """Assert that `actual` has every nested key of `stored`. It may have more."""
    assert sorted(flatten_document(stored).keys() - flatten_document(actual).keys()) == []


def assert_keeps_values(actual, stored):
    """Assert that `actual` has every nested key of `stored`, with the same value. It may have more."""
    expected = flatten_document(stored)
    assert {path: value for path, value in flatten_document(actual).items() if path in expected} == expected


def make_seeded_array(name, shape):
    """Return float32 weights that depend only on `name` and `shape`. Changing this invalidates the snapshots."""
    # NumPy guarantees the stream of RandomState across releases, but not that of default_rng.
    noise = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)
    if len(shape) > 1:
        values = noise * math.sqrt(2 / math.prod(shape[1:]))
    elif name.endswith(("weight", "running_var")):
        values = 1 + 0.2 * noise
    else:
        values = 0.2 * noise
    return np.asarray(values, np.float32)


def write_seeded_checkpoint(manifest, path):
    """Write a checkpoint with the header, tensor names and shapes of `manifest`, without using Unshade."""
    from safetensors.numpy import save_file

    arrays = {
        name: np.zeros(shape, np.int64) if name.endswith("num_batches_tracked") else make_seeded_array(name, shape)
        for name, shape in manifest["tensors"].items()
    }
    save_file(arrays, path, {key: json.dumps(value) for key, value in manifest["metadata"].items()})
    return path


def write_seeded_training_state(template_path, path):
    """Write a `state.ckpt` from a template whose large tensors have shapes but no data, and return its contents."""
    import torch

    with lzma.open(template_path) as file:
        state = torch.load(file, weights_only=True)
    for name, tensor in state["state_dict"].items():
        if tensor.is_meta:
            state["state_dict"][name] = torch.from_numpy(make_seeded_array(name, tensor.shape))
    for moments in state["optimizer_states"][0]["state"].values():
        for name, tensor in moments.items():
            if tensor.is_meta:
                moments[name] = torch.full_like(tensor, 0.01, device="cpu")
    torch.save(state, path)
    return state


def write_constant_prior(directory, value):
    """Write a DINOv2 model of the size of `random-tiny`, in which every weight is `value`."""
    from transformers import Dinov2Config, Dinov2Model

    network = Dinov2Model(Dinov2Config(hidden_size=64, num_hidden_layers=1, num_attention_heads=2))
    for parameter in network.parameters():
        parameter.data.fill_(value)
    network.save_pretrained(directory)
