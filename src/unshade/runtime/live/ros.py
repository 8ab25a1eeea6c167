"""The ROS 2 node, which subscribes to `image_raw` and publishes `unshaded/image_raw`."""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from unshade.core.report_files import check_report, write_report
from unshade.errors import ConfigError, LiveError, UnshadeError
from unshade.media.ros_compression import decode_message
from unshade.media.ros_encodings import ImagePixels, UnreadableImageError
from unshade.runtime.frame_task import FrameTask
from unshade.runtime.live.frame_queue import LatestFrameQueue
from unshade.runtime.live.in_flight import AdaptiveRunner
from unshade.runtime.live.reports import InFlightReport, QueueReport
from unshade.runtime.live.ros_health import check_health
from unshade.runtime.live.ros_imports import (
    CameraInfo,
    Clock,
    ClockType,
    CompressedImage,
    DiagnosticArray,
    DiagnosticStatus,
    KeyValue,
    Node,
    ParameterDescriptor,
    SetParametersResult,
    SignalHandlerOptions,
    SingleThreadedExecutor,
    rclpy,
)
from unshade.runtime.live.ros_inputs import AdaptiveSubscription, ImageInput
from unshade.runtime.live.ros_outputs import ImageOutputs
from unshade.runtime.live.ros_settings import PARAMETER_SPECS, NodeSettings, update_settings
from unshade.runtime.masked_stream import create_masked_stream
from unshade.runtime.remover import Remover

LOG_INTERVAL_SECONDS = 10
FAST_DDS_PROFILE = Path(__file__).with_name("fastdds.xml")
PROFILE_VARIABLE = "FASTDDS_DEFAULT_PROFILES_FILE"
OLD_PROFILE_VARIABLE = "FASTRTPS_DEFAULT_PROFILES_FILE"


def get_middleware_name() -> str:
    """Identify the ROS middleware.

    Returns:
        The name of the RMW implementation, such as `rmw_fastrtps_cpp`.
    """
    return str(rclpy.utilities.get_rmw_implementation_identifier())


class NodeReport(QueueReport):
    """The report of `unshade ros`. `frames_lost` never reached the node, so they are not in `frames_in`."""

    frames_lost: int
    in_flight: InFlightReport


class ReceivedImage(NamedTuple):
    """An input message, its pixels, and its arrival time from `LatestFrameQueue`."""

    message: Any
    pixels: ImagePixels
    arrival_time: float


class UnshadeNode(Node):  # type: ignore[misc]
    """Removes the shadows from the latest image, and publishes it with its header unchanged.

    Args:
        defaults: The value of each parameter that ROS's arguments do not set.

    Attributes:
        settings: The current value of each parameter.
        queue: The received messages.

    Raises:
        UnshadeError: If a parameter is invalid, or the model, a mask or the report's path cannot be used.
    """

    def __init__(self, defaults: NodeSettings) -> None:
        super().__init__("unshade")
        settings = self._declare_settings(defaults)
        self.settings = settings
        self.add_on_set_parameters_callback(self._on_parameters)
        check_report(_parse_path(settings.report))
        remover = Remover(settings.model, settings.backend, settings.threads or None, settings.mode)
        self._stream = create_masked_stream(
            remover, settings.strength, _parse_path(settings.mask), region=settings.region, exclude=settings.exclude
        )
        self.queue: LatestFrameQueue[Any] = LatestFrameQueue()
        self._runner = AdaptiveRunner(self._stream, self._publish_task, measures_capacity=True)
        self._image_error = ""

        self._outputs = ImageOutputs(self)
        self._diagnostics_publisher = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        info_publisher = self.create_publisher(CameraInfo, "unshaded/camera_info", 10)
        self._input = ImageInput(self, self.queue.put_frame)
        self._info_subscription = AdaptiveSubscription(self, info_publisher.publish, depth=10)
        self._update_subscriptions()
        clock = Clock(clock_type=ClockType.STEADY_TIME)  # Simulated time may be paused.
        self.create_timer(0.25, self._update_subscriptions, clock=clock)
        self.create_timer(1.0, self._publish_diagnostics, clock=clock)
        self.get_logger().info(f"Running {settings.model} on {remover.backend.name}")

    def process_frames(self) -> None:
        """Process and publish frames until `queue` is closed. An unreadable image is dropped and reported."""
        while self.queue.wait_for_frame():
            self._runner.wait_for_slot()
            entry = self.queue.take_frame(self._stream)
            assert entry is not None
            message, arrival_time = entry
            try:
                pixels = ImagePixels(decode_message(message) if isinstance(message, CompressedImage) else message)
            except UnreadableImageError as error:
                self._runner.drain()  # `queue` records frames in order.
                self._drop_frame(error)
                continue
            self._stream.strength = self.settings.strength
            image = ReceivedImage(message, pixels, arrival_time)
            task = FrameTask(pixels.frame, image, needs_full_matte=self._outputs.needs_matte)
            self._runner.run_task(task, self.queue.get_source_interval())
        self._runner.drain()

    def build_report(self) -> NodeReport:
        """Summarise the run so far.

        Returns:
            The statistics of `queue` and of the frames in flight.
        """
        report = self.queue.build_report(self._stream, self.settings.target_fps)
        return {**report, "frames_lost": self._input.lost_count, "in_flight": self._runner.build_report()}

    def _publish_task(self, task: FrameTask[ReceivedImage]) -> None:
        message, pixels, arrival_time = task.payload
        try:
            with self.queue.stages.time_stage("hand_over"):
                self._outputs.publish_frame(message, pixels, task.full_matte, self.settings.jpeg_quality)
        except UnreadableImageError as error:
            self._drop_frame(error)
        else:
            self.queue.record_output(arrival_time, is_idle=task.is_idle)

    def _drop_frame(self, error: UnreadableImageError) -> None:
        self._image_error = str(error)
        self.queue.record_drop()

    def _declare_settings(self, defaults: NodeSettings) -> NodeSettings:
        values = {}
        for name, default in asdict(defaults).items():
            spec = PARAMETER_SPECS[name]
            # Dynamic typing accepts `strength:=1` as well as `strength:=1.0`.
            descriptor = ParameterDescriptor(
                description=spec.expected, dynamic_typing=True, read_only=not spec.is_mutable
            )
            values[name] = self.declare_parameter(name, default, descriptor).value
        # rclpy has no public list of overrides. A file for several nodes may hold the others' names, so only warn.
        for name in self._parameter_overrides:
            if not self.has_parameter(name):
                self.get_logger().warning(f"{name}: no such parameter; choose from {', '.join(PARAMETER_SPECS)}")
        try:
            return update_settings(defaults, values)
        except ConfigError as error:
            raise ConfigError(f"the ROS parameter {error}") from error

    def _on_parameters(self, parameters: Sequence[Any]) -> Any:
        try:
            self.settings = update_settings(self.settings, {entry.name: entry.value for entry in parameters})
        except ConfigError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def _update_subscriptions(self) -> None:
        self._info_subscription.update_subscription(CameraInfo, "camera_info")
        self._input.update_subscription(self.settings.image_transport, self.settings.input_qos)

    def _publish_diagnostics(self) -> None:
        report = self.build_report()
        recent = report["recent"]
        state = self._input.sample_state(self._image_error)
        self._image_error = ""
        health = check_health(state, recent, self.settings.frame_timeout)
        # Discovery takes a moment, so a missing publisher is logged only after the timeout.
        if health.level != "OK" and (state.has_publisher or state.silent_seconds > self.settings.frame_timeout):
            self.get_logger().warning(health.message, throttle_duration_sec=LOG_INTERVAL_SECONDS)

        metrics = {name: value for name, value in report.items() if not isinstance(value, dict)}
        metrics |= {f"latency_{name}_ms": value for name, value in report["latency_ms"].items()}
        metrics |= {f"recent_latency_{name}_ms": value for name, value in recent["latency_ms"].items()}
        metrics |= {"recent_fps": recent["fps"], "recent_frames_dropped": recent["frames_dropped"]}
        metrics |= {f"in_flight_{name}": value for name, value in report["in_flight"].items()}
        status = DiagnosticStatus(
            level=getattr(DiagnosticStatus, health.level),
            name=self.get_fully_qualified_name(),
            message=health.message,
            hardware_id="unshade",
            values=[KeyValue(key=name, value=str(value)) for name, value in metrics.items()],
        )
        diagnostics = DiagnosticArray(status=[status])
        diagnostics.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics_publisher.publish(diagnostics)


