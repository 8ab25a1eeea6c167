import pytest
import torch

from unshade.training.consistency import append_jittered_copies, compute_consistency_loss
from unshade.training.sampling.dataset import Batch

from support.tiny_models import make_input_tensors


@pytest.fixture
def jittered():
    torch.manual_seed(0)
    image, mask = (tensor.repeat(4, 1, 1, 1) for tensor in make_input_tensors())
    return append_jittered_copies(Batch(image, image, mask, torch.ones_like(mask)), 0.5)


def test_copies_move_and_keep_input_and_target_equal(jittered):
    batch, transforms = jittered
    assert len(batch.input) == 6
    assert len(transforms) == 2
    assert torch.equal(batch.input, batch.target)
    assert not torch.equal(batch.mask[0], batch.mask[4])


def test_loss_is_the_difference_between_aligned_gains(jittered):
    batch, transforms = jittered
    gain = batch.mask.repeat(1, 3, 1, 1)
    stationary_gain = gain[:1].expand_as(gain)
    aligned_loss = compute_consistency_loss(gain, transforms)
    assert aligned_loss < 0.5 * compute_consistency_loss(stationary_gain, transforms)
    gain[4:] += 0.2
    assert compute_consistency_loss(gain, transforms) == pytest.approx(0.2, abs=0.005)
