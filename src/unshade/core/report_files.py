"""Check and write the JSON file of a report."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from unshade.core.atomic import check_output, write_text
from unshade.errors import OutputError


def check_report(path: Path | None, protected: Iterable[Path] = ()) -> None:
    """Check, before any work is done, that the report may be written.

    Args:
        path: The file, or None for no report.
        protected: Files that `path` must not refer to.

    Raises:
        OutputError: If `path` is protected, or exists and is neither a .json file nor an empty file.
    """
    if path is not None:
        check_output(path, overwrite=True, protected=protected)
        if path.exists() and path.stat().st_size and path.suffix.lower() != ".json":
            raise OutputError(f"{path}: already exists, and a report replaces only a .json file")


def write_report(path: Path | None, report: Mapping[str, object]) -> None:
    """Write a report as JSON, atomically.

    Args:
        path: The file, or None to write nothing.
        report: JSON-serialisable values.

    Raises:
        OutputError: If `path` cannot be written.
    """
    if path is not None:
        write_text(path, json.dumps(report, indent=2) + "\n")
