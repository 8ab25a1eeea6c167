"""Start the Unshade node. Each of its parameters is also a launch argument, which overrides `params_file`."""

import atexit
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml
from ament_index_python.packages import get_package_share_directory
from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

DEFAULT_PARAMETER_FILE = Path(get_package_share_directory("unshade_ros")) / "config" / "unshade.yaml"
PARAMETER_NAMES = list(yaml.safe_load(DEFAULT_PARAMETER_FILE.read_text())["/**"]["ros__parameters"])
ARGUMENTS = {
    "image": ("image_raw", "The camera's image topic"),
    "camera_info": ("", "The camera's CameraInfo topic; by default, camera_info beside the image topic"),
    "namespace": ("", "The namespace of the node and of its outputs"),
    "params_file": (str(DEFAULT_PARAMETER_FILE), "A parameter file"),
    "use_sim_time": ("", "Whether to stamp the diagnostics from /clock"),
    **dict.fromkeys(PARAMETER_NAMES, ("", "Overrides the parameter of this name")),
}
"""The default and the description of each launch argument."""


def remove_parameters(tree: Any, names: Collection[str]) -> Any:
    """Copy the content of a parameter file without some parameters, or any mapping that they leave empty.

    rcl keeps a file's `strength: 1` in spite of a later `strength: 0.5`, since their types differ.

    Args:
        tree: The parsed YAML.
        names: The parameters to leave out.

    Returns:
        The copy.
    """
    if not isinstance(tree, dict):
        return tree
    branches = {key: remove_parameters(value, names) for key, value in tree.items()}
    return {key: value for key, value in branches.items() if (value if isinstance(value, dict) else key not in names)}


def create_node(context: LaunchContext) -> list[Node]:
    """Create the node's action.

    Args:
        context: Holds the values of `ARGUMENTS`.

    Returns:
        The action, in a list.

    Raises:
        FileNotFoundError: If `params_file` does not exist. launch_ros would only warn, and use the defaults.
    """
    values = {name: LaunchConfiguration(name).perform(context) for name in ARGUMENTS}
    parameters: list[Any] = [Path(values["params_file"]).expanduser().resolve(strict=True)]
    overrides = {name: LaunchConfiguration(name) for name in (*PARAMETER_NAMES, "use_sim_time") if values[name]}
    if overrides:
        tree = remove_parameters(yaml.safe_load(parameters[0].read_bytes()), overrides)
        with tempfile.NamedTemporaryFile("w", suffix=".yaml", delete=False) as file:
            yaml.safe_dump(tree, file, sort_keys=False)
        atexit.register(Path(file.name).unlink)
        parameters = [Path(file.name), overrides] if tree else [overrides]
    camera_prefix, separator, _ = values["image"].removesuffix("/compressed").rpartition("/")
    info_topic = values["camera_info"] or f"{camera_prefix}{separator}camera_info"
    node = Node(
        package="unshade_ros",
        executable="unshade_node",
        name="unshade",
        namespace=values["namespace"] or None,
        parameters=parameters,
        remappings=[("image_raw", values["image"]), ("camera_info", info_topic)],
        output="screen",
    )
    return [node]


def generate_launch_description() -> LaunchDescription:
    """Describe the launch, for `ros2 launch`.

    Returns:
        The arguments and the node.
    """
    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in ARGUMENTS.items()
    ]
    return LaunchDescription([*declarations, OpaqueFunction(function=create_node)])
