"""The counts and statistics of a constructed dataset."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean, median
from typing import Literal, TypedDict

from unshade.construction.records import CaseRecord
from unshade.construction.scan import SourceScan
from unshade.data.datasets import PAIR_TABLE_FILENAME

MEDIAN_STATISTICS = ("coverage", "centre_x", "centre_y", "contrast", "correction", "correction_mad")
MEAN_STATISTICS = ("input_cdd", "cdd", "lit_rmse", "lost", "added")


class Averages(TypedDict):
    """The averages of a statistic over the cases in `pairs.csv`."""

    median: float
    mean: float


class Summary(TypedDict):
    """The schema of `summary.json`.

    Attributes:
        labels: "model-labelled".
        photos: The number of images in the current input directory.
        cases: The number of cases that they provide.
        generated: The number of finished triplets.
        from_other_inputs: How many of those come from other input directories.
        split: The number of rows of `pairs.csv` in each split.
        route: The number of triplets with each `route`.
        selection: The number of triplets with each `selection`.
        statistics: The averages, by the statistic's name.
        unusable: The reason why an image was skipped, by its relative path.
        duplicates: The name of each duplicate case's original, by the duplicate's name.
        excluded: Each excluded case's error message, by its name.
        deferred: Each deferred case's error message, by its name.
        removed: The cases whose images are no longer in their input directory.
        rejected: The triplets that `pairs.csv` omits because the judge failed every candidate.
        spent_usd: The cost of all runs.
    """

    labels: str
    photos: int
    cases: int
    generated: int
    from_other_inputs: int
    split: dict[str, int]
    route: dict[str, int]
    selection: dict[str, int]
    statistics: dict[str, Averages]
    unusable: dict[str, str]
    duplicates: dict[str, str]
    excluded: dict[str, str]
    deferred: dict[str, str]
    removed: list[str]
    rejected: list[str]
    spent_usd: float


def build_summary(
    records: Sequence[CaseRecord], listed_records: Sequence[CaseRecord], scan: SourceScan, spent_usd: float
) -> Summary:
    """Summarise a dataset.

    Args:
        records: Every stored case, with its split.
        listed_records: The cases that `pairs.csv` lists.
        scan: The current inputs.
        spent_usd: The cost of all runs.

    Returns:
        The summary.
    """
    current_records = [record for record in records if not record.get("removed")]
    done_records = [record for record in current_records if record["status"] == "done"]
    done_names = {record["name"] for record in done_records}

    def collect_errors(status: str) -> dict[str, str]:
        return {record["name"]: record["fault"] for record in current_records if record["status"] == status}

    return {
        "labels": "model-labelled",
        "photos": scan.image_count,
        "cases": len(scan.specs),
        "generated": len(done_records),
        "from_other_inputs": len(done_names - {spec.name for spec in scan.specs}),
        "split": _count_values(listed_records, "split", ("train", "test")),
        "route": _count_values(done_records, "route", ("pass", "retry")),
        "selection": _count_values(done_records, "selection", ("multi", "single", "fallback")),
        "statistics": _average_statistics(listed_records),
        "unusable": scan.unusable,
        "duplicates": scan.duplicates,
        "excluded": collect_errors("excluded"),
        "deferred": collect_errors("deferred"),
        "removed": [record["name"] for record in records if record.get("removed")],
        "rejected": sorted(done_names - {record["name"] for record in listed_records}),
        "spent_usd": round(spent_usd, 4),
    }


def _count_values(
    records: Sequence[CaseRecord], key: Literal["split", "route", "selection"], values: Sequence[str]
) -> dict[str, int]:
    counts = Counter(record.get(key) for record in records)
    return {value: counts[value] for value in values}


def _average_statistics(records: Sequence[CaseRecord]) -> dict[str, Averages]:
    columns: dict[str, list[float]] = {}
    for record in records:
        for name, value in record["statistics"].items():
            if value is not None:
                columns.setdefault(name, []).append(value)
    return {name: Averages(median=median(values), mean=fmean(values)) for name, values in columns.items()}


def format_summary(summary: Summary) -> list[str]:
    """Format a summary for the terminal and for `index.html`.

    Args:
        summary: The result of `build_summary`.

    Returns:
        Lines of plain text.
    """
    lines = [
        f"{summary['generated']} triplets from {summary['photos']} images; {len(summary['unusable'])} unusable, "
        f"{len(summary['duplicates'])} duplicates, {len(summary['excluded'])} excluded, "
        f"{len(summary['deferred'])} deferred; ${summary['spent_usd']:.2f} spent"
    ]
    if summary["from_other_inputs"]:
        lines.append(f"{summary['from_other_inputs']} of the triplets are from the inputs of earlier runs")
    if summary["removed"]:
        lines.append(
            f"Not in {PAIR_TABLE_FILENAME}: {len(summary['removed'])} cases whose images are no longer among the inputs"
        )
    if summary["rejected"]:
        lines.append(f"Not in {PAIR_TABLE_FILENAME}: {len(summary['rejected'])} triplets that the judge failed")
    if summary["split"]["train"] and not summary["split"]["test"]:
        lines.append("No scene is in the test split, so this dataset cannot be used for evaluation or validation")
    if summary["split"]["test"] and not summary["split"]["train"]:
        lines.append("No scene is in the training split; run again with a lower test share to train on this dataset")
    counts_by_title = {"Split": summary["split"], "Probe": summary["route"], "Selection": summary["selection"]}
    for title, counts in counts_by_title.items():
        if total := sum(counts.values()):
            cells = (f"{name} {count} ({count / total:.1%})" for name, count in counts.items())
            lines.append(f"{title}: {', '.join(cells)}")
    if averages := summary["statistics"]:
        medians = (f"{name} {averages[name]['median']:.3f}" for name in MEDIAN_STATISTICS)
        means = (f"{name} {averages[name]['mean']:.3f}" for name in MEAN_STATISTICS if name in averages)
        lines += [f"Median {', '.join(medians)}", f"Mean {', '.join(means)}"]
    return [*lines, "Targets and verdicts are model-labelled."]
