"""Find a dataset's files on disk: the inputs, their shadow-free targets and their masks."""

from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import NamedTuple

from unshade.data.pair_table import Record, find_cell_file, read_records, resolve_cell
from unshade.errors import DatasetError
from unshade.media.file_types import IMAGE_SUFFIXES, list_files

PAIR_TABLE_FILENAME = "pairs.csv"
MANIFEST_FILENAME = "manifest.csv"
ROLE_DIRECTORIES = {
    "input": ("{split}_a", "input", "shadow"),
    "target": (
        "{split}_c_fixed_official",
        "{split}_c_fixed_ours",
        "{split}_c_fixed",
        "{split}_c",
        "target",
        "shadow_free",
    ),
    "mask": ("{split}_b", "mask", "masks", "shadow_mask"),
    "edges": ("edges",),
}
"""Each file role's directory names in ISTD+, ISTD, SRD and Unshade's layout. The first that exists is used."""
STEM_SUFFIXES = ("", "_no_shadow", "_free", "_mask")
"""What the stem of a target or mask may append to the stem of its input."""
SPLIT_CANDIDATES = {"train": ("train",), "test": ("test", "val"), "val": ("val", "test")}
"""The splits that may serve each purpose, in order of preference. Training and scoring never use the same split."""


@dataclass(frozen=True)
class Pair:
    """The paths of an image with a shadow, and of the same view without it.

    Attributes:
        input: The image with the shadow.
        target: The shadow-free image. It equals `input` if `has_target` is False.
        mask: The shadow mask, white in shadow.
        edges: An annotation for CDD: red just inside a shadow's edge, and green just outside.
        domain: The group in which the pair is scored.
        has_target: Whether the dataset provides a target.
        group: The pair's group, if a manifest lists it.
        adjust_colours: Whether to fit the target's colours to the input's lit pixels, as in ISTD+.
    """

    input: Path
    target: Path
    mask: Path | None = None
    edges: Path | None = None
    domain: str = ""
    _: KW_ONLY
    has_target: bool = True
    group: str = ""
    adjust_colours: bool = False


class _PairFiles(NamedTuple):
    """A pair's paths by role, and its domain if the dataset names it."""

    paths: dict[str, Path]
    domain: str = ""


def index_images_by_stem(directory: Path) -> dict[str, Path]:
    """Index images by stem, so that files can be paired regardless of their extensions.

    Args:
        directory: The directory to list. Subdirectories are skipped.

    Returns:
        The path of each stem.

    Raises:
        DatasetError: If `directory` does not exist, or two images have the same stem.
    """
    _check_directory(directory)
    paths_by_stem: dict[str, Path] = {}
    for path in list_files(directory, IMAGE_SUFFIXES, nested=False):
        if paths_by_stem.setdefault(path.stem, path) != path:
            raise DatasetError(f"{path}: has the same stem as {paths_by_stem[path.stem].name}, so it cannot be paired")
    return paths_by_stem


def find_pairs(directory: Path, split: str = "train", *, need_targets: bool = True) -> list[Pair]:
    """List a dataset's pairs, and check that all their files exist.

    Args:
        directory: The dataset's root directory.
        split: "train", "val" or "test". The first of `SPLIT_CANDIDATES[split]` that the dataset has is used. A dataset
            without splits returns every pair.
        need_targets: If False, a pair may have a mask or an edge annotation instead of a target.

    Returns:
        At least one pair.

    Raises:
        DatasetError: If the dataset is missing, empty or malformed, or lacks the split or a file.
    """
    _check_directory(directory)
    table_path = directory / PAIR_TABLE_FILENAME
    entries = _list_table_pairs(table_path, split) if table_path.is_file() else _list_directory_pairs(directory, split)
    if not entries:
        raise DatasetError(f"{directory}: contains no pairs")
    pairs = []
    for paths, domain in entries:
        if "target" not in paths and (need_targets or not paths.keys() & {"mask", "edges"}):
            raise DatasetError(f"{paths['input']}: has no shadow-free target")
        pairs.append(
            Pair(
                input=paths["input"],
                target=paths.get("target", paths["input"]),
                mask=paths.get("mask"),
                edges=paths.get("edges"),
                domain=domain or directory.resolve().name,
                has_target="target" in paths,
            )
        )
    return pairs