def run_node(defaults: NodeSettings, ros_arguments: Sequence[str], *, stop_event: threading.Event) -> NodeReport:
    """Initialise ROS 2, run an `UnshadeNode` until `stop_event` is set, and write its report if it has a path.

    Args:
        defaults: The value of each parameter that `ros_arguments` does not set.
        ros_arguments: ROS's own command-line arguments, such as remappings and parameters.
        stop_event: Ends the run when it is set.

    Returns:
        The statistics of the run.

    Raises:
        LiveError: If ROS 2 rejects an argument or a name.
        UnshadeError: As `UnshadeNode` does, or if a mask or region does not suit the frames.
    """
    set_default_profile()
    try:
        rclpy.init(args=["unshade", *ros_arguments], signal_handler_options=SignalHandlerOptions.NO)
        node = UnshadeNode(defaults)
    except UnshadeError:
        raise
    except Exception as error:  # rclpy's errors about arguments, names and parameters have no narrower base class.
        raise LiveError(f"ROS 2 cannot start the node: {' '.join(str(error).split())}") from error
    ros_executor = SingleThreadedExecutor()
    ros_executor.add_node(node)
    try:
        with ThreadPoolExecutor(1, thread_name_prefix="unshade") as thread_pool:
            processing_future = thread_pool.submit(node.process_frames)
            try:
                while not (stop_event.is_set() or processing_future.done()):
                    ros_executor.spin_once(timeout_sec=0.1)
            finally:
                node.queue.close()
            processing_future.result()
        report = node.build_report()
        write_report(_parse_path(node.settings.report), report)
        return report
    finally:
        node.destroy_node()
        rclpy.shutdown()


def set_default_profile() -> None:
    """Give Fast DDS buffers that hold an image, unless the user has configured it."""
    has_variable = any(
        name in os.environ for name in (PROFILE_VARIABLE, OLD_PROFILE_VARIABLE, "FASTDDS_BUILTIN_TRANSPORTS")
    )
    if not (has_variable or any(Path().glob("DEFAULT_FAST*_PROFILES.xml"))):
        has_fast_dds_2 = os.environ.get("ROS_DISTRO") in ("humble", "iron", "jazzy")
        os.environ[OLD_PROFILE_VARIABLE if has_fast_dds_2 else PROFILE_VARIABLE] = str(FAST_DDS_PROFILE)


def _parse_path(text: str) -> Path | None:
    return Path(text) if text else None
