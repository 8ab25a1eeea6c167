"""The schema of a case's `decisions.json`. Every key and value here is stored in users' datasets."""

from typing import Literal, TypedDict


class RegionalCorrection(TypedDict):
    """The result of the regional colour correction.

    Attributes:
        global_offset: The YCbCr offset, or None if the image had too few reliable pixels.
        local_regions: The number of regions that got their own offset.
    """

    global_offset: list[float] | None
    local_regions: int


class CaseRecord(TypedDict, total=False):
    """A case's source, and each decision about it. A stage that did not run leaves its keys out.

    Attributes:
        name: The case's name.
        identity: A string that changes when the case's source does.
        source: The image's path, relative to its input directory.
        source_directory: A hash of that directory's path.
        removed: Present if that directory no longer provides the case.
        crop: The window's left, top and size, or None for the whole image.
        scene: The group of cases that must be in the same split.
        split: "train" or "test". It is derived from `scene` on every run, and is not written to `decisions.json`.
        verdicts: The fields of each `Verdict`, by candidate name.
        labels: "model-labelled".
        judge: The judge's `label`.
        route: Whether the probe passed.
        selection: Whether several candidates passed, exactly one, or none.
        retinex_log: The fields of each `DetailChange`, by candidate name.
        reason: The judge's reason for its selection.
        selected: The selected candidate's name.
        regional: The colour correction.
        statistics: The triplet's metrics. A CDD is None if the mask has no edge.
        status: The outcome.
        fault: The error message, unless `status` is "done".
        settings: The fields of the `Settings` that the case was constructed with.
    """

    name: str
    identity: str
    source: str
    source_directory: str
    removed: bool
    crop: tuple[int, int, int] | None
    scene: str
    split: str
    verdicts: dict[str, dict[str, bool | str]]
    labels: str
    judge: str
    route: Literal["pass", "retry"]
    selection: Literal["multi", "single", "fallback"]
    retinex_log: dict[str, dict[str, float]]
    reason: str
    selected: str
    regional: RegionalCorrection
    statistics: dict[str, float | None]
    status: Literal["done", "excluded", "deferred"]
    fault: str
    settings: dict[str, object]
