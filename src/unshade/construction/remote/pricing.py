"""Estimates of what requests cost, in US dollars."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from unshade.construction.settings import Quality, Settings

RequestType = Literal["edit", "judge"]
"""These values are stored in `spending.jsonl`."""

EDIT_OUTPUT_TOKENS = {"low": 300, "medium": 2100, "high": 8400}
"""Output tokens per megapixel at each quality, as GPT Image 2 used them."""
IMAGE_INPUT_TOKENS = 1600
"""Input tokens per megapixel of an edit, and per image sent to the judge."""
PROMPT_TOKENS = 600
TYPICAL_JUDGE_OUTPUT_TOKENS = 600
MAX_JUDGE_OUTPUT_TOKENS = 4000
"""The judge's output includes its reasoning."""
CACHE_WRITE_SURCHARGE = 0.25
"""The additional price of an input token that is written to the prompt cache, as a fraction of the input price."""
PROBE_FAILURE_RATE = 0.02
"""The fraction of probes that failed in the paper."""


@dataclass(frozen=True)
class Prices:
    """US dollars per million tokens. The defaults are the default models' list prices of November 2026."""

    edit_input: float = 8.0
    edit_output: float = 30.0
    judge_input: float = 1.0
    judge_output: float = 5.0

    def compute_cost(self, request_type: RequestType, input_tokens: float, output_tokens: float) -> float:
        """Price a request.

        Args:
            request_type: Selects the pair of prices.
            input_tokens: The number of input tokens.
            output_tokens: The number of output tokens.

        Returns:
            The cost in US dollars.
        """
        if request_type == "edit":
            return (self.edit_input * input_tokens + self.edit_output * output_tokens) / 1e6
        return (self.judge_input * input_tokens + self.judge_output * output_tokens) / 1e6

    def estimate_edit_cost(self, pixel_count: int, quality: Quality) -> float:
        """Estimate the cost of an edit.

        Args:
            pixel_count: The image's area. Less than a megapixel counts as a whole megapixel.
            quality: The edit's quality level.

        Returns:
            The expected cost in US dollars.
        """
        megapixels = max(1.0, pixel_count / 1e6)
        input_tokens = PROMPT_TOKENS + megapixels * IMAGE_INPUT_TOKENS
        return self.compute_cost("edit", input_tokens, megapixels * EDIT_OUTPUT_TOKENS[quality])

    def estimate_judge_cost(self, image_count: int, output_tokens: int = TYPICAL_JUDGE_OUTPUT_TOKENS) -> float:
        """Estimate the cost of an evaluation or a selection.

        Args:
            image_count: The number of images in the request.
            output_tokens: The length of the reply.

        Returns:
            The expected cost in US dollars.
        """
        return self.compute_cost("judge", PROMPT_TOKENS + image_count * IMAGE_INPUT_TOKENS, output_tokens)


@dataclass(frozen=True, kw_only=True)
class UsageEstimate:
    """The expected numbers of paid requests, and their total cost in US dollars."""

    edit_count: float
    evaluation_count: float
    selection_count: float
    cost: float


def estimate_usage(
    settings: Settings, prices: Prices, pixel_counts: Sequence[int], *, probe_failure_rate: float = PROBE_FAILURE_RATE
) -> UsageEstimate:
    """Estimate the paid requests of a run.

    Args:
        settings: The run's settings.
        prices: The token prices.
        pixel_counts: Each pending case's area.
        probe_failure_rate: The fraction of probes that fail, from 0 to 1. The cost is highest at 1.

    Returns:
        The estimate.
    """
    if settings.includes_stage("visual"):
        candidates_per_case = 3 + probe_failure_rate
        selections_per_case = 1.0
    elif settings.includes_stage("retry"):
        candidates_per_case = 1 + 3 * probe_failure_rate
        selections_per_case = probe_failure_rate
    else:
        candidates_per_case = 1.0
        selections_per_case = 0.0
    edits_per_case = candidates_per_case + 1 if settings.normalise else candidates_per_case
    paid_edits_per_case = edits_per_case if settings.editor == "openai" else 0.0
    judged_case_count = len(pixel_counts) if settings.judge == "openai" and settings.includes_stage("retry") else 0
    evaluation_count = judged_case_count * candidates_per_case
    selection_count = judged_case_count * selections_per_case

    cost = paid_edits_per_case * sum(prices.estimate_edit_cost(count, settings.quality) for count in pixel_counts)
    # The judge gets the input and the mask, with a single candidate to evaluate, or three to select from.
    cost += evaluation_count * prices.estimate_judge_cost(3) + selection_count * prices.estimate_judge_cost(5)
    return UsageEstimate(
        edit_count=paid_edits_per_case * len(pixel_counts),
        evaluation_count=evaluation_count,
        selection_count=selection_count,
        cost=cost,
    )
