"""The files that a run is trained and validated on, and digests that identify them."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import chain
from pathlib import Path

import torch

from unshade.core.model_info import RUN_CHECKPOINT
from unshade.data.datasets import Pair
from unshade.data.manifest import ManifestImage
from unshade.training.sampling.image_store import ImageStore


def hash_contents(contents: Iterable[bytes]) -> str:
    """Return a hexadecimal SHA-256 that identifies the items of `contents` and their order."""
    return hashlib.sha256(b"".join(hashlib.sha256(content).digest() for content in contents)).hexdigest()


def _hash_files(paths: Iterable[Path]) -> str:
    return hash_contents(path.read_bytes() for path in paths)


def hash_checkpoint(path: Path | None) -> str:
    """Return the digest of the checkpoint or run at `path`, or of no files if it is None."""
    return _hash_files([path / RUN_CHECKPOINT if path.is_dir() else path] if path else [])


def _read_row_contents(row: ManifestImage) -> Iterator[bytes]:
    yield repr((row.kind, row.group, row.label)).encode()
    yield from (path.read_bytes() if path else b"" for path in (row.input, row.objects, row.road))


@dataclass(frozen=True)
class TrainingData:
    """A run's data.

    Attributes:
        pairs: The training pairs.
        unpaired_paths: Images without targets, for synthesis and for `labeller`.
        shadow_paths: Images of shadows, for `labeller`.
        manifest_images: The manifests' rows that have no target.
        validation_pairs: The pairs to score at each checkpoint.
        labeller: Adds pseudo-labels to the image store, using the device if it can.
        teacher_path: The checkpoint or run to distil, if any. It labels the unlabelled rows of `manifest_images`; if
            there are none, `labeller` must apply it.
    """

    pairs: Sequence[Pair]
    _: KW_ONLY
    unpaired_paths: Sequence[Path] = ()
    shadow_paths: Sequence[Path] = ()
    manifest_images: Sequence[ManifestImage] = ()
    validation_pairs: Sequence[Pair] = ()
    labeller: Callable[[ImageStore, torch.device], ImageStore] | None = None
    teacher_path: Path | None = None

    def compute_digests(self) -> dict[str, str]:
        """Identify the training data by its content, so that moving a dataset changes nothing.

        Returns:
            A digest for each option that selects data. The keys are stored in `state.ckpt`.
        """
        pair_paths = (path for pair in self.pairs for path in (pair.input, pair.target, pair.mask) if path)
        contents = chain(
            (path.read_bytes() for path in pair_paths),
            (pair.group.encode() for pair in self.pairs if pair.group),
            *map(_read_row_contents, self.manifest_images),
        )
        return {
            "data": hash_contents(contents),
            "adjust_colours": str(any(pair.adjust_colours for pair in self.pairs)),
            "photos": _hash_files(self.unpaired_paths),
            "shadow_photos": _hash_files(self.shadow_paths),
            "teacher": hash_checkpoint(self.teacher_path),
            "label_photos": str(bool(self.labeller and not self.teacher_path)),
        }
