"""The options that several commands share, and the helpers that interpret them."""

import signal
from collections.abc import Callable, Iterable
from dataclasses import replace
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from unshade.core.report_files import check_report as check_report
from unshade.core.report_files import write_report as write_report
from unshade.errors import ConfigError

if TYPE_CHECKING:
    from unshade.data.datasets import Pair


class Modes(str, Enum):
    """The values of --mode."""

    scaled = "scaled"
    tiled = "tiled"


class Precision(str, Enum):
    """The values of --precision."""

    fp32 = "fp32"
    fp16 = "fp16"


def _validate_strength(strength: float) -> float:
    from unshade.runtime.stream import check_strength

    return check_strength(strength)


ModelOption = Annotated[
    str, typer.Option(metavar="NAME|FILE.onnx", help="A bundled model, an exported model, or a training run.")
]
BackendOption = Annotated[
    str, typer.Option(metavar="NAME", help="auto, onnxruntime, onnxruntime-cuda, tensorrt, torch or torch-eager.")
]
ModeOption = Annotated[
    Modes, typer.Option(help="One pass at the model's input size, or tiles at the frame's resolution.")
]
MaskOption = Annotated[
    Path | None, typer.Option(metavar="PATH", help="For a model that takes a mask: an image, directory or video.")
]
StrengthOption = Annotated[float, typer.Option(help="0 changes nothing; up to 2.", callback=_validate_strength)]
TargetFpsOption = Annotated[float, typer.Option(min=0, help="The frame rate that the summary compares with.")]
ReportOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Write the metrics as JSON.")]
AdjustColoursOption = Annotated[
    bool, typer.Option("--adjust-colours", help="Fit each target's colours to its input, as ISTD+ does.")
]
StartOption = Annotated[str, typer.Option(metavar="TIME", help="Skip this much of a video: seconds or HH:MM:SS.mmm.")]
DurationOption = Annotated[str | None, typer.Option(metavar="TIME", help="Keep this much of a video.")]
RateOption = Annotated[
    str | None,
    typer.Option(metavar="FPS", help="Frame rate of an image sequence (24) or a bare stream, as in 24000/1001."),
]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace existing outputs.")]


def parse_size(size: str) -> tuple[int, int]:
    """Parse a value of --size.

    Args:
        size: Text such as "1920x1080".

    Returns:
        (width, height).

    Raises:
        ConfigError: If `size` is not two even numbers from 16 to 8192.
    """
    lengths = [int(length) for length in size.lower().split("x") if length.isdecimal()]
    if len(lengths) != 2 or any(length % 2 or not 16 <= length <= 8192 for length in lengths):
        raise ConfigError(f"--size {size}: expected an even width and height from 16 to 8192, as in 1920x1080")
    return lengths[0], lengths[1]


def read_datasets(
    directories: Iterable[Path], split: str, *, adjust_colours: bool, need_targets: bool = True
) -> "list[Pair]":
    """Return the pairs of several datasets, concatenated in order.

    Args:
        directories: The datasets.
        split: The split to read from each.
        adjust_colours: Whether each target's colours are fitted to its input when it is loaded.
        need_targets: Whether every input must have a target.

    Raises:
        DatasetError: If a dataset is missing, empty or malformed.
    """
    from unshade.data.datasets import find_pairs

    pairs = [pair for directory in directories for pair in find_pairs(directory, split, need_targets=need_targets)]
    return [replace(pair, adjust_colours=adjust_colours) for pair in pairs]


def handle_interrupts(stop: Callable[[], None]) -> None:
    """Make SIGINT and SIGTERM request a graceful shutdown. Repeating the signal terminates the process at once.

    Args:
        stop: Called from the signal handler.
    """

    def handle_signal(signal_number: int, frame: object) -> None:
        signal.signal(signal_number, signal.SIG_DFL)
        stop()

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, handle_signal)
