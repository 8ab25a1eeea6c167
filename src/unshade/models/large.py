"""`large`, the quality model: `swift`'s two passes of gradient integration, on adapted DINOv2 features."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from unshade.core.backbone_cache import BACKBONE
from unshade.core.model_info import ModelInfo
from unshade.models.attention import apply_attention
from unshade.models.base import Model, build_conv_block, build_zero_conv
from unshade.models.dinov2 import BlockAdapters, Dinov2Backbone
from unshade.models.gain_field import Prediction, standardise_image, to_log_image
from unshade.models.poisson import update_gain
from unshade.models.resampling import upsample_bilinear

HEAD_WIDTH = 32


@dataclass(frozen=True)
class LargeSettings:
    """The architecture, as a checkpoint stores it.

    Attributes:
        working_pixels: The area of the downsampled frame that the network sees.
        backbone: `facebook/dinov2-base`, or a name in `priors.RANDOM_PRIORS`.
        width: The decoder's channel count at stride 2, a multiple of 4. It doubles at each further stride.
        adapter_rank: The rank of the adapters on the backbone's linear layers.
        first_adapted_block: The index of the first backbone block that has adapters.
    """

    working_pixels: int = 512 * 288
    backbone: str = BACKBONE
    width: int = 32
    adapter_rank: int = 32
    first_adapted_block: int = 2


def _concatenate_maps(*maps: Tensor) -> Tensor:
    return torch.cat(maps, 1).contiguous(memory_format=torch.channels_last)


class ResidualBlock(nn.Module):
    """Two 3x3 convolutions and a skip connection."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1 = build_conv_block(channels, channels)
        self.conv2 = nn.Conv2d(channels, channels, 3, 1, 1)

    def forward(self, features: Tensor) -> Tensor:
        result: Tensor = features + self.conv2(self.conv1(features))
        return result


