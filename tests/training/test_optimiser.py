import pytest
import timm.optim
import torch

from unshade.training.muon import Muon, orthogonalise_matrices
from unshade.training.optimiser import build_schedule
from unshade.training.recipe import Recipe


def test_orthogonalised_matrices_have_singular_values_near_one():
    torch.manual_seed(0)
    matrices = [torch.randn(16, 90) * 1e-4, torch.randn(70, 16) * 30, torch.randn(32, 64)]
    for matrix, result in zip(matrices, orthogonalise_matrices(matrices), strict=True):
        left, _, right = torch.linalg.svd(matrix, full_matrices=False)
        assert torch.allclose(left.T @ result @ right.T, torch.eye(len(right)), atol=0.35)


@pytest.mark.parametrize("shape", [(16, 48), (48, 16), (24, 16, 3, 3)])
def test_muon_steps_match_timm(shape):
    torch.manual_seed(0)
    initial = torch.randn(shape)
    actual = initial.clone().requires_grad_()
    expected = initial.clone().requires_grad_()
    settings = {"lr": 0.01, "weight_decay": 0.1}
    optimiser = Muon([{"params": [actual], "muon": True, **settings}])
    reference = timm.optim.Muon(
        [expected], nesterov=True, ns_coefficients="original", normalize_spatial=False, **settings
    )
    for _ in range(3):
        actual.grad = torch.randn(shape)
        expected.grad = actual.grad.clone()
        optimiser.step()
        reference.step()
    # timm iterates in bfloat16.
    assert (actual - expected).norm() < 0.03 * (expected - initial).norm()


def test_other_groups_match_adamw():
    torch.manual_seed(0)
    actual = torch.ones(8, requires_grad=True)
    expected = torch.ones(8, requires_grad=True)
    optimiser = Muon([{"params": [actual], "muon": False}])
    reference = torch.optim.AdamW([expected], betas=(0.9, 0.99))
    for _ in range(3):
        actual.grad = torch.randn(8)
        expected.grad = actual.grad.clone()
        optimiser.step()
        reference.step()
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("linear", [0.775, 0.55, 0.1]), ("cosine", [0.8682, 0.55, 0.1]), ("constant", [1, 1, 1])],
)
def test_schedule_warms_up_and_decays_to_the_final_rate(name, expected):
    schedule = build_schedule(Recipe(schedule=name, warmup_steps=10, decay_from=0.2, final_rate=1e-4), 100, 1e-3)
    assert [schedule(step) for step in (0, 4, 9, 20)] == pytest.approx([0.1, 0.5, 1, 1])
    assert [schedule(step) for step in (40, 60, 100)] == pytest.approx(expected, abs=1e-4)
