"""Exercises `unshade ros` from a second process, and prints its observations as JSON for test_ros.py to assert on.

Run it as `python -m support.ros_camera REPORT.json`, in its own network namespace, since ROS discovery uses multicast.
"""

import array
import json
import signal
import subprocess
import sys

import av
import cv2
import numpy as np
import rclpy
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CompressedImage, Image

import unshade
from unshade.evaluation.metrics import compute_psnr

from support.media import make_shadow_image
from support.processes import start_process
from support.ros_robot import RobotNode

ROS_ARGUMENTS = (
    "--ros-args -r image_raw:=/camera/image -r camera_info:=/camera/camera_info -r unshaded/image_raw:=/output/image "
    "-p strength:=1 -p threads:=2 -p frame_timeout:=1 -p strenght:=2 -p use_sim_time:=true"
)


def observe_encodings(robot):
    remover = unshade.Remover()
    rgb = make_shadow_image(640, 480)
    yuyv = av.VideoFrame.from_ndarray(make_shadow_image(1280, 720), "rgb24").to_ndarray(format="yuyv422")
    return {
        encoding: robot.find_mismatched_fields(pixels, encoding, remover.stream().process(pixels, pixel_format))
        for encoding, pixel_format, pixels in (
            ("rgb8", "rgb", rgb),
            ("bgr8", "bgr", make_shadow_image(1920, 1080)[..., ::-1]),
            ("mono8", "gray", cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)),
            ("yuv422_yuy2", "yuy2", yuyv),
            ("yuv422", "uyvy", yuyv[..., ::-1]),
        )
    }


def decode_rgb(message):
    return cv2.imdecode(np.frombuffer(message.data, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]


def observe_optional_outputs(robot):
    """Subscribe to the matte and to the compressed output, and compare them with the API's results."""
    mattes = []
    jpegs = []
    robot.create_subscription(Image, "/unshaded/matte", mattes.append, 10)
    subscription = robot.create_subscription(CompressedImage, "/output/image/compressed", jpegs.append, 10)
    rgb = make_shadow_image(320, 192)
    message = robot.build_image_message(rgb, "rgb8")
    robot.spin_until(lambda: mattes and jpegs, lambda: robot.image_publisher.publish(message))
    robot.destroy_subscription(subscription)
    stream = unshade.Remover().stream()
    expected = stream.process(rgb)
    matte = np.reshape(mattes[0].data, (mattes[0].height, mattes[0].step))
    return {
        "has_input_headers": mattes[0].header == jpegs[0].header == message.header,
        "matte_layout": [mattes[0].encoding, *matte.shape],
        "matte_error": float(np.abs(matte / 255 - cv2.resize(stream.matte, (320, 192))).mean()),
        "jpeg_format": jpegs[0].format,
        "jpeg_psnr": compute_psnr(decode_rgb(jpegs[0]), expected),
    }


def observe_compressed_input(robot):
    """Publish only `/camera/image/compressed`."""
    outputs = []
    robot.create_subscription(CompressedImage, "/output/image/compressed", outputs.append, 10)
    publisher = robot.create_publisher(CompressedImage, "/camera/image/compressed", 10)
    rgb = make_shadow_image(322, 180)
    message = CompressedImage(format="rgb8; png compressed bgr8")
    message.header.frame_id = "compressed"
    message.data = array.array("B", cv2.imencode(".png", rgb[..., ::-1])[1].tobytes())
    robot.spin_until(
        lambda: all(images and images[-1].header == message.header for images in (outputs, robot.images)),
        lambda: publisher.publish(message),
    )
    robot.destroy_publisher(publisher)
    expected = unshade.Remover().stream().process(rgb)
    raw_output = robot.images[-1]
    return {
        "format": outputs[-1].format,
        "psnr": min(99, compute_psnr(decode_rgb(outputs[-1]), expected)),
        "raw_encoding": raw_output.encoding,
        "raw_psnr": min(99, compute_psnr(np.reshape(raw_output.data, rgb.shape)[..., ::-1], expected)),
    }


def observe_overload(robot):
    """Publish bursts until frames are dropped."""
    noise = np.random.default_rng(0).integers(0, 255, (2, 96, 160, 3), np.uint8)

    def publish_burst():
        for index in range(200):
            robot.image_publisher.publish(robot.build_image_message(noise[index % 2], "rgb8"))
            rclpy.spin_once(robot, timeout_sec=0.002)

    robot.images.clear()
    status = robot.wait_for_status("dropped", publish_burst)
    stamps = [(image.header.stamp.sec, image.header.stamp.nanosec) for image in robot.images]
    return {"level": ord(status.level), "is_ordered": stamps == sorted(stamps)}


def observe_node(robot):
    robot.wait_for_status("no frames arrive")
    mismatched_fields = observe_encodings(robot)
    observations = {"camera_info": robot.receive_camera_info(), "outputs": observe_optional_outputs(robot)}
    observations["stopped_level"] = ord(robot.wait_for_status("the camera stopped: no frame on /camera/image").level)
    observations["overload"] = observe_overload(robot)

    robot.destroy_publisher(robot.image_publisher)
    robot.wait_for_status("the publisher of /camera/image is gone")
    observations["compressed_input"] = observe_compressed_input(robot)
    robot.image_publisher = robot.create_publisher(Image, "/camera/image", 10)

    observations["rejections"] = {
        f"{name}={value}": robot.set_remote_parameter(name, value)
        for name, value in (("strength", 9.0), ("input_qos", "quick"), ("model", "large"), ("strength", 0.0))
    }
    rgb = make_shadow_image(640, 480)
    mismatched_fields["strength_zero"] = robot.find_mismatched_fields(rgb, "rgb8", rgb)

    depth_message = robot.build_image_message(rgb, "16UC1")
    status = robot.wait_for_status("cannot read 16UC1", lambda: robot.image_publisher.publish(depth_message))
    observations["diagnostic_keys"] = [entry.key for entry in status.values]

    robot.destroy_publisher(robot.image_publisher)
    best_effort_profile = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
    robot.image_publisher = robot.create_publisher(Image, "/camera/image", best_effort_profile)
    small_rgb = make_shadow_image(64, 48)
    mismatched_fields["best_effort"] = robot.find_mismatched_fields(small_rgb, "rgb8", small_rgb)
    return observations | {"mismatched_fields": mismatched_fields}


def main(report_path):
    rclpy.init()
    robot = RobotNode("/output/image")
    command = [sys.executable, "-m", "unshade", "ros", "--report", report_path, *ROS_ARGUMENTS.split()]
    with start_process(*command, stderr=subprocess.PIPE) as node_process:
        observations = observe_node(robot)
        node_process.send_signal(signal.SIGINT)
        observations["stderr"] = node_process.communicate(timeout=30)[1]
        observations["exit_code"] = node_process.returncode
    print(json.dumps(observations))


if __name__ == "__main__":
    main(sys.argv[1])
