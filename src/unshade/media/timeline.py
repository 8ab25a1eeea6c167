"""Make the timestamps of a transport or program stream continuous. Its clock may start anywhere, wrap or jump."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any, TypeAlias

import av

Packet: TypeAlias = "av.Packet[Any]"

MAX_GAP_SECONDS = 10
"""A longer time with no packet in any track is a jump of the clock. It is also FFmpeg's threshold."""
MAX_OVERLAP_SECONDS = 0.1
"""A longer step backwards in one track is a jump of the clock."""
WINDOW_SECONDS = 3
"""The time within which all tracks follow a jump. It exceeds the muxing delay that the standards allow."""


def _is_clocked(packet: Packet) -> bool:
    """Return True for a packet that can reveal a jump. Subtitles and data are too sparse."""
    return packet.dts is not None and packet.stream is not None and packet.stream.type in ("video", "audio")


def _get_dts(packet: Packet) -> float:
    return float((packet.dts or 0) * packet.time_base)


def _get_pts(packet: Packet) -> Fraction:
    return Fraction(((packet.dts or 0) if packet.pts is None else packet.pts) * packet.time_base)


class PacketRetimer:
    """Starts the first segment at zero, and each later segment at the end of the one before.

    All tracks of a segment get the same offset, which keeps them in sync. To compute it, packets are buffered from
    the first one that jumps until every track has had time to follow.

    Attributes:
        video_start: the time of the first video packet, once a packet has been yielded.
        jump_times: the time of each jump, on the continuous clock.
    """

    def __init__(self, video_index: int) -> None:
        self.video_start = 0.0
        self.jump_times: list[float] = []
        self._video_index = video_index
        self._default_offset = Fraction(0)
        self._offsets: dict[int, Fraction] = {}
        self._last_dts: dict[int, float] = {}
        self._ends: dict[int, Fraction] = {}
        self._old_packets: list[Packet] = []
        self._new_packets: list[Packet] = []
        self._new_dts: dict[int, list[float]] = {}

    def retime_packets(self, packets: Iterable[Packet]) -> Iterator[Packet]:
        """Yield `packets` with their timestamps on the continuous clock, in their order within each track."""
        for packet in packets:
            index = packet.stream_index
            is_clocked = _is_clocked(packet)
            if is_clocked and index in self._new_dts and self._ends_window(packet):
                yield from self._flush_window()
            if is_clocked and (index in self._new_dts or self._is_jump(packet)):
                self._new_dts.setdefault(index, []).append(_get_dts(packet))
                self._new_packets.append(packet)
            elif self._ends and not self._new_dts:
                yield self._shift_packet(packet)
            elif index in self._new_dts or index not in self._last_dts:
                self._new_packets.append(packet)
            else:
                self._old_packets.append(packet)
        if self._new_packets:
            yield from self._flush_window()

    def _is_jump(self, packet: Packet) -> bool:
        if not self._ends:
            return True
        index = packet.stream_index
        dts = _get_dts(packet)
        gap = dts + float(self._offsets.get(index, self._default_offset) - max(self._ends.values()))
        if index not in self._last_dts:
            return abs(gap) > MAX_GAP_SECONDS
        return gap > MAX_GAP_SECONDS or dts < self._last_dts[index] - MAX_OVERLAP_SECONDS

    def _ends_window(self, packet: Packet) -> bool:
        times = self._new_dts[packet.stream_index]
        return not times[-1] - MAX_OVERLAP_SECONDS <= _get_dts(packet) <= times[0] + WINDOW_SECONDS

    def _flush_window(self) -> list[Packet]:
        old_times = defaultdict(list)
        for packet in filter(_is_clocked, self._old_packets):
            old_times[packet.stream_index].append(_get_dts(packet))
        continuous_tracks = {
            index
            for index, times in old_times.items()
            if index not in self._new_dts and times[-1] - times[0] > WINDOW_SECONDS / 2
        }
        packets = [self._shift_packet(packet) for packet in self._old_packets]
        if self._new_dts:
            self._update_offsets(continuous_tracks)
        packets += [self._shift_packet(packet) for packet in self._new_packets]
        self._old_packets = []
        self._new_packets = []
        self._new_dts = {}
        return packets

    def _update_offsets(self, continuous_tracks: set[int]) -> None:
        """Compute the new segment's offsets. The clock of the `continuous_tracks` did not jump."""
        starts: dict[int, Fraction] = {}
        for packet in filter(_is_clocked, self._new_packets):
            if packet.stream_index in self._new_dts:
                pts = _get_pts(packet)
                starts[packet.stream_index] = min(pts, starts.get(packet.stream_index, pts))
        reference_index = self._video_index if self._video_index in starts else next(iter(starts))
        reference = starts[reference_index]
        end = max(self._ends.values(), default=Fraction(0))
        if continuous_tracks:
            end = self._ends.get(reference_index, end)
            if abs(reference + self._offsets.get(reference_index, self._default_offset) - end) < MAX_GAP_SECONDS:
                return  # One track overlaps itself, and a new offset would put it out of sync.
        # The tracks of another programme have an unrelated clock.
        related = {index for index, start in starts.items() if abs(start - reference) <= MAX_GAP_SECONDS}
        # The minimum offset at which no track overlaps itself.
        offset = max(self._ends.get(index, end) - starts[index] for index in related)
        if not self._ends:
            self.video_start = float(reference + offset)
        elif reference_index == self._video_index:
            self.jump_times.append(float(end))
        self._offsets = {index: self._offsets.get(index, self._default_offset) for index in continuous_tracks}
        self._offsets |= {index: offset if index in related else end - start for index, start in starts.items()}
        self._last_dts = {index: self._last_dts[index] for index in continuous_tracks}
        if self._video_index not in continuous_tracks:
            self._default_offset = offset

    def _shift_packet(self, packet: Packet) -> Packet:
        index = packet.stream_index
        offset = self._offsets.get(index, self._default_offset)
        if _is_clocked(packet):
            self._last_dts[index] = _get_dts(packet)
            end = _get_pts(packet) + offset + Fraction((packet.duration or 0) * packet.time_base)
            self._ends[index] = max(end, self._ends.get(index, end))
        ticks = round(offset / packet.time_base)
        if packet.pts is not None:
            packet.pts += ticks
        if packet.dts is not None:
            packet.dts += ticks
        return packet
