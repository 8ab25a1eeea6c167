"""Write the files that describe a whole dataset: `pairs.csv`, `summary.json`, `location.png` and `index.html`."""

import csv
import io
import json
from collections.abc import Sequence
from html import escape
from pathlib import Path
from string import Template
from urllib.parse import quote

import cv2
import numpy as np
from PIL import Image

from unshade.construction.output_directory import IMAGE_ROLES, RECORD_NAME, OutputDirectory
from unshade.construction.records import CaseRecord
from unshade.construction.scan import SourceScan
from unshade.construction.summary import Summary, build_summary, format_summary
from unshade.core.atomic import atomic_output, write_text
from unshade.data.datasets import PAIR_TABLE_FILENAME
from unshade.media.mask_io import read_mask

PAGE_TEMPLATE_PATH = Path(__file__).with_name("page.html")
MEAN_MASK_SIZE = (128, 128)


def write_index(
    output_directory: OutputDirectory,
    records: Sequence[CaseRecord],
    scan: SourceScan,
    spent_usd: float,
    *,
    keep_failed: bool,
) -> Summary:
    """Write the table, the summary, the mean mask and the HTML page.

    Args:
        output_directory: The dataset.
        records: Every stored case, with its split.
        scan: The current inputs.
        spent_usd: The cost of all runs.
        keep_failed: Whether the table lists cases in which the judge failed every candidate.

    Returns:
        The summary.

    Raises:
        OutputError: If a file cannot be written.
    """
    current_records = [record for record in records if not record.get("removed")]
    done_records = [record for record in current_records if record["status"] == "done"]
    listed_records = [record for record in done_records if keep_failed or record.get("selection") != "fallback"]
    _write_table(output_directory.path / PAIR_TABLE_FILENAME, listed_records)
    summary = build_summary(records, listed_records, scan, spent_usd)
    write_text(output_directory.path / "summary.json", json.dumps(summary, indent=2))
    mask_paths = [output_directory.get_image_path("mask", record["name"]) for record in done_records]
    _write_mean_mask(output_directory.path / "location.png", mask_paths)
    page = Template(PAGE_TEMPLATE_PATH.read_text(encoding="utf-8")).substitute(
        summary=escape("\n".join(format_summary(summary))), cases="\n".join(map(_render_case, current_records))
    )
    write_text(output_directory.path / "index.html", page)
    return summary


def _write_table(path: Path, records: Sequence[CaseRecord]) -> None:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow([*IMAGE_ROLES, "scene", "split", "selection"])
    for record in records:
        image_paths = (f"{role}/{record['name']}.png" for role in IMAGE_ROLES)
        writer.writerow([*image_paths, record["scene"], record["split"], record.get("selection", "")])
    write_text(path, buffer.getvalue())


def _write_mean_mask(path: Path, mask_paths: Sequence[Path]) -> None:
    total = np.zeros(MEAN_MASK_SIZE)
    for mask_path in mask_paths:
        total += cv2.resize(read_mask(mask_path) * np.uint8(255), MEAN_MASK_SIZE, interpolation=cv2.INTER_AREA)
    with atomic_output(path) as partial_path:
        Image.fromarray((total / max(1, len(mask_paths))).round().astype(np.uint8)).save(partial_path)


def _render_case(record: CaseRecord) -> str:
    quoted_name = quote(record["name"])
    roles = ("input", "mask", "target") if record["status"] == "done" else ()
    images = "".join(
        f'<a href="{role}/{quoted_name}.png"><img loading="lazy" alt="{role}" src="{role}/{quoted_name}.png"></a>'
        for role in roles
    )
    tags = " ".join(filter(None, (record["status"], record["split"], record.get("route"), record.get("selection"))))
    caption = record.get("fault") or f"Selected {record['selected']}"
    if reason := record.get("reason"):
        caption += f" ({reason})"
    return (
        f'<section class="{tags}"><h2>{escape(record["name"])} <small>{tags}</small></h2><div>{images}</div>'
        f'<p>{escape(caption)} <a href="cases/{quoted_name}/{RECORD_NAME}">decisions</a></p></section>'
    )