class ContextBlock(nn.Module):
    """Global attention over an (N, C, H, W) map, with a convolutional position encoding."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.position = nn.Conv2d(width, width, 3, 1, 1, groups=width)
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.proj = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.GELU(), nn.Linear(3 * width, width)
        )

    def forward(self, features: Tensor) -> Tensor:
        tokens = (features + self.position(features)).flatten(2).transpose(1, 2)
        query, key, value = self.qkv(tokens).chunk(3, 2)
        tokens = tokens + self.proj(apply_attention(query, key, value, tokens.shape[2] // HEAD_WIDTH))
        result: Tensor = (tokens + self.mlp(tokens)).transpose(1, 2).reshape(features.shape)
        return result


class PixelShuffleBlock(nn.Module):
    """Upsample coarse features by 2, add the finer ones, and apply a residual block."""

    def __init__(self, coarse_channels: int, fine_channels: int) -> None:
        super().__init__()
        self.expand = nn.Conv2d(coarse_channels, 4 * fine_channels, 1)
        self.block = ResidualBlock(fine_channels)

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        result: Tensor = self.block(fine + functional.pixel_shuffle(self.expand(coarse), 2))
        return result


class Large(Model):
    """Predicts a gain field. Its optional mask is a hint: 1 where a pixel is known to be in shadow, and otherwise 0.

    Numbers in attribute and variable names are strides.
    """

    architecture = "large"

    def __init__(self, settings: LargeSettings) -> None:
        super().__init__()
        if settings.width < 4 or settings.width % 4:
            raise ValueError(f"width must be a positive multiple of 4, got {settings.width}")
        self.settings = settings
        self.info = ModelInfo(self.architecture, settings.working_pixels, side_multiple=32, takes_hint=True)
        self.backbone = Dinov2Backbone(settings.backbone)
        blocks = list(enumerate(self.backbone.net.blocks))[settings.first_adapted_block :]
        self.adapters = nn.ModuleDict({str(i): BlockAdapters(block, settings.adapter_rank) for i, block in blocks})
        width2, width4, width8, width16 = (settings.width * factor for factor in (1, 2, 4, 8))
        token_width = self.backbone.net.cls_token.shape[2]
        self.token_projections = nn.ModuleList(nn.Linear(token_width, width16) for _ in range(4))
        self.down2 = build_conv_block(8, width2, kernel_size=4, stride=2)
        self.down4 = build_conv_block(width2, width4, kernel_size=4, stride=2)
        self.encode4 = ResidualBlock(width4)
        self.down8 = build_conv_block(width4, width8, kernel_size=4, stride=2)
        self.down16 = build_conv_block(width8, width16, kernel_size=4, stride=2)
        self.context = nn.Sequential(ContextBlock(width16), ContextBlock(width16))
        self.up8 = PixelShuffleBlock(width16, width8)
        self.up4 = PixelShuffleBlock(width8, width4)
        self.first_head = nn.Sequential(build_conv_block(width4, width4), build_zero_conv(width4, 3, 1))

        self.second_in4 = build_conv_block(8, width4)
        self.second_down8 = build_conv_block(width4, width8, kernel_size=4, stride=2)
        self.second_down16 = build_conv_block(width8, width16, kernel_size=4, stride=2)
        self.second_context = nn.Sequential(ContextBlock(width16), ContextBlock(width16))
        self.second_up8 = PixelShuffleBlock(width16, width8)
        self.second_up4 = PixelShuffleBlock(width8, width4)
        self.second_head = nn.Sequential(build_conv_block(width4, width4), build_zero_conv(width4, 6, 1))

        self.fine_down2 = build_conv_block(8, width2, kernel_size=4, stride=2)
        self.fine_down4 = build_conv_block(width2, width4, kernel_size=4, stride=2)
        self.fine_block4 = ResidualBlock(width4)
        self.fine_up2 = PixelShuffleBlock(width4, width2)
        self.fine_head = build_zero_conv(width2, 28, 3)

    def predict_gain_field(self, image: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        prediction = self(image, mask)
        return prediction.gain, torch.sigmoid(prediction.matte_logits)

    def forward(self, image: Tensor, mask: Tensor | None = None) -> Prediction:
        hint = torch.zeros_like(image[:, :1]) if mask is None else mask
        log1 = to_log_image(image).contiguous()
        # The hint's two channels are its sign and its presence; -1 would mark a pixel that is known to be lit.
        features2 = self.down2(_concatenate_maps(standardise_image(image), log1 + 1, hint, hint.abs()))
        features4 = self.encode4(self.down4(features2))
        features8 = self.down8(features4)
        features16 = self.down16(features8)
        for projection, tokens in zip(self.token_projections, self.backbone(image, self.adapters), strict=True):
            features16 = features16 + projection(tokens).transpose(1, 2).reshape(features16.shape)
        first16 = self.context(features16)
        first8 = self.up8(first16, features8)
        first4 = self.up4(first8, features4)

        # The first pass selects the shadow's edges, and integrates the gain from them.
        log4 = functional.avg_pool2d(log1, 4)
        gates, first_matte = self.first_head(first4).float().contiguous().split([2, 1], 1)
        first_gain = update_gain(0.0, log4, torch.sigmoid(gates - 2), first_matte)

        # The second pass sees that result, and cancels the edges and colour casts that remain.
        corrected4 = log4 + first_gain
        hint4 = functional.avg_pool2d(hint, 4)
        second4 = first4 + self.second_in4(_concatenate_maps(corrected4 + 1, first_gain, first_matte.sigmoid(), hint4))
        second8 = first8 + self.second_down8(second4)
        second16 = self.second_context(first16 + self.second_down16(second8))
        second4 = self.second_up4(self.second_up8(second16, second8), second4)
        gates, matte4, residual = self.second_head(second4).float().contiguous().split([2, 1, 3], 1)
        matte4 = first_matte + matte4
        gain4 = update_gain(first_gain + 0.1 * residual, corrected4, torch.tanh(0.5 * gates), matte4)

        # The fine head chooses how much of the image's luma and chroma detail belongs to the gain.
        gain1, smooth1, matte1 = upsample_bilinear((gain4, log4, matte4), 4)
        detail1 = log1 - smooth1
        fine2 = self.fine_down2(_concatenate_maps(2 * (log1 + gain1 + 1), gain1, matte1.sigmoid(), 4 * detail1[:, 1:2]))
        fine2 = self.fine_up2(self.fine_block4(second4 + self.fine_down4(fine2)), fine2 + features2)
        outputs = functional.pixel_shuffle(self.fine_head(fine2).float().contiguous(), 2)
        luma_gate, chroma_gate, luma_residual, residual, matte_residual = outputs.split([1, 1, 1, 3, 1], 1)
        matte1 = matte1 + matte_residual
        luma_detail = detail1.mean(1, keepdim=True)
        gain1 = gain1 - torch.sigmoid(luma_gate - 2) * luma_detail
        gain1 = gain1 - torch.sigmoid(chroma_gate - 2) * (detail1 - luma_detail)
        gain1 = gain1 + 0.1 * luma_residual + 0.05 * residual
        return Prediction(torch.sigmoid(matte1 + 2) * gain1, matte1, ((first_gain, first_matte), (gain4, matte4)))
