"""`unshade preview`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from unshade.cli.console import print_message
from unshade.cli.options import (
    BackendOption,
    DurationOption,
    MaskOption,
    ModelOption,
    ModeOption,
    Modes,
    OverwriteOption,
    RateOption,
    StartOption,
    StrengthOption,
)
from unshade.cli.regions import ExcludeOption, RegionOption


def preview(
    source: Annotated[
        Path, typer.Argument(metavar="IN", help="A video, an image, or frames as NAME%04d.png.", readable=False)
    ],
    destination: Annotated[Path, typer.Argument(metavar="SHEET.jpg", help="The image to write.")],
    *,
    frames: Annotated[int, typer.Option(metavar="N", help="The number of frames to draw.")] = 6,
    strength: StrengthOption = 1.0,
    region: RegionOption = None,
    exclude: ExcludeOption = None,
    start: StartOption = "0",
    duration: DurationOption = None,
    rate: RateOption = None,
    model: ModelOption = "swift",
    backend: BackendOption = "auto",
    mode: ModeOption = Modes.scaled,
    mask: MaskOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Draw before and after for frames spread over a clip."""
    from unshade.runtime.files.options import parse_options
    from unshade.runtime.files.preview import write_preview
    from unshade.runtime.remover import Remover

    options = parse_options(
        {
            "strength": strength,
            "region": region,
            "exclude": exclude,
            "start": start,
            "duration": duration,
            "rate": rate,
            "mask": mask,
            "overwrite": overwrite,
        }
    )
    drawn_count = write_preview(source, destination, options, frames, partial(Remover, model, backend, mode=mode.value))
    print_message(f"Wrote {destination}: {drawn_count} {'frame' if drawn_count == 1 else 'frames'}")
