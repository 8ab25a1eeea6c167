"""DINOv2 as a frozen backbone whose linear layers take low-rank adapters (LoRA) that are stored apart from it."""

from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from unshade.core.backbone_cache import BACKBONE, fetch_backbone
from unshade.models.attention import apply_attention
from unshade.models.priors import PATCH, RANDOM_PRIORS, FrozenBackbone

TOKEN_STRIDE = 16
"""The image is resized by 14/16, so that each token covers a 16x16 cell."""
POSITION_GRID_SIZE = 37
BASE_SHAPE = (768, 12, 12)
"""The width, depth and head count of DINOv2-B."""
PUBLISHED_NAMES = {
    "embeddings.patch_embeddings.projection.": "patch_embedding.",
    "embeddings.": "",
    "encoder.layer.": "blocks.",
    "attention.attention.": "",
    "attention.output.dense.": "output.",
    "mlp.": "",
    ".lambda1": "",
}
"""Replacements that turn a tensor's name in the published file into its name here."""


class Block(nn.Module):
    """One pre-norm transformer block."""

    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.norm1 = nn.LayerNorm(width, 1e-6)
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.output = nn.Linear(width, width)
        self.layer_scale1 = nn.Parameter(torch.ones(width))
        self.norm2 = nn.LayerNorm(width, 1e-6)
        self.fc1 = nn.Linear(width, 4 * width)
        self.fc2 = nn.Linear(4 * width, width)
        self.layer_scale2 = nn.Parameter(torch.ones(width))

    def forward(self, tokens: Tensor, adapters: "BlockAdapters | None") -> Tensor:
        def apply_linear(name: str, inputs: Tensor) -> Tensor:
            layer = self.get_submodule(name)
            outputs: Tensor = layer(inputs) if adapters is None else adapters[name](layer, inputs)
            return outputs

        normalised = self.norm1(tokens)
        query, key, value = (apply_linear(name, normalised) for name in ("query", "key", "value"))
        tokens = tokens + self.layer_scale1 * apply_linear(
            "output", apply_attention(query, key, value, self.head_count)
        )
        return tokens + self.layer_scale2 * apply_linear(
            "fc2", functional.gelu(apply_linear("fc1", self.norm2(tokens)))
        )


class LowRankAdapter(nn.Module):
    """Adds `up @ down` to a linear layer's weight. It starts at zero."""

    def __init__(self, layer: nn.Linear, rank: int) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.randn(rank, layer.in_features) * layer.in_features**-0.5)
        self.up = nn.Parameter(torch.zeros(layer.out_features, rank))

    def forward(self, layer: nn.Linear, inputs: Tensor) -> Tensor:
        if self.training:  # A merged weight would need a gradient of the frozen weight's size.
            outputs: Tensor = layer(inputs) + inputs @ self.down.T @ self.up.T
            return outputs
        # ONNX Runtime and TensorRT fold this sum into one constant.
        dtype = layer.weight.dtype
        return functional.linear(inputs.to(dtype), layer.weight + (self.up @ self.down).to(dtype), layer.bias)


class BlockAdapters(nn.ModuleDict):
    """An adapter for each linear layer of a block, by the layer's name."""

    def __init__(self, block: Block, rank: int) -> None:
        layers = {name: layer for name, layer in block.named_children() if isinstance(layer, nn.Linear)}
        super().__init__({name: LowRankAdapter(layer, rank) for name, layer in layers.items()})


class VisionTransformer(nn.Module):
    """The backbone's parameters, for a `shape` of width, depth and head count."""

    def __init__(self, shape: tuple[int, int, int]) -> None:
        super().__init__()
        width, depth, head_count = shape
        self.patch_embedding = nn.Conv2d(3, width, PATCH, PATCH)
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.position_embeddings = nn.Parameter(0.02 * torch.randn(1, 1 + POSITION_GRID_SIZE**2, width))
        self.blocks = nn.ModuleList(Block(width, head_count) for _ in range(depth))


class Dinov2Backbone(FrozenBackbone):
    """DINOv2-B from the download cache, or random weights for a name in `RANDOM_PRIORS`. It takes any image shape."""

    def __init__(self, name: str) -> None:
        if name not in (BACKBONE, *RANDOM_PRIORS):
            raise ValueError(f"backbone must be one of {', '.join((BACKBONE, *RANDOM_PRIORS))}, got {name}")
        super().__init__(name, PATCH)

    def get_network_class(self) -> type[VisionTransformer]:
        return VisionTransformer

    def build_random_config(self, encoder: dict[str, Any]) -> tuple[int, int, int]:
        return RANDOM_PRIORS[self.name]

    def _load_published_network(self) -> VisionTransformer:
        tensors = {}
        for name, tensor in load_file(fetch_backbone()).items():
            for published, own in PUBLISHED_NAMES.items():
                name = name.replace(published, own)
            tensors[name] = tensor
        with torch.device("meta"):
            network = VisionTransformer(BASE_SHAPE)
        network.load_state_dict({name: tensors[name] for name in network.state_dict()}, assign=True)
        return network

    def forward(self, image: Tensor, adapters: nn.ModuleDict) -> list[Tensor]:
        """Return the normalised (N, tokens, width) patch tokens after each quarter of the blocks.

        Args:
            image: (N, 3, H, W) RGB in 0..1, with sides that are multiples of `TOKEN_STRIDE`.
            adapters: `BlockAdapters`, keyed by the block's index. A block may have none.
        """
        rows = image.shape[2] // TOKEN_STRIDE
        columns = image.shape[3] // TOKEN_STRIDE
        network = self.net
        resized = functional.interpolate(image, (rows * PATCH, columns * PATCH), mode="bilinear")
        grid = network.position_embeddings[:, 1:].unflatten(1, (POSITION_GRID_SIZE, -1)).permute(0, 3, 1, 2)
        positions = functional.interpolate(grid, (rows, columns), mode="bicubic")
        patches = network.patch_embedding((resized - self.mean) / self.deviation) + positions
        class_token = network.cls_token + network.position_embeddings[:, :1]
        tokens = torch.cat([class_token.expand(image.shape[0], -1, -1), patches.flatten(2).transpose(1, 2)], 1)
        outputs = []
        for index, block in enumerate(network.blocks):
            tokens = block(tokens, adapters[str(index)] if str(index) in adapters else None)
            if (index + 1) % (len(network.blocks) // 4) == 0:
                outputs.append(functional.layer_norm(tokens[:, 1:], tokens.shape[2:]))
        return outputs
