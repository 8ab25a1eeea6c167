"""Compare an exported file with PyTorch, by the images that they make."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from unshade.core.model_info import ModelInfo
from unshade.core.parallel import count_available_cpus
from unshade.data.synthesis.clip import SyntheticClip
from unshade.models.base import Model
from unshade.models.gain_field import apply_gain, to_image_tensor
from unshade.runtime.backends import open_backend

PARITY_DB = {"fp32": 60.0, "fp16": 50.0}
"""The minimum PSNR at which an export passes."""


@dataclass(frozen=True)
class ParityCase:
    """A model's inputs, and PyTorch's float32 gain and matte for them."""

    inputs: tuple[Tensor, ...]
    gain: Tensor
    matte: Tensor


def make_example_inputs(info: ModelInfo, aspect_ratio: tuple[int, int] = (4, 3)) -> tuple[Tensor, ...]:
    """Return a synthetic shadow, with its mask if the model takes one, at the model's size for `aspect_ratio`."""
    clip = SyntheticClip(*info.get_input_size(*aspect_ratio))
    image = to_image_tensor(clip.render_frame(0))
    target = to_image_tensor(clip.render_frame(0, shadows=False))
    mask = (image < 0.8 * target)[:, 1:2].float()
    return (image.contiguous(), mask.contiguous())[: 2 if info.takes_mask else 1]


@torch.no_grad()
def compute_reference_cases(model: Model) -> list[ParityCase]:
    """Run float32 `model` on a synthetic image; if it takes any shape, also on two that the export does not trace."""
    shapes = [(4, 3)] if model.info.side else [(4, 3), (16, 9), (9, 16)]
    return [
        ParityCase(inputs, *model.predict_gain_field(*inputs))
        for inputs in (make_example_inputs(model.info, shape) for shape in shapes)
    ]


def measure_parity(path: Path, cases: list[ParityCase]) -> float:
    """Run the file at `path` on `cases` in ONNX Runtime, and return the lowest PSNR against PyTorch."""
    backend = open_backend("onnxruntime", path, count_available_cpus())
    errors = []
    # A matte is steep where the gain is not: in FP16, and in the papers' models, whose matte is their gain magnified.
    matte_tolerance = 10 if backend.info.side or backend.info.precision == "fp16" else 1
    for case in cases:
        gain, matte = map(torch.from_numpy, backend.run(*(part.numpy() for part in case.inputs)))
        errors += [
            apply_gain(case.inputs[0], case.gain) - apply_gain(case.inputs[0], gain),
            (case.matte - matte) / matte_tolerance,
        ]
    return -10 * math.log10(np.max([float(error.square().mean()) for error in errors]) + 1e-15)
