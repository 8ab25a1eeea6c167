import pytest
import torch

from unshade.training.hints import sample_hints
from unshade.training.sampling.dataset import Batch


def make_batch(loss_weight=1.0):
    """Return 400 samples whose right half is in shadow."""
    torch.manual_seed(0)
    mask = torch.zeros(400, 1, 48, 64)
    mask[..., 32:] = 1
    return Batch(mask, mask, mask, torch.full_like(mask, loss_weight))


def test_hints_agree_with_the_matte_away_from_its_edge():
    hints = sample_hints(make_batch(), 1.0)
    assert hints[..., :26].unique().tolist() == [-1, 0]
    assert hints[..., 38:].unique().tolist() == [0, 1]


def test_hints_include_whole_masks_trimaps_and_strokes():
    hints = sample_hints(make_batch(), 1.0)
    coverage = (hints[..., 38:] == 1).float().mean((1, 2, 3))
    is_whole = coverage == 1
    has_unmarked_edge = (hints[..., 28:36] == 0).all((1, 2, 3))
    assert is_whole.float().mean() == pytest.approx(0.55, abs=0.1)
    assert (is_whole & has_unmarked_edge).sum() > 50
    assert (is_whole & ~has_unmarked_edge).sum() > 50
    assert ((coverage > 0) & (coverage < 0.15)).sum() > 50


@pytest.mark.parametrize("probability", [0, 0.25])
def test_probability_sets_the_fraction_of_hinted_samples(probability):
    assert sample_hints(make_batch(), probability).any((1, 2, 3)).float().mean() == pytest.approx(probability, rel=0.25)


def test_uncertain_label_gets_no_hint():
    assert not sample_hints(make_batch(loss_weight=0.5), 1.0).any()
