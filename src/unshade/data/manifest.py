"""Read a manifest: a CSV table of pairs, shadow-free images, unlabelled images and cut-outs to train on."""

from dataclasses import dataclass
from pathlib import Path

from unshade.data.datasets import Pair
from unshade.data.pair_table import find_cell_file, read_records
from unshade.errors import DatasetError

FILE_COLUMNS_BY_KIND = {
    "pair": ("input", "target"),
    "clean": ("input", "objects", "road"),
    "unlabelled": ("input", "objects", "road"),
    "cutout": ("input",),
}
FILE_COLUMNS = ("input", "target", "objects", "road")
REQUIRED_COLUMNS = ("input", "target")
"""The columns that a row must fill, if its kind has them."""
LABELS = ("none", "maybe", "shadow")


@dataclass(frozen=True, kw_only=True)
class ManifestImage:
    """A manifest's row that has no target.

    Attributes:
        kind: "clean" for a shadow-free image, "unlabelled" for one that may have shadows, or "cutout" for an object
            with an alpha channel.
        input: The image.
        group: The name by which a recipe weights the row.
        label: "shadow" if an unlabelled image is known to have one.
        objects: A mask of objects that must stay unchanged.
        road: A mask of the road's surface.
    """

    kind: str
    input: Path
    group: str = ""
    label: str = ""
    objects: Path | None = None
    road: Path | None = None


def read_manifest(path: Path) -> tuple[list[Pair], list[ManifestImage]]:
    """Read a manifest, and check that all its files exist.

    Args:
        path: The UTF-8 CSV file. Its paths are relative to it.

    Returns:
        The pairs, and the other rows.

    Raises:
        DatasetError: If the table is empty or malformed, or a file is missing.
    """
    pairs = []
    images = []
    for line_number, cells in read_records(path, ("input", "kind"), (*FILE_COLUMNS, "group", "label")):
        location = f"{path}, line {line_number}"
        kind = cells["kind"].lower()
        group = cells.get("group", "").lower()
        label = cells.get("label", "").lower()
        if kind not in FILE_COLUMNS_BY_KIND:
            raise DatasetError(f"{location}: the kind must be one of {', '.join(FILE_COLUMNS_BY_KIND)}, got {kind!r}")
        if label and label not in LABELS:
            raise DatasetError(f"{location}: the label must be empty or one of {', '.join(LABELS)}, got {label!r}")
        if kind == "clean" and label == "shadow":
            raise DatasetError(f"{location}: a clean image cannot have the label shadow; use the kind unlabelled")
        paths = {}
        for column in FILE_COLUMNS:
            is_allowed = column in FILE_COLUMNS_BY_KIND[kind]
            if not cells.get(column):
                if is_allowed and column in REQUIRED_COLUMNS:
                    raise DatasetError(f"{location}: a row of kind {kind} needs a file in the column {column}")
            elif is_allowed:
                paths[column] = find_cell_file(path, line_number, column, cells[column])
            else:
                raise DatasetError(f"{location}: a row of kind {kind} must leave the column {column} empty")
        if kind == "pair":
            pairs.append(Pair(paths["input"], paths["target"], group=group))
        else:
            images.append(ManifestImage(kind=kind, group=group, label=label, **paths))
    if not (pairs or images):
        raise DatasetError(f"{path}: has no rows")
    return pairs, images
