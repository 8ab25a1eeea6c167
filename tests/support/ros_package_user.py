"""Starts the installed ROS 2 package, feeds it from this process, and prints its observations as JSON.

Run it as `python -m support.ros_package_user COMMAND...`, in its own network namespace. The command must start the node
in the namespace `/front`, on `/camera/image`, with `STREAM_OPTIONS`.
"""

import json
import signal
import sys

import rclpy

import unshade

from support.media import make_shadow_image
from support.processes import start_process
from support.ros_robot import RobotNode

STREAM_OPTIONS = {"strength": 0.5, "region": "0,0,320,480", "exclude": "100,100,50,50"}


def main(command):
    rclpy.init()
    robot = RobotNode("/front/unshaded/image_raw", "/front")
    rgb = make_shadow_image(640, 480)
    expected = unshade.Remover(threads=1).stream(**STREAM_OPTIONS).process(rgb)
    assert (expected != rgb).any()
    with start_process(*command, stdout=sys.stderr) as process:
        try:
            observations = {
                "mismatched_fields": robot.find_mismatched_fields(rgb, "rgb8", expected),
                "camera_info": robot.receive_camera_info(),
                "parameters": robot.get_remote_parameters("threads", "model", "strength", "exclude"),
            }
        finally:
            process.send_signal(signal.SIGINT)
            exit_code = process.wait(timeout=30)
    print(json.dumps(observations | {"exit_code": exit_code}))


if __name__ == "__main__":
    main(sys.argv[1:])
