"""Score the results for a dataset, with the unprocessed inputs as the baseline."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, median
from typing import Any, cast

import numpy as np

from unshade.core.image_ops import resize_bicubic
from unshade.core.masks import resize_mask
from unshade.core.parallel import count_available_cpus
from unshade.core.types import BoolMask, Size
from unshade.data.datasets import Pair
from unshade.evaluation.metrics import LEGACY_SIZE, compute_edge_bands
from unshade.evaluation.predictors import Predictor, predict_pair
from unshade.evaluation.protocols import compute_no_reference_metrics, compute_reference_metrics
from unshade.evaluation.reports import DomainScore, EvaluationReport, PairScore
from unshade.media.image_io import read_rgb

MEDIAN_METRICS = ("shadow_gain", "lit_psnr")
"""A single black shadow, or a single unchanged image, would dominate the mean of these."""
MAX_WORKER_COUNT = 8
MIN_ANNOTATION_CONTRAST = 160
"""In an edge annotation, a pixel is red or green if that channel exceeds the other two by more than this."""


def score_pairs(pairs: Sequence[Pair], predictor: Predictor, *, legacy: bool) -> Iterator[PairScore]:
    """Score pairs concurrently.

    Args:
        pairs: The pairs.
        predictor: Gives each result. It must be thread-safe.
        legacy: Whether to use the legacy protocol, at 256x256. Metrics that need no target stay at the target's size.

    Yields:
        The scores, in the order of `pairs`.

    Raises:
        MediaError: If a file cannot be read.
    """
    pool = ThreadPoolExecutor(min(MAX_WORKER_COUNT, count_available_cpus()))
    try:
        yield from pool.map(lambda pair: _score_pair(pair, predictor, legacy=legacy), pairs)
    finally:
        pool.shutdown(cancel_futures=True)


def _score_pair(pair: Pair, predictor: Predictor, *, legacy: bool) -> PairScore:
    triplet, result = predict_pair(pair, predictor)
    native_size = (result.shape[1], result.shape[0])
    mask = triplet.mask if pair.mask or pair.has_target else None
    edge_bands = _read_edge_bands(pair.edges, native_size) if pair.edges else compute_edge_bands(triplet.mask)
    metrics = compute_no_reference_metrics(result, triplet.input, mask, edge_bands)
    baseline = compute_no_reference_metrics(triplet.input, triplet.input, mask, edge_bands)
    if pair.has_target:
        size = LEGACY_SIZE if legacy else native_size
        target = resize_bicubic(triplet.target, size)
        resized_mask = resize_bicubic(triplet.mask * np.uint8(255), size) > 127
        metrics |= compute_reference_metrics(resize_bicubic(result, size), target, resized_mask, legacy=legacy)
        baseline |= compute_reference_metrics(resize_bicubic(triplet.input, size), target, resized_mask, legacy=legacy)
    score = cast(PairScore, {"name": pair.input.name, "domain": pair.domain, **metrics, "input": baseline})
    if pair.has_target:
        score["input_psnr"] = baseline["psnr"]
    return score


def _read_edge_bands(path: Path, size: Size) -> tuple[BoolMask, BoolMask]:
    """Return an annotation's inner band, which is red, and its outer band, which is green."""
    red, green, blue = read_rgb(path).transpose(2, 0, 1).astype(np.int16)
    inner_band = red - np.maximum(green, blue) > MIN_ANNOTATION_CONTRAST
    outer_band = green - np.maximum(red, blue) > MIN_ANNOTATION_CONTRAST
    return resize_mask(inner_band, size) > 0, resize_mask(outer_band, size) > 0


def summarise_scores(scores: Sequence[PairScore]) -> EvaluationReport:
    """Average scores within each domain, and then over the domains, so that each domain has equal weight.

    Args:
        scores: The results of `score_pairs`.

    Returns:
        The macro average, with each domain's and each pair's own metrics.
    """
    scores_by_domain: dict[str, list[PairScore]] = {}
    for score in scores:
        scores_by_domain.setdefault(score["domain"], []).append(score)
    domains = {
        name: cast(DomainScore, {"pairs": len(domain_scores), **_average_metrics(domain_scores)})
        for name, domain_scores in scores_by_domain.items()
    }
    report = cast(EvaluationReport, {"pairs": len(scores), **_average_metrics(list(domains.values()))})
    if "psnr" in report:
        report["psnr_gain"] = report["psnr"] - report["input"]["psnr"]
    report["domains"] = domains
    report["pictures"] = list(scores)
    return report


def _average_metrics(scores: Sequence[Mapping[str, Any]]) -> dict[str, object]:
    """Return each nested float's average over the `scores` that have it."""
    averages: dict[str, object] = {}
    for name in dict.fromkeys(name for score in scores for name in score):
        values = [score[name] for score in scores if name in score]
        if isinstance(values[0], dict):
            averages[name] = _average_metrics(values)
        elif isinstance(values[0], float) and name != "input_psnr":
            averages[name] = median(values) if name in MEDIAN_METRICS else fmean(values)
    return averages
