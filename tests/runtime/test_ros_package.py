"""The `unshade_ros` package, built with colcon and run against a node in another process."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

import unshade
from unshade.runtime.live.ros_settings import NodeSettings

from support.processes import LOOPBACK_ONLY

TESTS_DIRECTORY = Path(__file__).parents[1]
PACKAGE_DIRECTORY = TESTS_DIRECTORY.parent / "ros" / "unshade_ros"
PARAMETERS = "{strength: 2, region: [0, 0, 320, 480], threads: 1, target_fps: 2, report: %s}"
RUN_ROS2 = [sys.executable, "-c", "import sys, ros2cli.cli; sys.exit(ros2cli.cli.main())"]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    directory = tmp_path_factory.mktemp("workspace")
    shutil.copytree(PACKAGE_DIRECTORY, directory / "src" / "unshade_ros")
    command = [sys.executable, "-m", "colcon", "build", "--paths", "src/unshade_ros"]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return directory


@pytest.fixture
def parameter_file(tmp_path):
    path = tmp_path / "front.yaml"
    path.write_text(f"/front/unshade:\n  ros__parameters: {PARAMETERS % (tmp_path / 'report.json')}\n")
    return path


def check_node(workspace, tmp_path, *command):
    """Run `command` in the sourced workspace, and check that its parameters and remappings applied."""
    source_workspace = ["sh", "-c", '. "$0" && exec "$@"', workspace / "install" / "local_setup.sh"]
    result = subprocess.run(
        [*LOOPBACK_ONLY, *source_workspace, sys.executable, "-m", "support.ros_package_user", *command],
        cwd=TESTS_DIRECTORY,
        env=os.environ | {"ROS_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == {
        "mismatched_fields": [],
        "camera_info": {"width": 640, "distortion_model": "plumb_bob"},
        "parameters": {"threads": 1, "model": "swift", "strength": 0.5, "exclude": "100,100,50,50"},
        "exit_code": 0,
    }
    assert json.loads((tmp_path / "report.json").read_text())["target_fps"] == 2


def test_installed_executable_takes_parameter_files(workspace, parameter_file, tmp_path):
    prefix = workspace / "install" / "unshade_ros"
    assert (prefix / "share/ament_index/resource_index/packages/unshade_ros").exists()
    assert (prefix / "share/unshade_ros/launch/unshade.launch.py").exists()
    parameter_file.write_text(parameter_file.read_text().replace("strength: 2", "strength: 0.5"))
    arguments = (
        f"--ros-args -r __ns:=/front -r image_raw:=/camera/image -r camera_info:=/camera/camera_info "
        f"--params-file {prefix}/share/unshade_ros/config/unshade.yaml --params-file {parameter_file} "
        "-p exclude:=100,100,50,50"
    )
    check_node(workspace, tmp_path, prefix / "lib/unshade_ros/unshade_node", *arguments.split())


@pytest.mark.skipif(not find_spec("ros2launch"), reason="Needs a ROS 2 distribution: PyPI has no ros2launch")
def test_launch_file_runs_node(workspace, parameter_file, tmp_path):
    arguments = "image:=/camera/image namespace:=front strength:=0.5 exclude:=100,100,50,50"
    launch = [*RUN_ROS2, "launch", "--noninteractive", "unshade_ros", "unshade.launch.py"]
    check_node(workspace, tmp_path, *launch, f"params_file:={parameter_file}", *arguments.split())


def test_parameter_file_lists_every_parameter_with_its_default():
    parameters = yaml.safe_load((PACKAGE_DIRECTORY / "config" / "unshade.yaml").read_text())
    assert parameters == {"/**": {"ros__parameters": asdict(NodeSettings())}}


def test_package_has_version_of_unshade():
    assert ElementTree.parse(PACKAGE_DIRECTORY / "package.xml").findtext("version") == unshade.__version__
