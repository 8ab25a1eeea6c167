"""Frozen pretrained networks: DINOv2 as a semantic prior, and Depth Anything V2 as a depth prior."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from unshade.errors import ModelError
from unshade.models.errors import PretrainedModelError

PATCH = 14
RANDOM_PRIORS = {"random-large": (1024, 24, 16), "random-tiny": (64, 4, 2)}
"""Names that select random weights, with their width, depth and head count. The large one is full size."""


class FrozenBackbone(nn.Module, ABC):
    """A network that is never trained, and that a checkpoint names instead of storing.

    It takes (N, 3, H, W) RGB in 0..1 of any size, and resizes it to a square of `size`.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, name: str, size: int) -> None:
        super().__init__()
        if size < PATCH or size % PATCH:
            raise ValueError(f"a prior's side must be a multiple of {PATCH}, got {size}")
        self.name = name
        self.size = size
        self.is_published = name not in RANDOM_PRIORS
        self.net = (
            (self._load_published_network() if self.is_published else self._build_random_network())
            .requires_grad_(False)
            .eval()
        )
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1), persistent=False)
        self.register_buffer("deviation", torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1), persistent=False)

    @abstractmethod
    def get_network_class(self) -> Any:
        """Return the network's class."""

    @abstractmethod
    def build_random_config(self, encoder: dict[str, Any]) -> Any:
        """Return the configuration for random weights, given the settings of a DINOv2 `encoder`."""

    def get_config_overrides(self) -> dict[str, Any]:
        """Return the settings that replace those of the published configuration."""
        return {}

    def _build_random_network(self) -> Any:
        width, layer_count, head_count = RANDOM_PRIORS[self.name]
        encoder = {
            "hidden_size": width,
            "num_hidden_layers": layer_count,
            "num_attention_heads": head_count,
            "image_size": 518,
        }
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return self.get_network_class()(self.build_random_config(encoder))

    def _load_published_network(self) -> Any:
        from transformers.utils import logging

        logging.set_verbosity_error()  # type: ignore[no-untyped-call]
        logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        try:
            net, loading_info = self.get_network_class().from_pretrained(
                self.name,
                use_safetensors=True,
                dtype=torch.float32,
                output_loading_info=True,
                **self.get_config_overrides(),
            )
        except Exception as error:  # The hub's, the HTTP client's and the loader's errors share no narrower base.
            raise PretrainedModelError(self.name, "prior", error) from error
        if loading_info["missing_keys"]:
            raise ModelError(f"{self.name}: does not hold the weights of a {self.get_network_class().__name__}")
        return net

    def train(self, mode: bool = True) -> "FrozenBackbone":  # noqa: FBT001, FBT002
        return super().train(False)

    def compute_fingerprint(self) -> float:
        """Return a checksum-like sum that distinguishes these weights from others of the same name."""
        return sum(float(weight.flatten()[:4096].double().abs().sum()) for weight in self.net.parameters())

    def run_backbone(self, image: Tensor, **prompts: Any) -> Any:
        """Resize and normalise `image`, and return the network's output for it and any `prompts`."""
        resized = functional.interpolate(image, (self.size, self.size), mode="bilinear")
        return self.net(pixel_values=(resized - self.mean) / self.deviation, **prompts)


class SemanticPrior(FrozenBackbone):
    """Returns DINOv2's patch features, as (N, `width`, size / 14, size / 14)."""

    @property
    def width(self) -> int:
        return int(self.net.config.hidden_size)

    def get_network_class(self) -> Any:
        from transformers import Dinov2Model

        return Dinov2Model

    def build_random_config(self, encoder: dict[str, Any]) -> Any:
        return self.get_network_class().config_class(**encoder)

    def forward(self, image: Tensor) -> Tensor:
        tokens: Tensor = self.run_backbone(image).last_hidden_state
        return torch.unflatten(tokens[:, 1:].transpose(1, 2), 2, (self.size // PATCH, -1))


class DepthPrior(FrozenBackbone):
    """Returns relative depth, as (N, 1, size, size), normalised to 0..1 in each image."""

    def get_network_class(self) -> Any:
        from transformers import DepthAnythingForDepthEstimation

        return DepthAnythingForDepthEstimation

    def build_random_config(self, encoder: dict[str, Any]) -> Any:
        from transformers import Dinov2Config

        width = encoder["hidden_size"]
        layer_count = encoder["num_hidden_layers"]
        taps = [layer_count * quarter // 4 for quarter in range(1, 5)]
        return self.get_network_class().config_class(
            backbone_config=Dinov2Config.from_dict(encoder | {"out_indices": taps, "reshape_hidden_states": False}),
            reassemble_hidden_size=width,
            neck_hidden_sizes=[width // 4, width // 2, width, width],
            fusion_hidden_size=width // 4,
        )

    def forward(self, image: Tensor) -> Tensor:
        depth: Tensor = self.run_backbone(image).predicted_depth[:, None].float()
        depth = depth - depth.amin((2, 3), keepdim=True)
        return depth / depth.amax((2, 3), keepdim=True).clamp(min=1e-3)


def find_frozen_backbones(model: nn.Module) -> dict[str, FrozenBackbone]:
    """Return the frozen backbones of `model`, by their module names."""
    return {name: module for name, module in model.named_modules() if isinstance(module, FrozenBackbone)}


def get_trained_state(model: nn.Module) -> dict[str, Tensor]:
    """Return the state dict of `model` without its frozen backbones."""
    frozen = tuple(f"{name}." for name in find_frozen_backbones(model))
    return {name: tensor for name, tensor in model.state_dict().items() if not name.startswith(frozen)}
