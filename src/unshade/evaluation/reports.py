"""The schema of `unshade eval`'s report. Every key is public. A metric that is undefined is left out."""

from typing import TypedDict


class RegionMetrics(TypedDict, total=False):
    """A result's errors against its target: PSNR in dB, SSIM, the mean absolute error in 8-bit levels, and CIELAB."""

    psnr: float
    ssim: float
    mae: float
    lab_rmse: float


class ImageMetrics(RegionMetrics, total=False):
    """The metrics of a whole image, or their averages.

    Attributes:
        shadow: The errors inside the mask.
        lit: The errors outside the mask.
        cdd: The colour distribution difference across the shadow's edge.
        shadow_gain: The ratio of the shadow's mean brightness to that in the input.
        lit_psnr: The PSNR against the input, away from the shadow.
    """

    shadow: RegionMetrics
    lit: RegionMetrics
    cdd: float
    shadow_gain: float
    lit_psnr: float


class Score(ImageMetrics, total=False):
    """A result's metrics, with those of the unprocessed image under `input`."""

    input: ImageMetrics


class PairScore(Score, total=False):
    """The score of a single pair. `name` is the input's file name."""

    name: str
    domain: str
    input_psnr: float


class DomainScore(Score, total=False):
    """The average score of a number of `pairs`."""

    pairs: int


class EvaluationReport(DomainScore, total=False):
    """The macro average over the domains, with the scores that it comes from.

    Attributes:
        protocol: "native" or "legacy".
        derived_input_masks: The number of pairs whose mask, passed to the model, was derived from the target.
        psnr_gain: The result's PSNR less the input's, in dB.
        domains: Each domain's average, by its name.
        pictures: Each pair's score.
        behaviour: The result of `measure_behaviour`, if it was requested.
    """

    protocol: str
    derived_input_masks: int
    psnr_gain: float
    domains: dict[str, DomainScore]
    pictures: list[PairScore]
    behaviour: dict[str, float]
