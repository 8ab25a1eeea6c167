"""Read a few frames from across a video, in a time that does not grow with its length."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import av

from unshade.media.video_reader import SKIPPABLE_FORMATS, VideoReader
from unshade.media.video_source import VideoSource

MAX_DECODED_PIXELS = 100 * 1920 * 1080
"""The most that is decoded to advance from one sample to the next."""
MAX_KEYFRAME_SEARCH_PACKETS = 1000
UNKNOWN_LENGTH_SECONDS = 10
Sample = tuple[float, av.VideoFrame]
"""The seconds from a source's first frame, as `Trim.start` counts them, and the frame there."""


def sample_frames(source: VideoSource, sample_count: int) -> Iterator[Sample]:
    """Yield a frame from each of equal parts of a source. It is a keyframe where one is near, to save decoding.

    Args:
        source: a source that has not been iterated.
        sample_count: the number of parts. A short or damaged source yields fewer frames, but at least one.
    """
    frame_count = source.estimate_frame_count() or round(UNKNOWN_LENGTH_SECONDS * source.rate)
    if isinstance(source, VideoReader):
        seconds = frame_count / float(source.stream.average_rate or source.rate)
        yield from _sample_video(source, min(seconds, source.trim.max_seconds) / sample_count, sample_count)
        return
    for index in sorted({frame_count * part // sample_count for part in range(sample_count)}):
        source.skip_frames(index, index, keeps_packets=False)
        for frame in islice(source, 1):
            assert isinstance(frame, av.VideoFrame)
            yield float((source.skipped_frames + (frame.pts or 0)) / source.rate), frame


def _sample_video(reader: VideoReader, part_seconds: float, sample_count: int) -> Iterator[Sample]:
    first_seconds = float(reader.skipped_frames / reader.rate)
    starts = [first_seconds + part * part_seconds for part in range(sample_count)]
    can_seek = reader.demuxer in (*SKIPPABLE_FORMATS, "avi", "asf", "ogg")
    keyframe_times = [_find_keyframe_time(reader, start + part_seconds / 2) if can_seek else None for start in starts]
    max_frame_count = max(1, MAX_DECODED_PIXELS // (reader.first.width * reader.first.height))
    samples = iter(()) if can_seek else _read_in_order(reader, first_seconds)
    last_seconds = -math.inf
    for start, keyframe_time in zip(starts, keyframe_times, strict=True):
        if keyframe_time is not None and keyframe_time > last_seconds:
            samples = _decode_from(reader, start + part_seconds / 2)
        sample = None
        for sample in islice(samples, max_frame_count):
            if sample[0] >= start:
                break
        if sample and sample[0] > last_seconds:
            last_seconds = sample[0]
            yield sample
    if last_seconds == -math.inf:
        yield first_seconds, reader.first


def _read_in_order(reader: VideoReader, first_seconds: float) -> Iterator[Sample]:
    origin = (reader.first.pts or 0) * reader.time_base - reader.origin
    for item in reader:
        if isinstance(item, av.VideoFrame):
            yield first_seconds + float((item.pts or 0) * reader.time_base - origin), item


def _demux_from(reader: VideoReader, seconds: float) -> Iterator["av.Packet[Any]"]:
    """Yield the video packets from a keyframe near `seconds`: before it, or in a container with no index after it."""
    stream = reader.stream
    with suppress(av.FFmpegError):
        reader.container.seek((stream.start_time or 0) + round(seconds / reader.time_base), stream=stream)
        packets = (packet for packet in reader.container.demux(stream) if packet.size)
        for packet in islice(packets, MAX_KEYFRAME_SEARCH_PACKETS):
            if packet.is_keyframe:
                yield packet
                yield from packets


def _get_seconds(reader: VideoReader, item: "av.Packet[Any] | av.VideoFrame") -> float:
    timestamp = item.dts if item.pts is None else item.pts
    return float(((timestamp or 0) - (reader.stream.start_time or 0)) * reader.time_base)


def _find_keyframe_time(reader: VideoReader, seconds: float) -> float | None:
    packet = next(_demux_from(reader, seconds), None)
    return None if packet is None else _get_seconds(reader, packet)


def _decode_from(reader: VideoReader, seconds: float) -> Iterator[Sample]:
    reader.decoder.context.flush_buffers()
    for packet in chain(_demux_from(reader, seconds), [None]):
        with suppress(av.FFmpegError):
            for frame in reader.decoder.decode_packet(packet):
                if not frame.is_corrupt:
                    yield _get_seconds(reader, frame), frame
