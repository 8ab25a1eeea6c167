"""Advance through a video track to a frame, and decode only the packets that the frame depends on."""

from typing import Any

import av

MAX_BUFFERED_BYTES = 32 * 2**20


class PacketSkipper:
    """Buffers the packets since the last keyframe, until it is known that no later keyframe precedes `target_pts`.

    Attributes:
        has_gap: whether packets were discarded, so that the decoder must be flushed. The caller resets it.
        has_reached_target: whether every later packet must be decoded.
    """

    def __init__(self, target_pts: float) -> None:
        self.has_gap = False
        self.has_reached_target = False
        self._target_pts = target_pts
        self._packets: list[av.Packet[Any]] = []
        self._byte_count = 0

    def add_packet(self, packet: "av.Packet[Any] | None") -> list["av.Packet[Any]"]:
        """Take the track's next `packet`, or None at its end, and return the packets to decode now."""
        if packet is not None:
            if packet.is_keyframe and packet.pts is not None and packet.pts <= self._target_pts:
                self.has_gap = True
                self._remove_packets()
            self._packets.append(packet)
            self._byte_count += packet.size
        self.has_reached_target = packet is None or (packet.pts is not None and packet.pts >= self._target_pts)
        return self._remove_packets() if self.has_reached_target or self._byte_count > MAX_BUFFERED_BYTES else []

    def _remove_packets(self) -> list["av.Packet[Any]"]:
        packets = self._packets
        self._packets = []
        self._byte_count = 0
        return packets
