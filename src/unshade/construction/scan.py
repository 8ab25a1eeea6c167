"""Compare a run's inputs with each other, and with the cases that earlier runs stored."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from unshade.construction.deduplication import assign_split, group_duplicates
from unshade.construction.interfaces import ExcludedError
from unshade.construction.names import escape_name
from unshade.construction.output_directory import OutputDirectory
from unshade.construction.records import CaseRecord
from unshade.construction.remote.replies import has_incomplete_reply
from unshade.construction.settings import Settings
from unshade.construction.sources import CaseSpec, Source, plan_cases
from unshade.core.parallel import count_available_cpus


@dataclass
class SourceScan:
    """The contents of an input directory.

    Attributes:
        image_count: The number of images, including the unusable ones.
        specs: The cases to construct.
        unusable: The reason why an image is skipped, by its relative path.
        duplicates: The name of each duplicate case's original, by the duplicate's name.
    """

    image_count: int
    specs: list[CaseSpec] = field(default_factory=list)
    unusable: dict[str, str] = field(default_factory=dict)
    duplicates: dict[str, str] = field(default_factory=dict)


def scan_sources(sources: Sequence[Source], settings: Settings) -> SourceScan:
    """Read every source, drop the unusable and duplicate cases, and group the others into scenes.

    Args:
        sources: The images and their masks.
        settings: The run's settings.

    Returns:
        The scan.
    """
    scan = SourceScan(len(sources))

    def plan_usable_cases(source: Source) -> list[CaseSpec]:
        try:
            return plan_cases(source, settings)
        except ExcludedError as error:
            scan.unusable[source.relative_path.as_posix()] = str(error)
            return []

    with ThreadPoolExecutor(count_available_cpus()) as pool:
        specs = [spec for source_specs in pool.map(plan_usable_cases, sources) for spec in source_specs]
    if specs:
        paths = [spec.source.video_path or spec.source.relative_path for spec in specs]
        group_keys = [path.parent if settings.scene_folders else path for path in paths]
        duplicates, scene_indices = group_duplicates([spec.descriptor for spec in specs], group_keys)
        scan.duplicates = {specs[duplicate].name: specs[original].name for duplicate, original in duplicates.items()}
        scan.specs = [
            replace(spec, scene=f"scene-{specs[scene_indices[index]].name}")
            for index, spec in enumerate(specs)
            if index not in duplicates
        ]
    return scan


def find_pending_cases(specs: Sequence[CaseSpec], output_directory: OutputDirectory) -> list[CaseSpec]:
    """Find the cases that still need work.

    Args:
        specs: The cases to check.
        output_directory: The dataset.

    Returns:
        The cases that are neither done nor excluded, and those that were excluded for an incomplete reply.
    """

    def is_pending(spec: CaseSpec) -> bool:
        record = output_directory.read_record(spec.name, spec.identity)
        status = record.get("status") if record else None
        if status == "excluded":
            return has_incomplete_reply(output_directory.cases_directory / spec.name)
        return status != "done"

    return [spec for spec in specs if is_pending(spec)]


def mark_removed_cases(output_directory: OutputDirectory, scan: SourceScan, image_directory: Path) -> None:
    """Flag the stored cases that `image_directory` no longer provides, and unflag those that it provides again.

    Their files stay, and cases from other input directories are not affected.

    Args:
        output_directory: The dataset.
        scan: The current inputs.
        image_directory: Their directory. A record stores only a hash of its path, since a dataset may be published.

    Raises:
        OutputError: If a record cannot be written.
    """
    directory_hash = hashlib.sha256(os.fsencode(image_directory.resolve())).hexdigest()[:16]
    current_names = {spec.name for spec in scan.specs}
    for record in output_directory.read_records():
        updated_record = record.copy()
        if record["name"] in current_names:
            updated_record.pop("removed", None)
            updated_record["source_directory"] = directory_hash
        elif record.get("source_directory") == directory_hash:
            updated_record["removed"] = True
        if updated_record != record:
            output_directory.write_record(updated_record)


def assign_splits(records: Sequence[CaseRecord], scan: SourceScan, test_fraction: float) -> list[CaseRecord]:
    """Set each case's `scene` and `split`.

    Args:
        records: The stored cases.
        scan: The current inputs. A case that is not among them keeps its stored scene.
        test_fraction: The fraction of scenes in the test split.

    Returns:
        Copies of the records, without those that `scan` found to be duplicates.
    """
    scenes = {spec.name: spec.scene for spec in scan.specs}
    updated_records: list[CaseRecord] = []
    for record in records:
        if record["name"] not in scan.duplicates:
            scene = escape_name(scenes.get(record["name"]) or record["scene"])
            updated_records.append(record | {"scene": scene, "split": assign_split(scene, test_fraction)})
    return updated_records
