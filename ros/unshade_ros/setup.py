"""The build of the ROS 2 package, which colcon runs."""

from xml.etree import ElementTree

from setuptools import setup

NAME = "unshade_ros"

setup(
    name=NAME,
    version=ElementTree.parse("package.xml").findtext("version"),
    packages=[NAME],
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", ["launch/unshade.launch.py"]),
        (f"share/{NAME}/config", ["config/unshade.yaml"]),
    ],
    entry_points={"console_scripts": [f"unshade_node = {NAME}:main"]},
)
