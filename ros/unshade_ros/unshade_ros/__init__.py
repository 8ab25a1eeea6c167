"""The `unshade_node` executable, which is `unshade ros` under a name that ROS 2 can find."""

import sys


def main() -> None:
    """Run the node with this process's arguments.

    Raises:
        SystemExit: With the node's exit status.
    """
    try:
        from unshade.cli.app import main as run_command
    except ModuleNotFoundError as error:
        sys.exit(
            f"error: {error.name} is not installed for {sys.executable}; activate Unshade's environment, "
            "delete this package's build and install directories, and run: python -m colcon build"
        )
    sys.argv.insert(1, "ros")
    run_command()
