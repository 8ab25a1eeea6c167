"""The interface of a model, for training, export and the runtime."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from unshade.core.gain_field import MATTE_RAMP
from unshade.core.model_info import ModelInfo
from unshade.models.gain_field import to_log_image


class Model(nn.Module, ABC):
    """A network and the settings that rebuild it.

    Images are (N, 3, H, W) RGB in 0..1, with sides that are multiples of `info.side_multiple`. Masks are
    (N, 1, H, W), and 1 in shadow.
    """

    architecture: ClassVar[str]
    settings: Any
    info: ModelInfo

    @abstractmethod
    def predict_gain_field(self, image: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Run the network.

        Args:
            image: (N, 3, H, W) RGB in 0..1.
            mask: (N, 1, H, W), if `info.takes_mask`.

        Returns:
            The (N, 3, H, W) log gain and the (N, 1, H, W) matte.
        """


class Restoration(NamedTuple):
    """The output of the papers' models: an unclamped image, and the shadow map's logits if the model has one."""

    image: Tensor
    matte_logits: Tensor | None = None


class RestorationModel(Model):
    """A model that predicts an image. Its gain field is the log ratio of output to input."""

    def build_info(self, side_multiple: int, tile_overlap: int) -> ModelInfo:
        """Describe a model whose settings have `side` and `needs_mask`.

        Args:
            side_multiple: What the input size must be a multiple of.
            tile_overlap: The minimum overlap of tiles, in pixels.

        Returns:
            The value for `info`.

        Raises:
            ValueError: If `settings.side` is not a multiple of `side_multiple`.
        """
        size = self.settings.side
        if size < side_multiple or size % side_multiple:
            raise ValueError(f"side must be a multiple of {side_multiple}, got {size}")
        return ModelInfo(
            self.architecture,
            size**2,
            side_multiple,
            needs_mask=self.settings.needs_mask,
            side=size,
            tile_overlap=tile_overlap,
            batches=True,
        )

    def concatenate_mask(self, features: Tensor, mask: Tensor | None, axis: int = 1) -> Tensor:
        """Append the mask as the last channel, if the model needs one.

        Args:
            features: A batch of maps.
            mask: (N, 1, H, W).
            axis: The channel axis of `features`.

        Returns:
            `features`, with one more channel if `info.needs_mask`.

        Raises:
            ValueError: If a required `mask` is None.
        """
        if not self.info.needs_mask:
            return features
        if mask is None:
            raise ValueError(f"{self.architecture} needs a mask")
        return torch.cat([features, mask.movedim(1, axis).to(features.dtype)], axis)

    def predict_gain_field(self, image: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        gain = to_log_image(self(image, mask).image.clamp(0, 1)) - to_log_image(image)
        mean_gain = functional.avg_pool2d(gain.mean(1, keepdim=True), 3, 1, 1)
        return gain, ((mean_gain - MATTE_RAMP[0]) / MATTE_RAMP[1]).clamp(0, 1)


def build_conv_block(in_channels: int, out_channels: int, *, kernel_size: int = 3, stride: int = 1) -> nn.Sequential:
    """Build a convolution with batch normalisation and a ReLU.

    Args:
        in_channels: The input's channel count.
        out_channels: The output's channel count.
        kernel_size: The kernel's size. It may be even if `stride` is 2.
        stride: The factor by which the map is downsampled.

    Returns:
        The three layers.
    """
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, (kernel_size - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU())


def build_zero_conv(in_channels: int, out_channels: int, kernel_size: int) -> nn.Conv2d:
    """Build a zero-initialised output layer, so that an untrained model is the identity.

    Args:
        in_channels: The input's channel count.
        out_channels: The output's channel count.
        kernel_size: An odd size; padding keeps the map's size.

    Returns:
        The convolution.
    """
    layer = nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


@torch.no_grad()
def randomise_zero_parameters(model: Model) -> Model:
    """Fill zero-initialised parameters with small random values, so that every path affects the output.

    Args:
        model: An untrained model, for a test or a benchmark. It is changed in place.

    Returns:
        `model`, in evaluation mode.
    """
    for weight in model.parameters():
        if weight.requires_grad and not weight.any():
            weight.normal_(*((0, 0.3 / weight[0].numel() ** 0.5) if weight.ndim > 1 else (0.05, 0.01)))
    return model.eval()
