"""Import HomoFormer's official checkpoints."""

import pickle
import re
from pathlib import Path

import torch

from unshade.errors import ModelError
from unshade.models.homoformer import LEVELS, HomoFormer, HomoFormerSettings

BLOCK_NAMES = {
    "norm2": "attention_norm",  # The official numbers are in the opposite order to their use.
    "attn.qkv.to_q": "query",
    "attn.qkv.to_kv": "key_value",
    "attn.proj": "project",
    "norm1": "feed_norm",
    "Pmodule.linear1": "expand",
    "Pmodule.dwconv": "local",
    "Pmodule.linear2.0": "reduce",
}
STAGE_NAMES = (
    *(f"encoderlayer_{level}" for level in range(LEVELS)),
    "conv",
    *(f"decoderlayer_{level}" for level in range(LEVELS)),
)
LAYER_NAMES = {
    "input_proj.proj.0": "input",
    "output_proj.proj.0": "output",
    **{f"dowsample_{level}.conv.0": f"down.{level}" for level in range(LEVELS)},
    **{f"upsample_{level}.deconv.0": f"up.{level}" for level in range(LEVELS)},
    **{
        f"{stage}.blocks.{block}.{official_name}": f"stages.{index}.{block}.{own_name}"
        for index, stage in enumerate(STAGE_NAMES)
        for block in range(2)
        for official_name, own_name in BLOCK_NAMES.items()
    },
}


def import_official_checkpoint(path: Path) -> HomoFormer:
    """Build HomoFormer from an official checkpoint, without running any code in it.

    Args:
        path: A .pth or .pt file.

    Returns:
        The model.

    Raises:
        ModelError: If the file is corrupt, holds code, or has other tensors.
    """
    model = HomoFormer(HomoFormerSettings())
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
        tensors = {}
        for name, tensor in stored.get("state_dict", stored).items():
            layer, parameter = re.sub(r"^module\.", "", name).rsplit(".", 1)
            tensors[f"{LAYER_NAMES[layer]}.{parameter}"] = tensor
        model.load_state_dict(tensors)
    except pickle.UnpicklingError as error:
        raise ModelError(f"{path}: is corrupt, or holds code as well as weights, so it is not opened") from error
    except (AttributeError, EOFError, LookupError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(f"{path}: is corrupt, or is not an official HomoFormer checkpoint") from error
    return model
