"""The options that limit where the correction applies."""

from typing import Annotated

import typer


def _validate_area(parameter: typer.CallbackParam, text: str | None) -> str | None:
    if text is not None:
        from unshade.runtime.regions import parse_area

        parse_area(text, str(parameter.name))
    return text


RegionOption = Annotated[
    str | None,
    typer.Option(
        metavar="X,Y,W,H|MASK",
        help="Correct only this rectangle, or the white of a mask image, video or directory.",
        callback=_validate_area,
    ),
]
ExcludeOption = Annotated[
    str | None,
    typer.Option(metavar="X,Y,W,H|MASK", help="Leave this area unchanged.", callback=_validate_area),
]
