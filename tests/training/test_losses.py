import pytest
import timm
import torch
from skimage.metrics import structural_similarity
from torchvision.transforms.functional import normalize

from unshade.models.base import Restoration
from unshade.training.losses import Criterion, compute_ssim
from unshade.training.recipe import LossWeights
from unshade.training.sampling.dataset import Batch

from support.tiny_models import make_input_tensors


def test_ssim_matches_scikit_image():
    target, _ = make_input_tensors(64)
    result = target.flip(2) * 0.3 + target * 0.6
    expected = structural_similarity(
        result[0].numpy(),
        target[0].numpy(),
        channel_axis=0,
        data_range=1,
        gaussian_weights=True,
        use_sample_covariance=False,
    )
    assert float(compute_ssim(result, target)) == pytest.approx(expected, abs=1e-4)


def test_perceptual_loss_is_the_mean_feature_distance_in_a_frozen_network(monkeypatch):
    torch.manual_seed(0)
    create_model = timm.create_model
    networks = []

    def create_random_model(name, **options):
        networks.append(create_model(name, **options | {"pretrained": False}))
        return networks[-1]

    monkeypatch.setattr(timm, "create_model", create_random_model)
    criterion = Criterion(LossWeights(perceptual=0.2, network="resnet10t")).train()
    target, mask = make_input_tensors(64)
    result = target.flip(3).requires_grad_()
    batch = Batch(target, target, mask, torch.ones_like(mask))

    loss = criterion(Restoration(result), batch)["perceptual"]
    loss.backward()

    (network,) = networks
    assert not network.training
    images = normalize(torch.cat([result.detach(), target]), [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    distances = [float(torch.nn.functional.l1_loss(*features)) for features in network(images)]
    assert len(distances) == 4
    assert loss.item() == pytest.approx(0.2 * sum(distances) / 4, rel=1e-4)
    assert result.grad.any()
    assert all(parameter.grad is None for parameter in network.parameters())
    assert criterion(Restoration(target), batch)["perceptual"] == 0
