"""Write small ROS 2 bags with `rosbags`, and read them back."""

from typing import NamedTuple

import numpy as np
from rosbags.rosbag2 import CompressionFormat, CompressionMode, Reader, StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

TYPESTORE = get_typestore(Stores.ROS2_JAZZY)
START_NANOSECONDS = 1_700_000_000_123_456_789


class StoredMessage(NamedTuple):
    topic: str
    timestamp: int
    data: bytes
    message_type: str

    def deserialise(self):
        return TYPESTORE.deserialize_cdr(self.data, self.message_type)


def build_header():
    return TYPESTORE.types["std_msgs/msg/Header"](TYPESTORE.types["builtin_interfaces/msg/Time"](5, 6), "optical")


def build_image(pixels, encoding):
    height, width = pixels.shape[:2]
    data = np.frombuffer(pixels.tobytes(), np.uint8)
    return TYPESTORE.types["sensor_msgs/msg/Image"](build_header(), height, width, encoding, 0, pixels[0].nbytes, data)


def build_compressed_image(data, message_format):
    return TYPESTORE.types["sensor_msgs/msg/CompressedImage"](build_header(), message_format, data)


def build_string(text):
    return TYPESTORE.types["std_msgs/msg/String"](text)


def serialise_message(message):
    return bytes(TYPESTORE.serialize_cdr(message, message.__msgtype__))


def write_bag(directory, messages, storage="mcap", compression="none"):
    """Write (topic, message) pairs to a rosbag2 directory, a millisecond apart, and return its storage file."""
    writer = Writer(directory, version=9, storage_plugin=StoragePlugin[storage.upper()])
    writer.set_compression(CompressionMode[compression.upper()], CompressionFormat.ZSTD)
    connections = {}
    with writer:
        for index, (topic, message) in enumerate(messages):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=TYPESTORE)
            writer.write(connections[topic], START_NANOSECONDS + index * 10**6, serialise_message(message))
    return next(directory.glob(f"{directory.name}.*"))


def read_bag(path):
    with Reader(path) as reader:
        return [
            StoredMessage(connection.topic, timestamp, bytes(data), connection.msgtype)
            for connection, timestamp, data in reader.messages()
        ]
