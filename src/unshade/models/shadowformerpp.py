"""ShadowFormer++: a multi-scale shadow prior, a transformer that it biases, a decoder, and iterative refinement."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from unshade.models.attention import apply_attention
from unshade.models.base import Restoration, RestorationModel, build_zero_conv
from unshade.models.gain_field import standardise_image

PATCH_SIZE = 16
BRANCH_KERNELS = (3, 5, 7)
BRANCH_WIDTH = 16
PRIOR_WIDTH = 32
DECODER_WIDTHS = (128, 64, 32, 32)
REFINER_WIDTH = 32


@dataclass(frozen=True)
class ShadowFormerSettings:
    """The architecture, as a checkpoint stores it. The defaults are the paper's.

    Attributes:
        side: The size of the square input.
        prior: whether it has MS-LSPM. Without, attention has no bias, and the skips are the input itself.
        layers: SATE's depth. With none, the patch embedding goes straight to the decoder.
        block: "paper" is `z + MLP(LN(attention(z)))`; "standard" has a norm and a residual for each of the two.
        refiner: DIRM; a ResNet block of the same size in its place; or nothing.
        noise: the deviation of the noise that DIRM adds, in training only.
    """

    needs_mask: bool = True
    side: int = 224
    prior: bool = True
    width: int = 384
    heads: int = 8
    layers: int = 12
    block: Literal["paper", "standard"] = "paper"
    refiner: Literal["dirm", "resnet", "none"] = "dirm"
    refiner_steps: int = 3
    noise: float = 0.01


class ShadowPrior(nn.Module):
    """The multi-scale local shadow perception module (MS-LSPM).

    It returns the embedding E and the logits of the attention map A. The prior is their product.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(nn.Conv2d(channels, BRANCH_WIDTH, size, 1, size // 2) for size in BRANCH_KERNELS)
        self.project = nn.Conv2d(len(BRANCH_KERNELS) * BRANCH_WIDTH, PRIOR_WIDTH, 1)
        self.locate = nn.Conv2d(PRIOR_WIDTH, 1, 1)

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        embedding = self.project(torch.cat([branch(inputs) for branch in self.branches], 1).relu())
        return embedding, self.locate(embedding)


class ShadowAwareLayer(nn.Module):
    """One layer of the shadow-aware transformer encoder (SATE), over (N, tokens, width)."""

    def __init__(self, settings: ShadowFormerSettings) -> None:
        super().__init__()
        width = settings.width
        self.head_count = settings.heads
        self.is_standard = settings.block == "standard"
        self.norm = nn.LayerNorm(width) if self.is_standard else nn.Identity()
        self.project_in = nn.Linear(width, 3 * width)
        self.project_out = nn.Linear(width, width)
        self.alpha = nn.Parameter(torch.tensor(0.1)) if settings.prior else None
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        for matrix in self.project_in.weight.chunk(3):
            nn.init.xavier_uniform_(matrix.detach())

    def forward(self, tokens: Tensor, shadow: Tensor | None) -> Tensor:
        query, key, value = self.project_in(self.norm(tokens)).chunk(3, 2)
        bias = None if shadow is None or self.alpha is None else self.alpha * shadow
        attended = self.project_out(apply_attention(query, key, value, self.head_count, bias))
        if self.is_standard:
            tokens = tokens + attended
            attended = tokens
        result: Tensor = tokens + self.mlp(attended)
        return result


class Refiner(nn.Module):
    """DIRM: `x <- x + step * R(x + noise, prior)`. One step, with no noise and no step size, is a ResNet block."""

    def __init__(self, settings: ShadowFormerSettings, prior_width: int) -> None:
        super().__init__()
        is_dirm = settings.refiner == "dirm"
        self.step_count = settings.refiner_steps if is_dirm else 1
        self.noise = settings.noise if is_dirm else 0.0
        self.step_size = nn.Parameter(torch.tensor(0.1)) if is_dirm else 1.0
        # R's first convolution is split by its inputs, since the prior's term is the same at every step.
        self.from_picture = nn.Conv2d(3, REFINER_WIDTH, 3, padding=1)
        self.from_prior = nn.Conv2d(prior_width, REFINER_WIDTH, 3, padding=1, bias=False)
        self.out = build_zero_conv(REFINER_WIDTH, 3, 3)

    def forward(self, image: Tensor, prior: Tensor) -> Tensor:
        guide = self.from_prior(prior)
        for _ in range(self.step_count):
            noisy = image + self.noise * torch.randn_like(image) if self.training and self.noise else image
            image = image + self.step_size * self.out((self.from_picture(noisy) + guide).relu())
        return image


class ShadowFormerPP(RestorationModel):
    """The whole model."""

    architecture = "shadowformerpp"

    def __init__(self, settings: ShadowFormerSettings) -> None:
        super().__init__()
        if settings.heads < 1 or settings.width % settings.heads:
            raise ValueError(f"width must be a multiple of heads, got {settings.width} and {settings.heads}")
        self.settings = settings
        self.info = self.build_info(PATCH_SIZE, tile_overlap=32)
        channels = 4 if settings.needs_mask else 3
        skip_width = PRIOR_WIDTH if settings.prior else channels
        self.prior = ShadowPrior(channels) if settings.prior else None
        self.embed = nn.Conv2d(3, settings.width, PATCH_SIZE, PATCH_SIZE)
        self.layers = nn.ModuleList(ShadowAwareLayer(settings) for _ in range(settings.layers))
        self.decoder = nn.ModuleList(
            nn.Conv2d(coarse + skip_width, fine, 3, padding=1)
            for coarse, fine in pairwise((settings.width, *DECODER_WIDTHS))
        )
        self.out = build_zero_conv(DECODER_WIDTHS[-1], 3, 3)
        self.refiner = None if settings.refiner == "none" else Refiner(settings, skip_width)

    def forward(self, image: Tensor, mask: Tensor | None = None) -> Restoration:
        normalised = standardise_image(image)
        detail = self.concatenate_mask(normalised, mask)
        prior = detail
        logits = None
        shadow = None
        if self.prior is not None:
            detail, logits = self.prior(detail)
            prior = detail * torch.sigmoid(logits)
            shadow = functional.avg_pool2d(prior, PATCH_SIZE).mean(1).flatten(1)[:, None, None]

        patches = self.embed(normalised)
        tokens = patches.flatten(2).transpose(1, 2)
        for layer in self.layers:
            tokens = layer(tokens, shadow)
        features = tokens.transpose(1, 2).unflatten(2, patches.shape[2:]).to(patches.dtype)

        skips = [detail]
        for _ in DECODER_WIDTHS[1:]:
            skips.append(functional.avg_pool2d(skips[-1], 2))
        for convolution in self.decoder:
            features = functional.interpolate(features, scale_factor=2.0, mode="bilinear")
            features = convolution(torch.cat([features, skips.pop()], 1)).relu()
        result = image + self.out(features)
        return Restoration(result if self.refiner is None else self.refiner(result, prior), logits)
