"""The loss functions."""

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from unshade.errors import ConfigError, ModelError
from unshade.models.base import Restoration
from unshade.models.gain_field import Prediction, apply_gain
from unshade.training.consistency import compute_consistency_loss
from unshade.training.recipe import LossWeights
from unshade.training.sampling.dataset import Batch

CHARBONNIER_EPSILON = 1e-3
PERCEPTUAL_STAGE_COUNT = 4


def compute_gain_field_loss(prediction: Prediction, batch: Batch) -> Tensor:
    """Score a predicted gain field, and each coarse prediction, by the image that it produces and by its matte.

    The L1 term keeps lit pixels unchanged. The per-image RMSE, which PSNR measures, penalises a missed shadow. The
    error's spatial gradient penalises halos.

    Args:
        prediction: The model's output for `batch.input`.
        batch: The samples. Each pixel's error is multiplied by `batch.loss_weight`.

    Returns:
        A scalar.
    """
    error = (apply_gain(batch.input, prediction.gain) - batch.target) * batch.loss_weight
    grey_error = error.mean(1)
    halo = grey_error.diff(dim=1).abs().mean() + grey_error.diff(dim=2).abs().mean()
    loss = error.abs().mean() + 0.5 * torch.sqrt(error.square().mean((1, 2, 3)) + 1e-5).mean() + 0.5 * halo
    loss = loss + 0.04 * functional.binary_cross_entropy_with_logits(
        prediction.matte_logits, batch.mask, batch.loss_weight
    )
    if prediction.coarse_predictions:
        stride = batch.input.shape[-1] // prediction.coarse_predictions[0][0].shape[-1]
        pooled = Batch(*(functional.avg_pool2d(tensor, stride) for tensor in batch))
        for gain, logits in prediction.coarse_predictions:
            loss = loss + 0.25 * ((apply_gain(pooled.input, gain) - pooled.target).abs() * pooled.loss_weight).mean()
            loss = loss + 0.02 * functional.binary_cross_entropy_with_logits(logits, pooled.mask, pooled.loss_weight)
    return loss


def compute_ssim(result: Tensor, target: Tensor) -> Tensor:
    """Compute a differentiable SSIM, with a Gaussian window of size 11 and sigma 1.5.

    Args:
        result: (N, C, H, W) in 0..1.
        target: (N, C, H, W) in 0..1.

    Returns:
        The mean SSIM, as a scalar.
    """

    def build_blur_matrix(length: int) -> Tensor:
        """On a CPU, the backward pass of a matrix product is much faster than that of a depthwise convolution."""
        indices = torch.arange(length, device=result.device)
        offsets = indices[5:-5, None] - indices
        weights = torch.where(offsets.abs() <= 5, torch.exp(-offsets.square() / 4.5), 0)
        return weights / weights.sum(1, keepdim=True)

    maps = torch.stack([result, target, result.square() + target.square(), result * target]).contiguous()
    local_means = build_blur_matrix(result.shape[2]) @ maps @ build_blur_matrix(result.shape[3]).T
    mean_x, mean_y, mean_of_squares, mean_of_products = local_means
    product_of_means = 2 * mean_x * mean_y
    squares_of_means = mean_x.square() + mean_y.square()
    numerator = (product_of_means + 1e-4) * (2 * mean_of_products - product_of_means + 9e-4)
    denominator = (squares_of_means + 1e-4) * (mean_of_squares - squares_of_means + 9e-4)
    return torch.mean(numerator / denominator)


class Criterion(nn.Module):
    """A recipe's loss. Calling it returns the weighted terms by name. It is always in evaluation mode.

    The consistency term needs the transforms from `append_jittered_copies`.

    Args:
        weights: The weight of each term.

    Raises:
        ConfigError: If the perceptual term is used, and `weights.network` is not a timm model.
        ModelError: If that model cannot be loaded.
    """

    def __init__(self, weights: LossWeights) -> None:
        super().__init__()
        self._weights = weights
        self._feature_network = _load_feature_network(weights.network) if weights.perceptual else None

    def train(self, mode: bool = True) -> "Criterion":  # noqa: FBT001, FBT002
        return super().train(mode=False)

    def forward(
        self, output: Prediction | Restoration, batch: Batch, copy_transforms: Tensor | None = None
    ) -> dict[str, Tensor]:
        weights = self._weights
        terms = {}
        if isinstance(output, Prediction):
            result = apply_gain(batch.input, output.gain)
            terms["field"] = compute_gain_field_loss(output, batch)
            if copy_transforms is not None:
                terms["consistency"] = compute_consistency_loss(output.gain, copy_transforms)
        else:
            result = output.image.float()
            if result.requires_grad:  # A gradient whose memory format differs from the activations' slows every layer.
                result.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))
        if weights.clamp:
            result = result.clamp(0, 1)
        if weights.perceptual:
            terms["perceptual"] = self._compute_perceptual_loss(result, batch.target)
        with torch.autocast(result.device.type, enabled=False):
            error = result - batch.target
            pixel_weights = batch.loss_weight if weights.weighted else 1
            if weights.l1:
                terms["l1"] = (error.abs() * pixel_weights).mean()
            if weights.charbonnier:
                terms["charbonnier"] = (torch.sqrt(error.square() + CHARBONNIER_EPSILON**2) * pixel_weights).mean()
            if weights.ssim:
                terms["ssim"] = 1 - compute_ssim(result, batch.target)
            if weights.prior and output.matte_logits is not None:
                terms["prior"] = functional.binary_cross_entropy_with_logits(output.matte_logits.float(), batch.mask)
        return {name: getattr(weights, name) * term for name, term in terms.items()}

    def _compute_perceptual_loss(self, result: Tensor, target: Tensor) -> Tensor:
        """Return the mean, over the network's stages, of the L1 distance between feature maps."""
        network = self._feature_network
        assert network is not None
        config = timm.data.resolve_model_data_config(network)  # type: ignore[attr-defined, no-untyped-call]
        mean = result.new_tensor(config["mean"]).view(3, 1, 1)
        deviation = result.new_tensor(config["std"]).view(3, 1, 1)
        feature_pairs = zip(network((result - mean) / deviation), network((target - mean) / deviation), strict=True)
        return torch.stack([(actual - expected).abs().mean() for actual, expected in feature_pairs]).mean().float()


def _load_feature_network(name: str) -> nn.Module:
    if not timm.is_model(name):
        raise ConfigError(f"{name}: is not a network in timm; pass `perceptual` with one, such as resnet18, or none")
    try:
        network = timm.create_model(
            name, pretrained=True, features_only=True, out_indices=range(PERCEPTUAL_STAGE_COUNT)
        )
    except Exception as error:  # The hub's, the HTTP client's and timm's errors share no narrower base.
        raise ModelError(
            f"{name}: the perceptual loss's network cannot be loaded; "
            "go online, or pass `perceptual` with another network or none"
        ) from error
    return network.requires_grad_(requires_grad=False).eval()
