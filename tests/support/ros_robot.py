"""A node that acts as a robot's camera and as the consumers of Unshade's outputs."""

import array
import time

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.srv import GetParameters, SetParameters
from rclpy.node import Node
from rclpy.parameter import Parameter, parameter_value_to_python
from sensor_msgs.msg import CameraInfo, Image

TIMEOUT_SECONDS = 90
RESEND_INTERVAL_SECONDS = 2


class RobotNode(Node):
    """Publishes the inputs of `unshade ros`, and collects its outputs."""

    def __init__(self, output_topic, namespace=""):
        super().__init__("robot")
        self.images = []
        self.camera_infos = []
        self.statuses = []
        self.create_subscription(Image, output_topic, self.images.append, 10)
        self.create_subscription(CameraInfo, f"{namespace}/unshaded/camera_info", self.camera_infos.append, 10)
        self.create_subscription(
            DiagnosticArray, "/diagnostics", lambda message: self.statuses.extend(message.status), 10
        )
        self.image_publisher = self.create_publisher(Image, "/camera/image", 10)
        self.info_publisher = self.create_publisher(CameraInfo, "/camera/camera_info", 10)
        self.set_client = self.create_client(SetParameters, f"{namespace}/unshade/set_parameters")
        self.get_client = self.create_client(GetParameters, f"{namespace}/unshade/get_parameters")

    def spin_until(self, condition, send=lambda: None):
        """Spin until `condition` is true, and call `send` periodically, since discovery may be incomplete."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        next_send_time = 0
        while not condition():
            assert time.monotonic() < deadline, f"Condition was not met within timeout={TIMEOUT_SECONDS} s"
            if time.monotonic() > next_send_time:
                next_send_time = time.monotonic() + RESEND_INTERVAL_SECONDS
                send()
            rclpy.spin_once(self, timeout_sec=0.02)

    def set_remote_parameter(self, name, value):
        """Return the reason for which `unshade ros` rejects the value, or None if it accepts it."""
        request = SetParameters.Request(parameters=[Parameter(name, value=value).to_parameter_msg()])
        (result,) = self.call_service(self.set_client, request).results
        return None if result.successful else result.reason

    def get_remote_parameters(self, *names):
        response = self.call_service(self.get_client, GetParameters.Request(names=names))
        return dict(zip(names, map(parameter_value_to_python, response.values), strict=True))

    def call_service(self, client, request):
        self.spin_until(client.service_is_ready)
        future = client.call_async(request)
        self.spin_until(future.done)
        return future.result()

    def wait_for_status(self, text, send=lambda: None):
        """Return the next diagnostic status whose message contains `text`."""
        self.statuses.clear()
        self.spin_until(lambda: self.statuses and text in self.statuses[-1].message, send)
        return self.statuses[-1]

    def receive_camera_info(self):
        camera_info = CameraInfo(width=640, distortion_model="plumb_bob")
        self.spin_until(lambda: self.camera_infos, lambda: self.info_publisher.publish(camera_info))
        return {name: getattr(self.camera_infos[0], name) for name in ("width", "distortion_model")}

    def build_image_message(self, pixels, encoding):
        rows = np.pad(pixels.reshape(len(pixels), -1), ((0, 0), (0, 12)), constant_values=7)
        message = Image(height=len(rows), width=pixels.shape[1], step=rows.shape[1], encoding=encoding)
        message.header.frame_id = "optical"
        message.header.stamp = self.get_clock().now().to_msg()
        message.data = array.array("B", rows.tobytes())
        return message

    def find_mismatched_fields(self, pixels, encoding, expected_pixels):
        """Publish `pixels`, and list the output's fields that differ from the same message with `expected_pixels`."""
        message = self.build_image_message(pixels, encoding)
        expected = self.build_image_message(expected_pixels, encoding)
        expected.header = message.header
        self.spin_until(
            lambda: self.images and self.images[-1].header == message.header,
            lambda: self.image_publisher.publish(message),
        )
        actual = self.images[-1]
        return [name for name in Image.get_fields_and_field_types() if getattr(actual, name) != getattr(expected, name)]