def _check_directory(directory: Path) -> None:
    if not directory.is_dir():
        raise DatasetError(f"{directory}: no such directory")


def _select_split(dataset_path: Path, split: str, available_splits: Collection[str]) -> str:
    for candidate in SPLIT_CANDIDATES[split]:
        if candidate in available_splits:
            return candidate
    purpose = "train on" if split == "train" else "score"
    raise DatasetError(
        f"{dataset_path}: has no {' or '.join(SPLIT_CANDIDATES[split])} pairs to {purpose}, "
        f"only {' and '.join(sorted(available_splits))} pairs; assign some to the {split} split, or use another dataset"
    )


def _detect_layout(directory: Path, split: str) -> dict[str, Path]:
    """Return each role's directory, descending a level if the splits are directories."""
    subdirectories = {path.name.lower(): path for path in directory.iterdir() if path.is_dir()}
    layout: dict[str, Path] = {}
    for role, templates in ROLE_DIRECTORIES.items():
        for template in templates:
            if subdirectory := subdirectories.get(template.format(split=split)):
                layout.setdefault(role, subdirectory)
    if "input" in layout:
        return layout
    return _detect_layout(subdirectories[split], split) if split in subdirectories else {}


def _list_directory_pairs(directory: Path, split: str) -> list[_PairFiles]:
    layouts = {name: layout for name in SPLIT_CANDIDATES if (layout := _detect_layout(directory, name))}
    layout = layouts[_select_split(directory, split, layouts)] if layouts else {}
    if len(layout) < 2:
        names = ", ".join(sorted(table_path.parent.name for table_path in directory.glob(f"*/{PAIR_TABLE_FILENAME}")))
        advice = (
            f"use one of the datasets in it: {names}"
            if names
            else f"it needs {PAIR_TABLE_FILENAME}, or input/ and target/"
        )
        if (directory / MANIFEST_FILENAME).is_file():
            advice = f"to train on its manifest, name the file {directory / MANIFEST_FILENAME}"
        raise DatasetError(f"{directory}: is not a dataset; {advice}")
    indexes = {role: index_images_by_stem(role_directory) for role, role_directory in layout.items()}
    entries = []
    for stem, input_path in indexes["input"].items():
        paths = {}
        for role, index in indexes.items():
            matching_path = next((index[stem + suffix] for suffix in STEM_SUFFIXES if stem + suffix in index), None)
            if matching_path is None:
                raise DatasetError(f"{input_path}: has no matching file in {layout[role]}")
            paths[role] = matching_path
        entries.append(_PairFiles(paths))
    return entries


def _list_table_pairs(table_path: Path, split: str) -> list[_PairFiles]:
    records = read_records(table_path, list(ROLE_DIRECTORIES), ("split", "domain"))
    if any(cells.get("split") for _, cells in records):
        records = _filter_split(table_path, records, split)
    entries = []
    for line_number, cells in records:
        roles = [
            role for role in ROLE_DIRECTORIES if cells.get(role) or (role in cells and role in ("input", "target"))
        ]
        paths = {role: find_cell_file(table_path, line_number, role, cells[role]) for role in roles}
        entries.append(_PairFiles(paths, cells.get("domain", "")))
    return entries


def _filter_split(table_path: Path, records: list[Record], split: str) -> list[Record]:
    records_by_split: dict[str, list[Record]] = {}
    for line_number, cells in records:
        if cells["split"].lower() not in SPLIT_CANDIDATES:
            raise DatasetError(
                f"{table_path}, line {line_number}: the split must be train, test or val, not {cells['split']!r}"
            )
        records_by_split.setdefault(cells["split"].lower(), []).append((line_number, cells))
    selected_records = records_by_split[_select_split(table_path, split, records_by_split)]
    if split != "train":
        training_lines = {
            resolve_cell(table_path, cells["input"]): line_number
            for line_number, cells in records_by_split.get("train", ())
        }
        for line_number, cells in selected_records:
            if training_line := training_lines.get(resolve_cell(table_path, cells["input"])):
                raise DatasetError(
                    f"{table_path}, line {line_number}: {cells['input']!r} is also a training input, "
                    f"on line {training_line}; keep it in one split"
                )
    return selected_records
