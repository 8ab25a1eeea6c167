"""The files of a constructed dataset."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

import numpy as np
from filelock import FileLock, Timeout
from PIL import Image

from unshade.construction.interfaces import Case
from unshade.construction.names import escape_name
from unshade.construction.records import CaseRecord
from unshade.construction.settings import Settings
from unshade.core.atomic import atomic_output, write_text
from unshade.core.types import UInt8Array
from unshade.errors import DatasetError, OutputError

FORMAT_VERSION = 1
MANIFEST_NAME = "construction.json"
RECORD_NAME = "decisions.json"
SOURCE_CACHE_NAME = ".sources"
"""The directory of extracted frames and generated masks. Its dot lets it exist before the dataset does."""
IMAGE_ROLES = ("input", "target", "mask")
"""The subdirectories that hold a triplet's images, which are also the first columns of `pairs.csv`."""


class OutputDirectory:
    """Stores each case's triplet, and below `cases_directory` its record and its paid replies.

    Args:
        path: The dataset's directory, which need not exist.
        settings: The current run's settings. Records that have other settings are ignored.
    """

    def __init__(self, path: Path, settings: Settings) -> None:
        self.path = path
        self.cases_directory = path / "cases"
        self._settings = asdict(settings)

    def check_compatibility(self, *, overwrite: bool) -> None:
        """Check that the run may write to the directory.

        Args:
            overwrite: Whether to accept targets that were constructed with other settings.

        Raises:
            OutputError: If the directory has other contents, or has targets with other settings.
            DatasetError: If the manifest is corrupt or has an unknown version.
        """
        manifest_path = self.path / MANIFEST_NAME
        if not manifest_path.exists():
            if self.path.is_file() or any(self.path.glob("[!.]*")):
                raise OutputError(
                    f"{self.path}: is in use, and is not a constructed dataset; choose an empty directory"
                )
            return
        manifest = _read_json_object(manifest_path)
        if manifest.get("format_version") != FORMAT_VERSION:
            raise DatasetError(f"{manifest_path}: is corrupt, or was written by a newer Unshade")
        differences = [
            f"{name}={value}" for name, value in manifest["settings"].items() if self._settings.get(name) != value
        ]
        if differences and not overwrite and any(self.path.glob("target/*.png")):
            raise OutputError(
                f"{self.path}: was constructed with {', '.join(differences)}; use the same settings, or pass "
                "`overwrite` to regenerate its targets, from the stored replies where they still apply"
            )

    @contextmanager
    def open_for_writing(self) -> Iterator[None]:
        """Lock the directory for the block, clean up after earlier runs, and write the manifest.

        Raises:
            OutputError: If another run holds the lock. Both would pay for the same cases.
        """
        try:
            with FileLock(self.path / ".lock", timeout=0):
                self._repair_cases()
                manifest = {"format_version": FORMAT_VERSION, "settings": self._settings}
                write_text(self.path / MANIFEST_NAME, json.dumps(manifest, indent=2))
                yield
        except Timeout:
            raise OutputError(f"{self.path}: is locked by another construction run") from None

    def _repair_cases(self) -> None:
        # A killed run leaves the space that it allocated for a reply.
        for partial_path in self.cases_directory.glob("*/.unshade-*"):
            partial_path.unlink()
        for case_directory in list(self.cases_directory.glob("*")):
            name = escape_name(case_directory.name)
            if name != case_directory.name and not (self.cases_directory / name).exists():
                self._rename_case(case_directory.name, name)

    def _rename_case(self, old_name: str, new_name: str) -> None:
        """Move a case that 0.6.0 stored under an unescaped name, with its paid replies."""
        for role in IMAGE_ROLES:
            with suppress(FileNotFoundError):
                self.get_image_path(role, old_name).rename(self.get_image_path(role, new_name))
        record_path = self.cases_directory / old_name / RECORD_NAME
        if record := _read_json_object(record_path):
            write_text(record_path, json.dumps(record | {"name": new_name}, indent=2))
        (self.cases_directory / old_name).rename(self.cases_directory / new_name)

    def get_image_path(self, role: str, name: str) -> Path:
        """Locate an image of a triplet.

        Args:
            role: An item of `IMAGE_ROLES`.
            name: The case's name.

        Returns:
            The path, which need not exist.
        """
        return self.path / role / f"{name}.png"

    def read_record(self, name: str, identity: str | None = None) -> CaseRecord | None:
        """Read a case's record.

        Args:
            name: The case's name.
            identity: The identity that the record must have, or None to accept any.

        Returns:
            The record; or None if it is missing, has other settings or another identity, or has lost an image.
        """
        record = cast(CaseRecord, _read_json_object(self.cases_directory / name / RECORD_NAME))
        if record.get("settings") != self._settings or identity not in (None, record["identity"]):
            return None
        if record.get("status") == "done" and not all(self.get_image_path(role, name).exists() for role in IMAGE_ROLES):
            return None
        return record

    def read_records(self) -> list[CaseRecord]:
        """Read every record that `read_record` accepts.

        Returns:
            The records, sorted by name.
        """
        records = (self.read_record(directory.name) for directory in sorted(self.cases_directory.glob("*")))
        return [record for record in records if record]

    def write_record(self, record: CaseRecord) -> None:
        """Store a case's record, with the current settings. A case counts as finished only after this.

        Args:
            record: The record.

        Raises:
            OutputError: If the file cannot be written.
        """
        content = json.dumps({**record, "settings": self._settings}, indent=2)
        write_text(self.cases_directory / record["name"] / RECORD_NAME, content)

    def write_triplet(self, case: Case, target: UInt8Array) -> None:
        """Store a case's three images.

        Args:
            case: The input image and its mask.
            target: The shadow-free image.

        Raises:
            OutputError: If a file cannot be written.
        """
        for role, pixels in zip(IMAGE_ROLES, (case.image, target, case.mask * np.uint8(255)), strict=True):
            write_png(self.get_image_path(role, case.name), pixels)


def write_png(path: Path, pixels: UInt8Array) -> None:
    """Write an image atomically, with fast compression.

    Args:
        path: The PNG file.
        pixels: (h, w) or (h, w, 3).

    Raises:
        OutputError: If `path` cannot be written.
    """
    with atomic_output(path) as partial_path:
        Image.fromarray(pixels).save(partial_path, compress_level=1)


def read_stored_settings(path: Path) -> dict[str, Any]:
    """Return the settings of the dataset in the directory `path`, or none if it has no readable ones."""
    settings = _read_json_object(path / MANIFEST_NAME).get("settings")
    return settings if isinstance(settings, dict) else {}


def _read_json_object(path: Path) -> dict[str, Any]:
    """Return the JSON object in `path`, or an empty one if the file is missing or corrupt."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, NotADirectoryError, TypeError, ValueError):
        return {}
