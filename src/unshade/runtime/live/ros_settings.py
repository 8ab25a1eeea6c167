"""The ROS 2 node's parameters, and their validation. It does not import ROS."""

import math
from dataclasses import dataclass, field, fields, replace
from typing import Any

from unshade.errors import ConfigError
from unshade.media.ros_compression import DEFAULT_JPEG_QUALITY
from unshade.runtime.constants import TARGET_FPS
from unshade.runtime.stream import MAX_STRENGTH, MODES

AREA_PARAMETERS = ("region", "exclude")


@dataclass(frozen=True)
class ParameterSpec:
    """The values that a parameter takes.

    Attributes:
        expected: Their description, for errors and for `ros2 param describe`.
        choices: The only values, if there are few.
        limits: The inclusive range of a number.
        is_mutable: Whether the value may change while the node runs.
    """

    expected: str
    choices: tuple[str, ...] = ()
    limits: tuple[float, float] = (0, math.inf)
    is_mutable: bool = False


def _define_parameter(default: Any, expected: str = "", **constraints: Any) -> Any:
    spec = ParameterSpec(expected or " or ".join(constraints["choices"]), **constraints)
    return field(default=default, metadata={"spec": spec})


@dataclass(frozen=True, kw_only=True)
class NodeSettings:
    """The value of each parameter. ROS has no null, so empty text or a zero `threads` selects the default."""

    model: str = _define_parameter("swift", "a bundled model's name, or a model file")
    backend: str = _define_parameter("auto", "a backend's name, or auto")
    mode: str = _define_parameter("scaled", choices=tuple(MODES))
    threads: int = _define_parameter(0, "an integer from 1 to 256, or 0 for the default", limits=(0, 256))
    mask: str = _define_parameter("", "the path of a mask image, directory or video")
    region: str = _define_parameter("", "X,Y,W,H or the path of a mask")
    exclude: str = _define_parameter("", "X,Y,W,H or the path of a mask")
    report: str = _define_parameter("", "the path of a JSON file")
    strength: float = _define_parameter(
        1.0, f"a number from 0 to {MAX_STRENGTH:g}", limits=(0, MAX_STRENGTH), is_mutable=True
    )
    target_fps: float = _define_parameter(float(TARGET_FPS), "a number of 0 or more", is_mutable=True)
    input_qos: str = _define_parameter("auto", choices=("auto", "reliable", "best_effort"), is_mutable=True)
    image_transport: str = _define_parameter("auto", choices=("auto", "raw", "compressed"), is_mutable=True)
    jpeg_quality: int = _define_parameter(
        DEFAULT_JPEG_QUALITY, "an integer from 1 to 100", limits=(1, 100), is_mutable=True
    )
    frame_timeout: float = _define_parameter(
        3.0, "a number of seconds, 0.1 or more", limits=(0.1, math.inf), is_mutable=True
    )


PARAMETER_SPECS: dict[str, ParameterSpec] = {entry.name: entry.metadata["spec"] for entry in fields(NodeSettings)}


def update_settings(settings: NodeSettings, values: dict[str, Any]) -> NodeSettings:
    """Apply the values of ROS parameters.

    Args:
        settings: The current settings.
        values: By parameter name. A name that is not in `PARAMETER_SPECS`, such as `use_sim_time`, is ignored.

    Returns:
        The new settings.

    Raises:
        ConfigError: If a value has the wrong type or is out of range.
    """
    return replace(settings, **{name: _parse_value(name, values[name]) for name in PARAMETER_SPECS if name in values})


def _parse_value(name: str, value: Any) -> Any:
    spec = PARAMETER_SPECS[name]
    expected_type = type(getattr(NodeSettings, name))
    if name in AREA_PARAMETERS and hasattr(value, "__len__") and not isinstance(value, str):
        value = ",".join(map(str, value))  # YAML's [X, Y, W, H].
    if expected_type is float and type(value) is int:
        value = float(value)
    if type(value) is not expected_type:
        is_valid = False
    elif isinstance(value, str):
        is_valid = not spec.choices or value in spec.choices
    else:
        is_valid = math.isfinite(value) and spec.limits[0] <= value <= spec.limits[1]
    if not is_valid:
        raise ConfigError(f"{name} is {spec.expected}")
    return value
