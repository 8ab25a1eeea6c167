"""Interrupt a conversion, and compare the videos that conversions write."""

import av
import numpy as np
import pytest

from support.media import decode_frames


class CancelledError(Exception):
    """Raised by a progress callback."""


def interrupt_conversion(remover, source, output, frame_count, **options):
    """Stop a conversion once it has passed `frame_count` frames to its encoder."""

    def cancel_run(progress):
        if progress.frames >= frame_count:
            raise CancelledError

    with pytest.raises(CancelledError):
        remover.remove_file(source, output, on_progress=cancel_run, **options)


def describe_tracks(path):
    """Return a file's tags and, for each track, its tags and its packets' times; with their bytes, but for video."""
    with av.open(f"file:{path}") as container:
        packets = {stream.index: [] for stream in container.streams}
        for packet in container.demux():
            if packet.size:
                content = b"" if packet.stream.type == "video" else bytes(packet)
                packets[packet.stream_index].append((packet.dts if packet.pts is None else packet.pts, content))
        tracks = [
            (stream.type, _omit_identifiers(stream.metadata), sorted(packets[stream.index]))
            for stream in container.streams
        ]
        return _omit_identifiers(container.metadata), tracks


def _omit_identifiers(metadata):
    return {key: value for key, value in metadata.items() if not key.endswith(("uid", "umid"))}


def compute_frame_errors(path, expected_path):
    """Return the mean absolute difference of each frame of two videos, in 8-bit RGB levels."""
    return [
        np.abs(frame.to_ndarray(format="rgb24").astype(int) - expected.to_ndarray(format="rgb24")).mean()
        for frame, expected in zip(decode_frames(path), decode_frames(expected_path), strict=True)
    ]


def list_hidden_files(directory):
    return sorted(directory.rglob(".unshade-*"))
