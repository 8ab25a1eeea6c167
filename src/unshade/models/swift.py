"""`swift`, the real-time model: a pretrained encoder, two passes of gradient integration and a fine head."""

from dataclasses import dataclass

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from unshade.core.model_info import ModelInfo
from unshade.models.attention import apply_attention
from unshade.models.base import Model, build_conv_block, build_zero_conv
from unshade.models.gain_field import Prediction, standardise_image, to_log_image
from unshade.models.poisson import update_gain
from unshade.models.resampling import pixel_shuffle, upsample_bilinear

ENCODER = "mobilenetv4_conv_small.e2400_r224_in1k"
CONFIDENT_LOGIT = 3.0
"""The matte logit from which a prediction counts as confident."""
CONFIDENCE_WINDOW = 7
"""The size, at stride 4, of the window that one confident pixel exempts from suppression."""


@dataclass(frozen=True)
class SwiftSettings:
    """The architecture, as a checkpoint stores it.

    Attributes:
        working_pixels: the area of the downsampled frame that the network sees.
        context_width: the width of the attention stage, a multiple of 32.
        context_layers: its depth.
        caution: The strength of low-confidence suppression, which applies only in evaluation mode.
    """

    working_pixels: int = 256 * 192
    context_width: int = 160
    context_layers: int = 2
    caution: float = 0.0


def _to_float_maps(features: Tensor) -> Tensor:
    """Leave mixed precision and channels-last, which suit convolutions but not arithmetic on a few planes."""
    return features.float().contiguous()


class Float32Conv(nn.Module):
    """Keeps a convolution out of mixed precision."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            result: Tensor = self.layer(features.float())
        return result


class TransformerBlock(nn.Module):
    """One transformer layer over (N, tokens, width), with heads of 32."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project_in = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.project_out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = self.project_in(tokens).chunk(3, 2)
        tokens = tokens + self.project_out(apply_attention(query, key, value, head_count=tokens.shape[2] // 32))
        result: Tensor = tokens + self.mlp(tokens)
        return result


class UpsampleBlock(nn.Module):
    """Upsample coarse features by 2, add the finer ones, and convolve."""

    def __init__(self, coarse_channels: int, fine_channels: int, depth: int = 1) -> None:
        super().__init__()
        self.narrow = nn.Conv2d(coarse_channels, fine_channels, 1)
        self.mix = nn.Sequential(*(build_conv_block(fine_channels, fine_channels) for _ in range(depth)))

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        result: Tensor = self.mix(fine + functional.interpolate(self.narrow(coarse), scale_factor=2.0))
        return result


class Swift(Model):
    """Predicts a gain field. Numbers in attribute and variable names are strides."""

    architecture = "swift"

    def __init__(self, settings: SwiftSettings, *, pretrained: bool = False) -> None:
        super().__init__()
        self.settings = settings
        self.info = ModelInfo(self.architecture, settings.working_pixels, side_multiple=32)
        modules = dict(timm.create_model(ENCODER, pretrained=pretrained).named_modules())
        # On a CPU, this strided depthwise layer's bfloat16 gradient alone would cost a sixth of a training step.
        modules["blocks.2.0.dw_mid"].conv = Float32Conv(modules["blocks.2.0.dw_mid.conv"])
        stem = nn.Sequential(modules["conv_stem"], modules["bn1"])
        self.encoder = nn.ModuleList([stem, modules["blocks.0"], modules["blocks.1"], modules["blocks.2"]])
        width = settings.context_width
        self.fall32 = build_conv_block(96, width, stride=2)
        self.context = nn.Sequential(*(TransformerBlock(width) for _ in range(settings.context_layers)))
        self.rise16 = UpsampleBlock(width, 96)
        self.rise8 = UpsampleBlock(96, 64)
        self.rise4 = UpsampleBlock(64, 32, depth=2)
        self.first_out = build_zero_conv(32, 3, 1)

        self.review4 = build_conv_block(7, 32)
        self.review8 = build_conv_block(32, 64, stride=2)
        self.review16 = build_conv_block(64, 96, stride=2)
        self.review_mix = build_conv_block(96, 96)
        self.review_rise8 = UpsampleBlock(96, 64)
        self.review_rise4 = UpsampleBlock(64, 32)
        self.second_out = build_zero_conv(32, 6, 1)

        self.detail2 = nn.Conv2d(3, 16, 4, 2, 1)
        self.skip2 = nn.Conv2d(32, 16, 1)
        self.rise2 = UpsampleBlock(32, 16)
        self.fine_out = build_zero_conv(16, 12, 3)

    def predict_gain_field(self, image: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        prediction = self(image)
        return prediction.gain, torch.sigmoid(prediction.matte_logits)

    def forward(self, image: Tensor, mask: Tensor | None = None) -> Prediction:
        features = [standardise_image(image)]
        for stage in self.encoder:
            features.append(stage(features[-1]))
        _, encoder2, encoder4, encoder8, encoder16 = features
        encoder32 = self.fall32(encoder16)
        encoder32 = self.context(encoder32.flatten(2).transpose(1, 2)).transpose(1, 2).reshape(encoder32.shape)
        first16 = self.rise16(encoder32, encoder16)
        first8 = self.rise8(first16, encoder8)
        first4 = self.rise4(first8, encoder4)

        # The first pass selects the shadow's edges, and integrates the gain from them.
        log1 = to_log_image(image)
        log4 = functional.avg_pool2d(log1, 4)
        gates, first_matte = _to_float_maps(self.first_out(first4)).split([2, 1], 1)
        first_gain = update_gain(0.0, log4, torch.sigmoid(gates - 2), first_matte)

        # The second pass sees that result, and cancels the edges and casts that are left in it.
        corrected4 = log4 + first_gain
        second4 = first4 + self.review4(torch.cat([corrected4 + 1, first_gain, torch.sigmoid(first_matte)], 1))
        second8 = first8 + self.review8(second4)
        second16 = self.review_mix(first16 + self.review16(second8))
        second4 = self.review_rise4(self.review_rise8(second16, second8), second4)
        gates, matte, residual = _to_float_maps(self.second_out(second4)).split([2, 1, 3], 1)
        matte = first_matte + matte
        gain = update_gain(first_gain + 0.1 * residual, corrected4, torch.tanh(0.5 * gates), matte)

        if self.settings.caution and not self.training:
            # Low-confidence predictions cause faint artefacts, so lower the matte logits where no pixel in the window
            # reaches CONFIDENT_LOGIT. A confident shadow keeps its faint penumbra.
            confidence_deficit = torch.relu(
                CONFIDENT_LOGIT - functional.max_pool2d(matte, CONFIDENCE_WINDOW, 1, CONFIDENCE_WINDOW // 2)
            )
            matte = matte - self.settings.caution * confidence_deficit

        # The head restores what pooling lost: on a shadow's edge, the image's fine detail is the gain's.
        gain1, smooth1, matte1 = upsample_bilinear((gain, log4, matte), 4)
        second2 = self.rise2(second4, self.skip2(encoder2) + self.detail2(2 * (log1 + gain1 + 1)))
        gate, gain_residual, matte_residual = pixel_shuffle(_to_float_maps(self.fine_out(second2))).chunk(3, 1)
        matte1 = matte1 + matte_residual
        gain1 = gain1 + torch.sigmoid(gate - 2) * (smooth1 - log1) + 0.1 * gain_residual
        return Prediction(torch.sigmoid(matte1 + 2) * gain1, matte1, ((first_gain, first_matte), (gain, matte)))
