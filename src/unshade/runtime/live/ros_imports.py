"""Import ROS 2, or raise an error that says how to get it."""

from unshade.errors import MissingDependencyError

try:
    import rclpy
    from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
    from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
    from rclpy.clock import Clock, ClockType
    from rclpy.executors import SingleThreadedExecutor
    from rclpy.node import Node
    from rclpy.qos import QoSProfile, ReliabilityPolicy
    from rclpy.signals import SignalHandlerOptions
    from rclpy.subscription import Subscription
    from sensor_msgs.msg import CameraInfo, CompressedImage, Image
except ImportError as import_error:
    raise MissingDependencyError(
        f"ROS 2's {import_error.name} is not found; source your ROS setup.bash first"
    ) from import_error

__all__ = [
    "CameraInfo",
    "Clock",
    "ClockType",
    "CompressedImage",
    "DiagnosticArray",
    "DiagnosticStatus",
    "Image",
    "KeyValue",
    "Node",
    "ParameterDescriptor",
    "QoSProfile",
    "ReliabilityPolicy",
    "SetParametersResult",
    "SignalHandlerOptions",
    "SingleThreadedExecutor",
    "Subscription",
    "rclpy",
]
