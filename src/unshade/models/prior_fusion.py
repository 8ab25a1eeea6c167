"""PF and PF-MF: HomoFormer, with frozen semantic and depth priors added through gates that start at zero."""

from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from unshade.models.base import Restoration, RestorationModel
from unshade.models.homoformer import LEVELS, HomoFormer, HomoFormerSettings
from unshade.models.priors import DepthPrior, SemanticPrior

STRIDES = (2**LEVELS, 2 ** (LEVELS - 1))
"""The strides of the bottleneck and the first decoder stage, where the priors are added."""


@dataclass(frozen=True)
class FusionSettings(HomoFormerSettings):
    """The architecture, as a checkpoint stores it. The defaults are PF's.

    Attributes:
        semantic: DINOv2's name on Hugging Face or its directory, a key of `priors.RANDOM_PRIORS`, or None.
        depth: Depth Anything V2's name or directory, in the same forms.
        pyramid_width: the first width of the convolutions over the depth map.
    """

    semantic: str | None = "facebook/dinov2-large"
    semantic_side: int = 448
    depth: str | None = "depth-anything/Depth-Anything-V2-Large-hf"
    depth_side: int = 518
    pyramid_width: int = 32

    def with_random_priors(self) -> "FusionSettings":
        """Return the settings with full-size random weights in place of each prior."""
        return replace(self, semantic=self.semantic and "random-large", depth=self.depth and "random-large")


class GatedProjection(nn.Module):
    """A 1x1 projection, times a learned strength that starts at zero."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.project = nn.Conv2d(in_channels, out_channels, 1)
        self.gate = nn.Parameter(torch.zeros(()))

    def forward(self, features: Tensor) -> Tensor:
        result: Tensor = self.gate * self.project(features)
        return result


class SemanticAdapter(nn.Module):
    """DINOv2's features, projected and resized for each of `STRIDES`."""

    def __init__(self, prior: SemanticPrior, width: int) -> None:
        super().__init__()
        self.prior = prior
        self.outputs = nn.ModuleList(GatedProjection(prior.width, width) for _ in STRIDES)

    def forward(self, image: Tensor) -> list[Tensor]:
        features = self.prior(image)
        height, width = image.shape[2:]
        return [
            functional.interpolate(output(features), (height // stride, width // stride), mode="bilinear")
            for output, stride in zip(self.outputs, STRIDES, strict=True)
        ]


class DepthAdapter(nn.Module):
    """The depth map, through a pyramid of strided convolutions to each of `STRIDES`."""

    def __init__(self, prior: DepthPrior, pyramid_width: int, width: int) -> None:
        super().__init__()
        self.prior = prior
        self.pyramid = nn.ModuleList(
            nn.Conv2d(fine, coarse, 3, 2, 1)
            for fine, coarse in pairwise((1, *(factor * pyramid_width for factor in (1, 2, 4, 4))))
        )
        self.outputs = nn.ModuleList(GatedProjection(4 * pyramid_width, width) for _ in STRIDES)

    def forward(self, image: Tensor) -> list[Tensor]:
        levels = [functional.interpolate(self.prior(image), image.shape[2:], mode="bilinear")]
        for layer in self.pyramid:
            levels.append(functional.gelu(layer(levels[-1])))
        return [output(levels.pop()) for output in self.outputs]


class PriorFusion(RestorationModel):
    """The whole model."""

    architecture = "prior_fusion"

    def __init__(self, settings: FusionSettings) -> None:
        super().__init__()
        if not (settings.semantic or settings.depth):
            raise ValueError("it needs a semantic or a depth prior; with neither, it is homoformer")
        self.settings = settings
        self.backbone = HomoFormer(HomoFormerSettings(settings.needs_mask, settings.side, settings.width))
        self.info = self.build_info(self.backbone.info.side_multiple, self.backbone.info.tile_overlap)
        self.hints = nn.ModuleDict()
        width = settings.width * 2**LEVELS
        if settings.semantic:
            self.hints["semantic"] = SemanticAdapter(SemanticPrior(settings.semantic, settings.semantic_side), width)
        if settings.depth:
            self.hints["depth"] = DepthAdapter(
                DepthPrior(settings.depth, settings.depth_side), settings.pyramid_width, width
            )

    def forward(self, image: Tensor, mask: Tensor | None = None) -> Restoration:
        by_stride = zip(*(source(image) for source in self.hints.values()), strict=True)
        result: Restoration = self.backbone(image, mask, tuple(sum(rest, first) for first, *rest in by_stride))
        return result
