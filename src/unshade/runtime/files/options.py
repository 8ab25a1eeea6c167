"""The settings of a conversion, as callers pass them and as they are used."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from unshade.errors import ConfigError
from unshade.media.file_types import FORMAT_SUFFIXES
from unshade.media.views import View
from unshade.runtime.regions import Rectangle, parse_area
from unshade.runtime.stream import check_strength

CLOCK_TIME = re.compile(r"(?:(\d{1,6}):(?=[0-5]?\d:))?(\d{1,6}):([0-5]?\d(?:\.\d+)?)")
"""[HH:]MM:SS[.mmm]"""


class FileOptions(TypedDict, total=False):
    """The keyword arguments of `remove_file`. Each is the option of `unshade remove` that has the same name."""

    strength: float
    compare: bool
    matte: bool
    start: float | str
    duration: float | str | None
    rate: float | str | None
    format: str | None
    codec: str | None
    crf: float | None
    preset: str | None
    encoder_options: Mapping[str, str | float] | None
    mask: str | Path | None
    region: str | Path | Sequence[int] | None
    exclude: str | Path | Sequence[int] | None
    matte_output: str | Path | None
    gain_output: str | Path | None
    topics: str | Sequence[str] | None
    cluster: str | None
    overwrite: bool
    report: str | Path | None


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """The arguments that load a `Remover`."""

    model: str = "swift"
    backend: str = "auto"
    mode: str = "scaled"


@dataclass(frozen=True, kw_only=True)
class ConversionOptions:
    """The settings of a run. `OutputHistory` hashes the field names, so renaming one makes outputs stale.

    Attributes:
        strength: the fraction of the correction to apply.
        view: the corrected image, the input and the result side by side, or the matte.
        start: the seconds of video to skip.
        duration: the seconds of video to keep; all by default.
        codec: a codec or encoder name; by default the usual one for the output's container.
        crf: the encoder's constant rate factor.
        preset: the encoder's speed preset, or the profile of ProRes or DNxHR.
        encoder_options: FFmpeg's options for the video encoder, as sorted (key, value) pairs.
        suffix: the extension that `format` selects, for outputs that the caller does not name.
        overwrite: whether to replace existing outputs.
        mask: an image, a video or a directory, for a model that needs masks.
        rate: the frames per second of an image sequence or a bare stream.
        region: the only area to correct, as a rectangle or as masks.
        exclude: an area to leave unchanged.
        matte_output: where to write the matte too.
        gain_output: where to write the gain too.
        topics: the topics to correct in a ROS bag; by default, those of cameras.
        cluster: the address of the Ray cluster that runs the jobs.
        report: the JSON file to write the report to.

    Raises:
        ConfigError: `start` is negative, `duration` is not positive, or either is not finite.
    """

    strength: float = 1.0
    view: View = "result"
    start: float = 0.0
    duration: float | None = None
    codec: str | None = None
    crf: float | None = None
    preset: str | None = None
    encoder_options: tuple[tuple[str, str], ...] = ()
    suffix: str | None = None
    overwrite: bool = False
    mask: Path | None = None
    rate: str | None = None
    region: Rectangle | Path | None = None
    exclude: Rectangle | Path | None = None
    matte_output: Path | None = None
    gain_output: Path | None = None
    topics: tuple[str, ...] = ()
    cluster: str | None = None
    report: Path | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.start < math.inf:
            raise ConfigError(f"`start` must be 0 seconds or more, got {self.start:g}")
        if self.duration is not None and not 0 < self.duration < math.inf:
            raise ConfigError(f"`duration` must be more than 0 seconds, got {self.duration:g}")


def parse_options(options: FileOptions) -> ConversionOptions:
    """Validate the keyword arguments of `remove_file`.

    Args:
        options: the arguments. None selects an option's default.

    Returns:
        The settings.

    Raises:
        TypeError: a key is not in `FileOptions`.
        ConfigError: a value is invalid.
    """
    if unknown_keys := sorted(options.keys() - FileOptions.__optional_keys__):
        raise TypeError(f"remove_file() got an unexpected keyword argument {unknown_keys[0]!r}")
    values: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    views = [view for view in ("compare", "matte") if values.pop(view, False)]
    if len(views) > 1:
        raise ConfigError("`compare` and `matte` are mutually exclusive; choose one")
    if views == ["matte"] and values.keys() & {"matte_output", "gain_output"}:
        raise ConfigError("`matte` replaces the result; omit it to use `matte_output` or `gain_output`")
    if "format" in values:
        values["suffix"] = _parse_format(values.pop("format"))
    for key, value in values.items():
        if key in ("start", "duration"):
            values[key] = parse_time(value, key)
        elif key in ("mask", "matte_output", "gain_output", "report"):
            values[key] = Path(value)
        elif key in ("region", "exclude"):
            values[key] = parse_area(value, key)
            if not isinstance(values[key], Rectangle | Path | None):
                raise ConfigError(f"for files, `{key}` must be (x, y, width, height) or the path of a mask")
        elif key == "strength":
            values[key] = check_strength(value)
        elif key == "crf":
            values[key] = float(value)
        elif key in ("rate", "preset"):
            values[key] = str(value)
        elif key == "topics":
            values[key] = (value,) if isinstance(value, str) else tuple(value)
        elif key == "encoder_options":
            values[key] = tuple(sorted((name, str(setting)) for name, setting in value.items()))
    if views:
        values["view"] = views[0]
    return ConversionOptions(**values)


def parse_time(time: float | str, option_name: str) -> float:
    """Convert a time to seconds.

    Args:
        time: a number of seconds, or text of the form SS, MM:SS or HH:MM:SS, each with an optional fraction.
        option_name: the option that holds it, for the error message.

    Returns:
        The seconds.

    Raises:
        ConfigError: `time` has another form.
    """
    if match := CLOCK_TIME.fullmatch(str(time).strip()):
        return 3600 * int(match[1] or 0) + 60 * int(match[2]) + float(match[3])
    try:
        return float(time)
    except ValueError:
        raise ConfigError(f"`{option_name}` must be seconds or HH:MM:SS.mmm, got {time!r}") from None


def _parse_format(name: str) -> str:
    if (suffix := FORMAT_SUFFIXES.get(name.lower().removeprefix("."))) is None:
        raise ConfigError(f"`format={name}`: choose from {', '.join(FORMAT_SUFFIXES)}")
    return suffix
