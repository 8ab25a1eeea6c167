"""The workflow's types: a case, its candidates, the editor that generates them and the judge that evaluates them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from unshade.core.types import BoolMask, UInt8Array


class ExcludedError(Exception):
    """The case is unusable, and a retry would not help."""


class DeferredError(Exception):
    """The case is unfinished, and a rerun may finish it."""


class StoppedError(Exception):
    """The run may make no more paid requests."""


@dataclass(frozen=True)
class Case:
    """An input of the workflow.

    Attributes:
        name: The stem of the case's files.
        identity: A string that changes when the source does. It is part of each paid reply's cache key.
        image: (h, w, 3) RGB.
        mask: (h, w), true in shadow.
    """

    name: str
    identity: str
    image: UInt8Array
    mask: BoolMask


@dataclass(frozen=True)
class Candidate:
    """A proposed target.

    Attributes:
        name: The name that was passed to `Editor.edit`.
        identity: A string that is unique to this edit. It is part of the cache key of the judge's replies.
        image: (h, w, 3) RGB, aligned with the case's image.
    """

    name: str
    identity: str
    image: UInt8Array


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """The judge's evaluation of a candidate. The field names are stored in `decisions.json`.

    Attributes:
        shadow_kept: Whether the shadow remains.
        content_invented: Whether the editor added content.
        feedback: Advice for a retry. It is part of the retry's prompt, and so of its cache key.
    """

    shadow_kept: bool
    content_invented: bool
    feedback: str

    @property
    def passes(self) -> bool:
        """Whether the candidate has neither failure."""
        return not (self.shadow_kept or self.content_invented)


@dataclass(frozen=True)
class DetailChange:
    """The mean change of the Retinex-LoG response. The field names are stored in `decisions.json`.

    Attributes:
        discrepancy: The sum of `lost` and `added`.
        lost: The mean decrease, from 0 to 1.
        added: The mean increase, from 0 to 1.
    """

    discrepancy: float
    lost: float
    added: float


class Editor(Protocol):
    """Generates candidates. A method may raise `ExcludedError`, `DeferredError` or `StoppedError`."""

    def normalise(self, case: Case) -> Case:
        """Bring an input to a uniform image quality, without removing its shadows.

        Args:
            case: The input.

        Returns:
            The case with the new image, and the mask aligned to it.
        """
        ...

    def edit(self, case: Case, name: str, failure: Verdict | None) -> Candidate:
        """Generate a candidate.

        Args:
            case: The input.
            name: "probe"; "guided-1" or "guided-2" if the probe passed; "retry-1" to "retry-3" if it failed.
            failure: The probe's verdict, for a retry.

        Returns:
            The candidate.
        """
        ...


class Judge(Protocol):
    """Evaluates and selects candidates. A method may raise `ExcludedError`, `DeferredError` or `StoppedError`.

    Attributes:
        label: The name of the model or method that gives the verdicts.
    """

    label: str

    def evaluate(self, case: Case, candidate: Candidate) -> Verdict:
        """Check a candidate for the two major failures.

        Args:
            case: The input.
            candidate: The proposed target.

        Returns:
            The verdict.
        """
        ...

    def select(
        self, case: Case, candidates: Sequence[Candidate], details: Sequence[DetailChange] | None, *, fallback: bool
    ) -> tuple[int, str]:
        """Select the best candidate.

        Args:
            case: The input.
            candidates: The proposed targets.
            details: Each candidate's change of detail, if the variant uses Retinex-LoG.
            fallback: Whether every candidate failed, so that the least damaging is selected.

        Returns:
            An index into `candidates`, and the reason for it.
        """
        ...
