"""Parse `pairs.csv` or a manifest, as programs write them and as spreadsheets save them."""

import csv
import io
import os
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path

from unshade.errors import DatasetError

DELIMITERS = ",;\t|"
Record = tuple[int, dict[str, str]]
"""A row's line number, and its cells by lower-case column name."""


def read_records(table_path: Path, key_columns: Sequence[str], other_columns: Collection[str]) -> list[Record]:
    """Read the rows below the header. Titles above it, empty rows and repeated headers are skipped.

    Args:
        table_path: The UTF-8 file.
        key_columns: `input`, and the columns of which the header must have at least one, the most usual first.
        other_columns: The other columns that the caller reads. These and `key_columns` must be unique.

    Returns:
        The records. Each has a cell for every column.

    Raises:
        DatasetError: If the file is not UTF-8 CSV, has no header, or has ambiguous columns.
    """
    try:
        text = table_path.read_text(encoding="utf-8-sig")
        candidates = [_parse_rows(text, delimiter, key_columns) for delimiter in DELIMITERS]
    except (UnicodeDecodeError, csv.Error) as error:
        raise DatasetError(f"{table_path}: is not UTF-8 CSV; save it as CSV in UTF-8") from error
    rows = next(filter(None, candidates), None)
    if rows is None:
        raise DatasetError(f"{table_path}: needs a header row that names the columns {' and '.join(key_columns[:2])}")
    header_line_number, header_cells = rows[0]
    header = [name.lower() for name in header_cells]
    for name in (*key_columns, *other_columns):
        if header.count(name) > 1:
            raise DatasetError(
                f"{table_path}, line {header_line_number}: has {header.count(name)} columns named {name}; keep one"
            )
    return [
        (line_number, dict(zip(header, cells + [""] * len(header), strict=False)))
        for line_number, cells in rows
        if [cell.lower() for cell in cells] != header
    ]


def _parse_rows(text: str, delimiter: str, key_columns: Collection[str]) -> list[tuple[int, list[str]]]:
    """Return the non-empty rows from the header on, or none if `delimiter` yields no header."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows: list[tuple[int, list[str]]] = []
    for row in reader:
        cells = [cell.strip() for cell in row]
        names = {cell.lower() for cell in cells}
        if any(cells) and (rows or ("input" in names and len(names.intersection(key_columns)) > 1)):
            rows.append((reader.line_num, cells))
    return rows


def resolve_cell(table_path: Path, cell: str) -> Path:
    """Find a cell's file. A table from another system may use backslashes, or another Unicode normal form.

    Args:
        table_path: The table.
        cell: A path, relative to the table's directory.

    Returns:
        The path, which need not exist.
    """
    posix_cell = cell.replace("\\", "/")
    spellings = (cell, posix_cell, unicodedata.normalize("NFC", posix_cell), unicodedata.normalize("NFD", posix_cell))
    return next(filter(os.path.lexists, map(table_path.parent.joinpath, spellings)), table_path.parent / cell)


def find_cell_file(table_path: Path, line_number: int, column: str, cell: str) -> Path:
    """Resolve a cell as `resolve_cell` does, and check that its file exists.

    Args:
        table_path: The table.
        line_number: The cell's line, for the error message.
        column: The cell's column, for the error message.
        cell: A path, relative to the table's directory.

    Returns:
        The file's path.

    Raises:
        DatasetError: If it is not a file.
    """
    path = resolve_cell(table_path, cell)
    if not os.path.isfile(path):  # noqa: PTH113 - `Path.is_file` raises for an overlong name before Python 3.14.
        raise DatasetError(f"{table_path}, line {line_number}: the {column} {cell!r} does not exist")
    return path
