"""The workflow's branches and variants, against the mock server."""

from collections import Counter

import pytest

from unshade.data.datasets import find_pairs
from unshade.media.image_io import read_rgb

from support.media import compute_psnr_gain


@pytest.mark.parametrize(
    ("failed_evaluations", "edit_count", "selection_count", "route", "selection", "selected_name"),
    [
        ((), 3, 1, "pass", "multi", "guided-1"),
        ((2, 3), 3, 0, "pass", "single", "probe"),
        ((1, 2), 4, 1, "retry", "multi", "retry-3"),
        ((1, 2, 4), 4, 0, "retry", "single", "retry-2"),
        ((1, 2, 3, 4), 4, 1, "retry", "fallback", "retry-2"),
    ],
)
def test_verdicts_determine_the_route_and_the_selection(
    run_construct,
    server,
    output_directory,
    read_record,
    read_spent_usd,
    failed_evaluations,
    edit_count,
    selection_count,
    route,
    selection,
    selected_name,
):
    server.failed_evaluations = failed_evaluations

    run_construct("--max-cost", 5, "--keep-failed")

    record = read_record()
    assert record["route"] == route
    assert record["selection"] == selection
    assert record["selected"] == selected_name
    assert record["labels"] == "model-labelled"
    assert server.request_counts == Counter(edit=edit_count, evaluate=edit_count, select=selection_count)
    last_prompts = dict(server.prompts)
    assert ("A dark patch." in last_prompts["edit"]) == (route == "retry")
    assert ("least damage" in last_prompts.get("select", "")) == (selection == "fallback")
    assert ("Retinex-LoG discrepancy" in last_prompts.get("select", "")) == (selection != "single")
    assert compute_psnr_gain(read_rgb(find_pairs(output_directory)[0].target)) > 6
    assert read_spent_usd() == pytest.approx(server.billed_usd)
    assert "<b>" not in (output_directory / "index.html").read_text()


def test_each_variant_reuses_the_replies_of_earlier_variants(run_construct, server, read_record):
    expected_counts = {
        "probe": Counter(edit=1),
        "retry": Counter(edit=1, evaluate=1),
        "visual": Counter(edit=3, evaluate=3, select=1),
        "retinex": Counter(edit=3, evaluate=3, select=2),
        "regional": Counter(edit=3, evaluate=3, select=2),
    }
    for variant, counts in expected_counts.items():
        run_construct("--yes", "--overwrite", "--variant", variant)
        assert server.request_counts == counts
        assert ("regional" in read_record()) == (variant == "regional")
    assert all("less light" in prompt for _, prompt in server.prompts)

    message = run_construct("--yes", "--prompts", "generic", code=1).err
    assert "was constructed with prompts=physics" in message
    assert "pass --overwrite" in message
    run_construct("--yes", "--overwrite", "--variant", "retry", "--prompts", "generic")
    assert not any("less light" in prompt for _, prompt in server.prompts[-2:])


def test_failed_target_is_listed_only_with_keep_failed(run_construct, server, output_directory):
    server.failed_evaluations = (1, 2, 3, 4)
    message = run_construct("--yes", "--variant", "retry", image_count=2).err
    assert "1 triplets that the judge failed" in message
    assert "--keep-failed" in message
    assert [pair.input.name for pair in find_pairs(output_directory)] == ["1.png"]

    request_counts = server.request_counts.copy()
    run_construct("--variant", "retry", "--keep-failed", image_count=2)
    assert (output_directory / "pairs.csv").read_text().splitlines()[1].endswith(",train,fallback")
    assert server.request_counts == request_counts
