"""An optimiser that uses Muon for convolution kernels and matrices, and AdamW for the other parameters.

`torch.optim.Muon` accepts only 2-D weights. `timm.optim.Muon` computes the same updates as this module, but a step on
`swift` takes it about 900 ms instead of 50, on one thread of a CPU without bfloat16.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

NEWTON_SCHULZ_STEPS = 5


def orthogonalise_matrices(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Move each matrix's singular values towards 1, by Newton-Schulz iteration (Jordan et al., 2024).

    The iteration runs on the small Gram matrices, batched by size, and the product of its factors is applied once.

    Args:
        matrices: 2-D tensors of any shapes.

    Returns:
        An approximately orthogonal matrix of the same shape for each.
    """
    wide_matrices = [matrix.T if matrix.shape[0] > matrix.shape[1] else matrix for matrix in matrices]
    for row_count in {len(matrix) for matrix in wide_matrices}:
        indices = [index for index, matrix in enumerate(wide_matrices) if len(matrix) == row_count]
        gram = torch.stack([wide_matrices[index] @ wide_matrices[index].T for index in indices])
        squared_norm = gram.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-24
        gram = gram / squared_norm
        product = torch.eye(row_count, device=gram.device) * squared_norm.rsqrt()
        for remaining_steps in reversed(range(NEWTON_SCHULZ_STEPS)):
            factor = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
            factor.diagonal(dim1=1, dim2=2).add_(3.4445)
            product = factor @ product
            if remaining_steps:
                gram = factor @ gram @ factor
        for index, transform in zip(indices, product, strict=True):
            wide_matrices[index] = transform @ wide_matrices[index]
    return [
        result if result.shape == original.shape else result.T
        for result, original in zip(wide_matrices, matrices, strict=True)
    ]


def is_muon_parameter(parameter: Tensor) -> bool:
    """Return True unless `parameter` is a bias, a depthwise kernel, or has fewer than 16 inputs or outputs."""
    return parameter.ndim >= 2 and min(parameter.shape[:2]) >= 16


class Muon(torch.optim.AdamW):
    """Takes orthogonalised momentum steps, scaled to the RMS of AdamW's steps.

    Args:
        groups: Parameter groups. Those with `"muon": True` use Muon, and those with `"muon": False` use AdamW.
    """

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        super().__init__(list(groups), betas=(0.9, 0.99), fused=True)
        self._step_supports_amp_scaling = False  # Muon needs FP16 gradients to be unscaled before the step.

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        self._step_muon_groups()
        super().step()
        return loss

    @torch.no_grad()
    def _step_muon_groups(self) -> None:
        weight_groups = [(weight, group) for group in self.param_groups if group["muon"] for weight in group["params"]]
        if not weight_groups:
            return
        weights = [weight for weight, _ in weight_groups]
        updates = orthogonalise_matrices(self._consume_gradients(weights))
        torch._foreach_mul_(weights, [1 - group["lr"] * group["weight_decay"] for _, group in weight_groups])
        for (weight, group), update in zip(weight_groups, updates, strict=True):
            update_scale = 0.2 * math.sqrt(max(update.shape))
            channels_last_view = weight.movedim(1, -1)
            channels_last_view.add_(update.reshape(channels_last_view.shape), alpha=-group["lr"] * update_scale)

    def _consume_gradients(self, weights: list[Tensor]) -> list[Tensor]:
        """Return each Nesterov momentum as a matrix, and clear the gradients so that AdamW skips `weights`."""
        gradients = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]
        for weight in weights:
            weight.grad = None
            if not self.state[weight]:
                self.state[weight].update(momentum=torch.zeros_like(weight), step=torch.zeros(()))
        momenta = [self.state[weight]["momentum"] for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 0.05)
        torch._foreach_lerp_(gradients, momenta, 0.95)
        return [gradient.movedim(1, -1).flatten(1) for gradient in gradients]
