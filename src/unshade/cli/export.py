"""`unshade export`."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from unshade.cli.console import print_message
from unshade.cli.options import OverwriteOption, Precision
from unshade.core.atomic import check_output
from unshade.errors import ConfigError, require_extra


class Target(str, Enum):
    """The oldest TensorRT that must run the file."""

    current = "current"
    jetpack6 = "jetpack6"


def export(
    run: Annotated[str, typer.Argument(help="A training run, a checkpoint, or a bundled model's name.")],
    destination: Annotated[Path, typer.Argument(metavar="OUT.onnx", help="The model file to write.")],
    *,
    precision: Annotated[Precision, typer.Option(help="fp16 is for GPUs.")] = Precision.fp32,
    target: Annotated[Target, typer.Option(help="jetpack6 suits every TensorRT before 10.14.")] = Target.current,
    size: Annotated[int | None, typer.Option(min=64, max=2048, help="The size of the model's square input.")] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Export a checkpoint to ONNX, for --model."""
    from unshade.core.model_info import get_external_data_path
    from unshade.runtime.model_paths import resolve_model_path

    checkpoint = resolve_model_path(run, ".safetensors")
    if destination.suffix.lower() != ".onnx":
        raise ConfigError(f"{destination}: the output must end in .onnx")
    for path in (destination, get_external_data_path(destination)):
        check_output(path, overwrite=overwrite, protected=[checkpoint])
    with require_extra("train"):
        from unshade.export.onnx import export_onnx
        from unshade.models.checkpoint import load_checkpoint
        from unshade.models.registry import rebuild_with_input_size

        model = load_checkpoint(checkpoint)
    try:
        model = rebuild_with_input_size(model, size) if size else model
    except ValueError as error:
        raise ConfigError(f"--size: this model's {error}") from error
    parity = export_onnx(model, destination, precision.value, attention_op=target is Target.current)
    print_message(f"Wrote {destination}; it matches PyTorch at {parity:.0f} dB")
