"""Time the ROS 2 node from another process: `python -m unshade.benchmarks.ros WIDTH HEIGHT FPS`.

ROS discovery uses multicast, so run it in a network namespace that has loopback only.
"""

import array
import signal
import subprocess
import sys
import time

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.time import Time
from sensor_msgs.msg import Image

from unshade.data.synthesis.clip import SyntheticClip
from unshade.runtime.live.ros import set_default_profile
from unshade.runtime.statistics import LatencyHistogram

DURATION_SECONDS = 10


def publish_frames(width: int, height: int, fps: int) -> None:
    """Start `unshade ros` and publish RGB frames to it. Print its own summary, and that of a subscriber to it.

    Args:
        width: The frame width in pixels.
        height: The frame height in pixels.
        fps: The rate at which to publish, for `DURATION_SECONDS`.
    """
    clip = SyntheticClip(width, height)
    frames = [Image(width=width, height=height, step=3 * width, encoding="rgb8") for _ in range(4)]
    for index, frame in enumerate(frames):
        frame.data = array.array("B", clip.render_frame(index).tobytes())
    set_default_profile()
    rclpy.init()
    node = rclpy.create_node("camera")
    publisher = node.create_publisher(Image, "image_raw", 2)
    latencies = LatencyHistogram()

    def record_latency(message: Image) -> None:
        latencies.add((node.get_clock().now() - Time.from_msg(message.header.stamp)).nanoseconds / 1e9)

    def spin_until(deadline: float) -> None:
        executor.spin_once(timeout_sec=0)  # Even when the publisher is late.
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            executor.spin_once(timeout_sec=remaining_seconds)

    executor = SingleThreadedExecutor()
    executor.add_node(node)
    node.create_subscription(Image, "unshaded/image_raw", record_latency, 10)
    with subprocess.Popen([sys.executable, "-m", "unshade", "ros"]) as node_process:
        try:
            while not publisher.get_subscription_count() and node_process.poll() is None:
                time.sleep(0.1)
            start_time = time.monotonic()
            for index in range(DURATION_SECONDS * fps):
                spin_until(start_time + index / fps)
                frame = frames[index % len(frames)]
                frame.header.stamp = node.get_clock().now().to_msg()
                publisher.publish(frame)
            spin_until(time.monotonic() + 1)  # For the last frames to return.
        finally:
            node_process.send_signal(signal.SIGINT)
    print(
        f"{latencies.count} of {DURATION_SECONDS * fps} frames returned; latency in ms: {latencies.get_percentiles()}"
    )


if __name__ == "__main__":
    publish_frames(*map(int, sys.argv[1:]))
