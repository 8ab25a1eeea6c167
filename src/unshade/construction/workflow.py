"""A single case, from its probe to its target: section 3 of the paper."""

from dataclasses import asdict, dataclass

from unshade.construction.colour_correction import correct_regions, restore_lit_pixels
from unshade.construction.interfaces import Candidate, Case, Editor, Judge, Verdict
from unshade.construction.metrics import compute_triplet_statistics, measure_detail_change
from unshade.construction.records import CaseRecord
from unshade.construction.segmenters import Segmenter
from unshade.construction.settings import Settings
from unshade.core.types import UInt8Array
from unshade.evaluation.metrics import compute_cdd, compute_edge_bands

GUIDED_NAMES = ("guided-1", "guided-2")
RETRY_NAMES = ("retry-1", "retry-2", "retry-3")
"""Candidate names are part of the paid replies' cache keys."""


@dataclass(frozen=True)
class Workflow:
    """Generates targets with an editor, a judge and a segmenter. It is thread-safe."""

    settings: Settings
    editor: Editor
    judge: Judge
    segmenter: Segmenter

    def generate_target(self, case: Case, record: CaseRecord) -> UInt8Array:
        """Generate, select and correct a case's candidates.

        Args:
            case: The input.
            record: Receives each decision as it is made, so that it keeps the earlier ones after an error.

        Returns:
            The (h, w, 3) RGB target.

        Raises:
            ExcludedError: If a reply is blocked or malformed.
            DeferredError: If every attempt at a request failed.
            StoppedError: If the ledger allows no further request.
        """
        target = self._select_candidate(case, record).image
        if self.settings.includes_stage("regional"):
            target, record["regional"] = correct_regions(case.image, target, case.mask, self.segmenter(target))
        if self.settings.keep_lit:
            target = restore_lit_pixels(case.image, target, case.mask)
        edge_bands = compute_edge_bands(case.mask)
        record["statistics"] = {
            **compute_triplet_statistics(case.image, target, case.mask),
            "input_cdd": compute_cdd(case.image, case.image, *edge_bands),
            "cdd": compute_cdd(target, case.image, *edge_bands),
            **asdict(measure_detail_change(case.image, target, case.mask)),
        }
        return target

    def _select_candidate(self, case: Case, record: CaseRecord) -> Candidate:
        probe = self.editor.edit(case, "probe", None)
        candidates = self._generate_shortlist(case, probe, record) if self.settings.includes_stage("retry") else [probe]
        index = 0
        if len(candidates) > 1:
            details = None
            if self.settings.includes_stage("retinex"):
                details = [measure_detail_change(case.image, candidate.image, case.mask) for candidate in candidates]
                record["retinex_log"] = {
                    candidate.name: asdict(detail) for candidate, detail in zip(candidates, details, strict=True)
                }
            is_fallback = record["selection"] == "fallback"
            index, record["reason"] = self.judge.select(case, candidates, details, fallback=is_fallback)
        record["selected"] = candidates[index].name
        return candidates[index]

    def _generate_shortlist(self, case: Case, probe: Candidate, record: CaseRecord) -> list[Candidate]:
        """Generate the other candidates. Return those that pass, or all the retries if none does."""
        record["verdicts"] = {}

        def evaluate_candidate(candidate: Candidate) -> Verdict:
            verdict = self.judge.evaluate(case, candidate)
            record["verdicts"][candidate.name] = asdict(verdict)
            return verdict

        probe_verdict = evaluate_candidate(probe)
        record["labels"] = "model-labelled"
        record["judge"] = self.judge.label
        record["route"] = "pass" if probe_verdict.passes else "retry"
        passed = [probe] if probe_verdict.passes else []
        failed = []
        for name in GUIDED_NAMES if probe_verdict.passes else RETRY_NAMES:
            if passed and not self.settings.includes_stage("visual"):  # Without a selector, the first to pass is used.
                break
            candidate = self.editor.edit(case, name, None if probe_verdict.passes else probe_verdict)
            if evaluate_candidate(candidate).passes:
                passed.append(candidate)
            else:
                failed.append(candidate)
        if not passed:
            record["selection"] = "fallback"
            return failed
        record["selection"] = "single" if len(passed) == 1 else "multi"
        return passed
