"""The offline editor and judge."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from unshade.construction.colour_correction import restore_lit_pixels
from unshade.construction.interfaces import Candidate, Case, DetailChange, Verdict
from unshade.construction.metrics import measure_detail_change
from unshade.construction.relight import cancel_edge_step
from unshade.core.types import UInt8Array
from unshade.evaluation.metrics import compute_cdd, compute_edge_bands
from unshade.runtime.remover import Remover


@dataclass(frozen=True, kw_only=True)
class EditStrategy:
    """How `LocalEditor` generates a candidate.

    Attributes:
        uses_model: Whether the model runs first.
        gain_scale: The argument of `cancel_edge_step`, or None to skip relighting.
    """

    uses_model: bool
    gain_scale: float | None


EDIT_STRATEGIES = {
    "probe": EditStrategy(uses_model=True, gain_scale=None),
    "guided-1": EditStrategy(uses_model=True, gain_scale=0.15),
    "guided-2": EditStrategy(uses_model=False, gain_scale=0.15),
    "retry-1": EditStrategy(uses_model=True, gain_scale=0.15),
    "retry-2": EditStrategy(uses_model=False, gain_scale=0.15),
    "retry-3": EditStrategy(uses_model=False, gain_scale=0.04),
}
TIE_FRACTION = 0.1
"""Costs within this fraction of the input's CDD tie. CDD measures only the edge, so the earlier candidate wins."""
MAX_RESIDUAL_CDD_FRACTION = 0.5
MIN_VISIBLE_CDD = 10.0
"""A shadow remains if its CDD is above both this and `MAX_RESIDUAL_CDD_FRACTION` of the input's."""
MAX_ADDED_DETAIL = 0.15
DETAIL_WEIGHT = 200.0
"""The cost, in units of CDD, of a Retinex-LoG discrepancy of 1."""


class LocalEditor:
    """An `Editor` whose later candidates rely less on the model, and more on the colour step at the mask's edge.

    Args:
        model: Any model that `Remover` accepts.
    """

    def __init__(self, model: str) -> None:
        self._remover = Remover(model, threads=1)

    def normalise(self, case: Case) -> Case:
        # The filter removes noise and compression blocks. It moves no pixel, so the mask stays aligned.
        return replace(case, image=np.asarray(cv2.bilateralFilter(case.image, 5, 12, 2)))

    def edit(self, case: Case, name: str, failure: Verdict | None) -> Candidate:
        strategy = EDIT_STRATEGIES[name]
        image = case.image
        if strategy.uses_model:
            mask = case.mask if self._remover.backend.info.takes_mask else None
            image = restore_lit_pixels(case.image, self._remover.remove(case.image, mask=mask), case.mask)
        if strategy.gain_scale:
            image = cancel_edge_step(case.image, image, case.mask, strategy.gain_scale)
        return Candidate(name, f"{case.identity} local {name}", image)


class LocalJudge:
    """A `Judge` that measures the remaining shadow by CDD, and the change of content by Retinex-LoG."""

    label = "CDD and Retinex-LoG"

    def evaluate(self, case: Case, candidate: Candidate) -> Verdict:
        input_cdd = _compute_self_cdd(case, case.image)
        candidate_cdd = _compute_self_cdd(case, candidate.image)
        added_detail = measure_detail_change(case.image, candidate.image, case.mask).added
        shadow_kept = candidate_cdd > max(MAX_RESIDUAL_CDD_FRACTION * input_cdd, MIN_VISIBLE_CDD)
        content_invented = added_detail > MAX_ADDED_DETAIL
        # A remote editor's retries are cached by this text, so rewording it makes users pay again.
        feedback = ""
        if shadow_kept:
            feedback += "The masked area still differs from its surroundings. "
        if content_invented:
            feedback += "Add no new detail. "
        feedback += f"CDD went from {input_cdd:.1f} to {candidate_cdd:.1f}; added detail is {added_detail:.3f}."
        return Verdict(shadow_kept=shadow_kept, content_invented=content_invented, feedback=feedback)

    def select(
        self, case: Case, candidates: Sequence[Candidate], details: Sequence[DetailChange] | None, *, fallback: bool
    ) -> tuple[int, str]:
        costs = np.array([_compute_self_cdd(case, candidate.image) for candidate in candidates])
        if details:
            costs += DETAIL_WEIGHT * np.array([detail.discrepancy for detail in details])
        best_index = int(np.argmax(costs <= costs.min() + TIE_FRACTION * _compute_self_cdd(case, case.image)))
        return best_index, f"the first of the lowest costs among {', '.join(f'{cost:.1f}' for cost in costs)}"


def _compute_self_cdd(case: Case, image: UInt8Array) -> float:
    """Return the CDD with both bands from `image`, since a soft shadow darkens the input's outer band too."""
    return compute_cdd(image, image, *compute_edge_bands(case.mask)) or 0.0
