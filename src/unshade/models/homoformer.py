"""HomoFormer: a U-Net of transformer stages that shuffle rows and columns, so that each window sees the whole image."""

import random
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from unshade.models.attention import apply_attention
from unshade.models.base import Restoration, RestorationModel, build_zero_conv

WINDOW_SIZE = 8
LEVELS = 4
HEAD_WIDTH = 32
MAX_SIZE = 2048


@dataclass(frozen=True)
class HomoFormerSettings:
    """The architecture, as a checkpoint stores it. The defaults are the official model's.

    Attributes:
        side: The size of the square input.
        width: the first stage's width, which doubles at each level.
    """

    needs_mask: bool = True
    side: int = 384
    width: int = 32


def compute_window_order(rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the permutation that shuffles a flattened map's tokens and groups them into windows.

    Args:
        rows: A permutation of the row indices.
        columns: A permutation of the column indices.

    Returns:
        The (H * W,) token indices, and their inverse.
    """
    width = len(columns)
    window_indices = (rows * width).view(-1, 1, WINDOW_SIZE, 1) + columns.view(1, -1, 1, WINDOW_SIZE)
    row = rows.argsort()[:, None]
    column = columns.argsort()
    inverse_indices = (
        row // WINDOW_SIZE * width + row % WINDOW_SIZE + column // WINDOW_SIZE * WINDOW_SIZE
    ) * WINDOW_SIZE + column % WINDOW_SIZE
    return window_indices.flatten(), inverse_indices.flatten()


class Block(nn.Module):
    """Shuffled window attention, then a gated feed-forward layer, over (N, H, W, width)."""

    window_indices: Tensor
    inverse_indices: Tensor
    drop_probability = 0.0

    def __init__(self, width: int, head_count: int, size: int, seed: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.size = size
        self.seed = seed
        self.attention_norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.project = nn.Linear(width, width)
        self.feed_norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, 4 * width)
        self.local = nn.Conv2d(4 * width, 4 * width, 3, padding=1, groups=4 * width)
        self.reduce = nn.Linear(2 * width, width)
        for name, order in zip(
            ("window_indices", "inverse_indices"), self.compute_fixed_order(size, size), strict=True
        ):
            self.register_buffer(name, order.int(), persistent=False)

    def compute_fixed_order(self, height: int, width: int) -> tuple[Tensor, Tensor]:
        """Return the seeded shuffle for inference. Python's generator is stable across versions; PyTorch's is not."""
        sample_uniform = random.Random(self.seed).random
        rows, columns = torch.tensor(
            [[sample_uniform() for _ in range(MAX_SIZE)] for _ in range(2)], dtype=torch.float64
        )
        return compute_window_order(rows[:height].argsort(), columns[:width].argsort())

    def forward(self, features: Tensor) -> Tensor:
        sample_count, height, width, channels = features.shape
        window_indices = self.window_indices
        inverse_indices = self.inverse_indices
        if self.training:
            window_indices, inverse_indices = _sample_window_orders(sample_count, height, width, window_indices.device)
        elif not height == width == self.size:
            window_indices, inverse_indices = (
                order.to(window_indices.device) for order in self.compute_fixed_order(height, width)
            )
        windows = _select_tokens(self.attention_norm(features).flatten(1, 2), window_indices).reshape(
            -1, WINDOW_SIZE**2, channels
        )
        key, value = self.key_value(windows).chunk(2, 2)
        attended = self.project(apply_attention(self.query(windows), key, value, self.head_count))
        attended = _select_tokens(attended.reshape(-1, height * width, channels), inverse_indices).view_as(features)
        features = features + self._drop_residual(attended)
        first, second = _apply_conv(self.local, self.expand(self.feed_norm(features))).chunk(2, 3)
        return features + self._drop_residual(self.reduce(first * second))

    def _drop_residual(self, residual: Tensor) -> Tensor:
        """Apply stochastic depth: in training, zero each sample's residual with probability `drop_probability`."""
        if not (self.training and self.drop_probability):
            return residual
        return residual * functional.dropout(residual.new_ones(len(residual), 1, 1, 1), self.drop_probability)


def _sample_window_orders(sample_count: int, height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return a random `compute_window_order` for each sample, as two (N, H * W) tensors."""
    rows, columns = (torch.rand(sample_count, length, device=device).argsort() for length in (height, width))
    orders: tuple[Tensor, Tensor] = torch.vmap(compute_window_order)(rows, columns)
    return orders


def _select_tokens(tokens: Tensor, indices: Tensor) -> Tensor:
    """Reorder (N, T, C) tokens by (T,) indices that the batch shares, or by (N, T) indices for each sample."""
    return (
        tokens.index_select(1, indices) if indices.ndim == 1 else tokens.gather(1, indices[..., None].expand_as(tokens))
    )


def _apply_conv(layer: nn.Module, features: Tensor) -> Tensor:
    result: Tensor = layer(features.permute(0, 3, 1, 2))
    return result.permute(0, 2, 3, 1)


class HomoFormer(RestorationModel):
    """The whole model. Its stages run from the first encoder, through the bottleneck, to the last decoder."""

    architecture = "homoformer"

    def __init__(self, settings: HomoFormerSettings) -> None:
        super().__init__()
        if settings.side > MAX_SIZE or settings.width < 1:
            raise ValueError(f"side must be {MAX_SIZE} or less, and width 1 or more")
        self.settings = settings
        self.info = self.build_info(WINDOW_SIZE * 2**LEVELS, tile_overlap=30)
        mask_channels = 1 if settings.needs_mask else 0
        encoder_widths = [settings.width * 2**level for level in range(LEVELS + 1)]
        widths = [*encoder_widths, *encoder_widths[:1:-1], encoder_widths[1] + mask_channels]
        head_counts = [*(max(1, width // HEAD_WIDTH) for width in widths[:-1]), 1]
        self.input = nn.Conv2d(3 + mask_channels, widths[0], 3, padding=1)
        sizes = [settings.side >> min(stage, 2 * LEVELS - stage) for stage in range(len(widths))]
        self.stages = nn.ModuleList(
            nn.Sequential(*(Block(*shape, seed=2 * stage + block) for block in range(2)))
            for stage, shape in enumerate(zip(widths, head_counts, sizes, strict=True))
        )
        self.down = nn.ModuleList(nn.Conv2d(width, 2 * width, 4, 2, 1) for width in encoder_widths[:-1])
        self.up = nn.ModuleList(
            nn.ConvTranspose2d(coarse, fine, 2, 2)
            for coarse, fine in zip(widths[LEVELS:-1], encoder_widths[-2::-1], strict=True)
        )
        self.output = build_zero_conv(widths[-1] + mask_channels, 3, 3)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.trunc_normal_(module.weight, std=0.02)
                nn.init.zeros_(module.bias)

    def forward(
        self, image: Tensor, mask: Tensor | None = None, prior_features: tuple[Tensor, Tensor] | None = None
    ) -> Restoration:
        """`prior_features` are maps to add before the bottleneck and before the first decoder stage, at their sizes."""
        features = functional.leaky_relu(self.input(self.concatenate_mask(image, mask)), 0.01).permute(0, 2, 3, 1)
        skips = []
        for stage, down in zip(self.stages, self.down, strict=False):
            skips.append(stage(features))
            features = _apply_conv(down, skips[-1])
        for level in range(LEVELS + 1):
            if level:
                features = torch.cat([_apply_conv(self.up[level - 1], features), skips.pop()], 3)
            if prior_features and level < len(prior_features):
                features = features + prior_features[level].permute(0, 2, 3, 1)
            features = self.stages[LEVELS + level](features if skips else self.concatenate_mask(features, mask, 3))
        return Restoration(image + self.output(self.concatenate_mask(features.permute(0, 3, 1, 2), mask)))

    def set_drop_path(self, peak_probability: float) -> None:
        """Set the stochastic depth for training, on the official schedule.

        Args:
            peak_probability: the bottleneck's. It rises linearly from 0 along the encoder, and the decoder mirrors it.
        """
        encoder = torch.linspace(0, peak_probability, 2 * LEVELS).tolist()
        probabilities = [*encoder, peak_probability, peak_probability, *reversed(encoder)]
        blocks = (module for module in self.modules() if isinstance(module, Block))
        for block, probability in zip(blocks, probabilities, strict=True):
            block.drop_probability = probability

    def load_compatible_weights(self, other: "HomoFormer") -> None:
        """Copy another HomoFormer's weights, without its mask channels if this model takes no mask.

        Args:
            other: The model to copy from.

        Raises:
            ValueError: If the widths differ, or only this model takes a mask.
        """
        if other.settings.width != self.settings.width or (self.info.needs_mask and not other.info.needs_mask):
            raise ValueError("it must have the same width, and take a mask if this model does")
        source_state = other.state_dict()
        for name, tensor in self.state_dict().items():
            # These layers' outputs are two halves, each of which ends in the mask's channels.
            group_count = 2 if name.split(".")[-2] in ("key_value", "expand", "local") else 1
            destination = tensor.unflatten(0, (group_count, -1))
            source = source_state[name].unflatten(0, (group_count, -1))
            destination.copy_(source[tuple(slice(length) for length in destination.shape)])
