"""The ROS 2 node's subscriptions, which follow the topics that the camera publishes."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any

from unshade.runtime.live.recent import WINDOW_SECONDS
from unshade.runtime.live.ros_health import InputState
from unshade.runtime.live.ros_imports import CompressedImage, Image, QoSProfile, ReliabilityPolicy, Subscription

COMPRESSED_TYPE_NAME = "sensor_msgs/msg/CompressedImage"
HAS_MESSAGE_INFO = hasattr(Subscription, "CallbackType")
"""Whether a callback may take a message's sequence number, which it cannot in Humble."""


class AdaptiveSubscription:
    """A subscription whose reliability policy can follow that of its publishers. `update_subscription` creates it.

    Best effort loses most large images, since one lost fragment loses the frame. A reliable subscriber receives nothing
    from a best-effort publisher. So the subscription is reliable whenever every publisher is.

    Args:
        node: The node that subscribes.
        callback: Called with each message.
        depth: The history depth of the QoS profile.

    Attributes:
        lost_count: The number of messages that never arrived, by the gaps in a sole publisher's sequence numbers.
    """

    def __init__(self, node: Any, callback: Callable[[Any], None], *, depth: int) -> None:
        self._node = node
        self._callback = callback
        self._depth = depth
        self._subscription = None
        self._settings: object = None
        self._publisher_ids: list[Any] = []
        self._last_sequence_number: int | None = None
        self.lost_count = 0

    def update_subscription(self, message_type: type, topic: str, qos: str = "auto") -> bool:
        """Subscribe, or subscribe again if the type, the topic or the reliability policy has changed.

        Args:
            message_type: The class of the topic's messages.
            topic: The topic's name before remapping.
            qos: A value of the `input_qos` parameter.

        Returns:
            Whether the topic has a publisher.
        """
        publishers = list_publishers(self._node, topic)
        policies = {publisher.qos_profile.reliability for publisher in publishers}
        is_best_effort = ReliabilityPolicy.BEST_EFFORT in policies if qos == "auto" else qos == "best_effort"
        if (message_type, topic, is_best_effort) != self._settings:
            self._settings = (message_type, topic, is_best_effort)
            if self._subscription is not None:
                self._node.destroy_subscription(self._subscription)
            reliability = ReliabilityPolicy.BEST_EFFORT if is_best_effort else ReliabilityPolicy.RELIABLE
            profile = QoSProfile(depth=self._depth, reliability=reliability)
            callback = self._count_losses if HAS_MESSAGE_INFO else self._callback
            self._subscription = self._node.create_subscription(message_type, topic, callback, profile)
            self._last_sequence_number = None
        publisher_ids = [publisher.endpoint_gid for publisher in publishers]
        if publisher_ids != self._publisher_ids:
            self._publisher_ids = publisher_ids
            self._last_sequence_number = None
        return bool(publishers)

    def _count_losses(self, message: Any, info: dict[str, Any]) -> None:
        number = info["publication_sequence_number"]  # None if the middleware has none.
        if number and self._last_sequence_number and len(self._publisher_ids) == 1:
            self.lost_count += max(0, number - self._last_sequence_number - 1)
        self._last_sequence_number = number
        self._callback(message)


class ImageInput:
    """Subscribes to `image_raw` or to its `compressed` subtopic.

    Args:
        node: The node that subscribes.
        callback: Called with each `Image` or `CompressedImage`.
    """

    def __init__(self, node: Any, callback: Callable[[Any], None]) -> None:
        self._node = node
        self._callback = callback
        self._subscription = AdaptiveSubscription(node, self._on_message, depth=2)
        self._topic = "image_raw"
        self._has_publisher = False
        self._has_received = False
        self._last_activity_time = time.monotonic()
        self._lost_counts = deque([0], maxlen=round(WINDOW_SECONDS) + 1)

    @property
    def lost_count(self) -> int:
        """The number of frames that the middleware lost."""
        return self._subscription.lost_count

    def update_subscription(self, transport: str, qos: str) -> None:
        """Follow the publishers.

        Args:
            transport: A value of the `image_transport` parameter. "auto" prefers raw images.
            qos: A value of the `input_qos` parameter.
        """
        resolved_topic = self._node.resolve_topic_name("image_raw")
        subtopic = f"{resolved_topic}/compressed"
        type_names = {publisher.topic_type for publisher in list_publishers(self._node, "image_raw")}
        if COMPRESSED_TYPE_NAME in type_names or resolved_topic.endswith("/compressed"):
            message_type = CompressedImage
            self._topic = "image_raw"
        elif transport == "compressed" or (
            transport == "auto" and not type_names and list_publishers(self._node, subtopic)
        ):
            message_type = CompressedImage
            self._topic = subtopic
        else:
            message_type = Image
            self._topic = "image_raw"
        has_publisher = self._subscription.update_subscription(message_type, self._topic, qos)
        if has_publisher and not self._has_publisher:
            self._has_received = False
            self._last_activity_time = time.monotonic()
        self._has_publisher = has_publisher

    def sample_state(self, image_error: str) -> InputState:
        """Describe the input. Call it once a second, which sets the window of `recent_lost_count`.

        Args:
            image_error: The value of `InputState.image_error`.

        Returns:
            The state now.
        """
        self._lost_counts.append(self.lost_count)
        return InputState(
            topic=self._node.resolve_topic_name(self._topic),
            has_publisher=self._has_publisher,
            has_received=self._has_received,
            silent_seconds=time.monotonic() - self._last_activity_time,
            recent_lost_count=self._lost_counts[-1] - self._lost_counts[0],
            image_error=image_error,
        )

    def _on_message(self, message: Any) -> None:
        self._has_publisher = True
        self._has_received = True
        self._last_activity_time = time.monotonic()
        self._callback(message)


def list_publishers(node: Any, topic: str) -> list[Any]:
    """Look a topic up in the ROS graph.

    Args:
        node: The node whose remappings apply.
        topic: The topic's name before remapping.

    Returns:
        A `TopicEndpointInfo` for each publisher.
    """
    return list(node.get_publishers_info_by_topic(node.resolve_topic_name(topic)))
