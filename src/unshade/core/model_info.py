"""A model's metadata, its input size, and the names of its files."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from unshade.core.types import Size
from unshade.errors import ModelError

FORMAT_VERSION = 3
METADATA_KEY = "unshade"
RUN_CHECKPOINT = "model.safetensors"
"""The checkpoint's file name in a training run's directory."""
OFFICIAL_SUFFIXES = (".pth", ".pt")
"""The extensions of HomoFormer's official checkpoints."""


@dataclass(frozen=True)
class ModelInfo:
    """The runtime's description of a model. The field names are stored in ONNX files.

    Attributes:
        architecture: The network's name.
        working_pixels: The area of the input image, in pixels.
        side_multiple: The input's width and height must be multiples of this.
        output: The output type; "field" is a log gain and a matte.
        needs_mask: Whether a shadow mask is required.
        format_version: The version of this metadata.
        side: The size of a fixed square input, or None for any shape of about `working_pixels`.
        tile_overlap: The minimum overlap of tiles, in pixels.
        batches: Whether the batch size may exceed 1.
        precision: "fp32" or "fp16", inside the graph. Inputs and outputs are always float32.
        takes_hint: Whether a mask is an optional hint. Without one, the graph's `mask` input is zero.
    """

    architecture: str
    working_pixels: int
    side_multiple: int
    output: str = "field"
    needs_mask: bool = False
    format_version: int = FORMAT_VERSION
    side: int | None = None
    tile_overlap: int = 32
    batches: bool = False
    precision: str = "fp32"
    takes_hint: bool = False

    @property
    def takes_mask(self) -> bool:
        """Whether the graph has a `mask` input."""
        return self.needs_mask or self.takes_hint

    @property
    def tile_size(self) -> int:
        """The width and height of a tile, in pixels."""
        return self.side or self.side_multiple * max(2, round(self.working_pixels**0.5 / self.side_multiple))

    def get_input_size(self, width: int, height: int) -> Size:
        """Return the (width, height) of the network's input for a frame.

        Args:
            width: The frame's width in pixels.
            height: The frame's height in pixels.
        """
        if self.side:
            return self.side, self.side
        return compute_working_size(width, height, self.working_pixels, self.side_multiple)

    def to_metadata(self) -> dict[str, str]:
        """Return the metadata entries to store in an ONNX file."""
        return {METADATA_KEY: json.dumps(asdict(self))}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], path: Path) -> "ModelInfo":
        """Parse an ONNX file's metadata.

        Args:
            metadata: The file's metadata entries.
            path: The file, for error messages.

        Returns:
            The model's description.

        Raises:
            ModelError: If the entry is missing or malformed, or has a newer format.
        """
        try:
            fields = json.loads(metadata[METADATA_KEY])
            if fields["format_version"] > FORMAT_VERSION or fields["output"] != "field":
                raise ModelError(f"{path}: was written by a newer Unshade; upgrade to run it")
            return cls(**fields)
        except (KeyError, TypeError, ValueError) as error:
            raise ModelError(f"{path}: is not an Unshade model; create one with 'unshade export'") from error


def is_checkpoint(path: Path) -> bool:
    """Return True for a training run or a checkpoint, and False for an exported model.

    Args:
        path: The model's path. A file is classified by its extension.
    """
    return path.is_dir() or path.suffix.lower() in (".safetensors", *OFFICIAL_SUFFIXES)


def get_external_data_path(model_path: Path) -> Path:
    """Return the file that holds an exported model's weights if they are too large for the ONNX file.

    Args:
        model_path: The ONNX file.
    """
    return model_path.with_name(f"{model_path.name}.data")


def compute_working_size(width: int, height: int, max_pixels: int, multiple: int) -> Size:
    """Compute the input size that best matches a frame's aspect ratio.

    Args:
        width: The frame's width in pixels.
        height: The frame's height in pixels.
        max_pixels: The result's approximate and maximum area.
        multiple: Each dimension is a multiple of this, and at least twice it.

    Returns:
        (width, height).
    """
    cell_count = max_pixels // multiple**2
    short_cells = max(2, round(math.sqrt(cell_count * min(width, height) / max(width, height))))
    long_cells = max(2, cell_count // short_cells)
    short_cells = min(short_cells, long_cells)
    landscape_size = (long_cells * multiple, short_cells * multiple)
    return landscape_size if width >= height else landscape_size[::-1]
