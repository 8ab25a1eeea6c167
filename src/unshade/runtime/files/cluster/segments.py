"""Split a video into segments, encode each one separately, and join their packets without encoding again."""

import secrets
from contextlib import closing, suppress
from dataclasses import dataclass
from io import BytesIO
from itertools import chain, pairwise
from pathlib import Path

import av

from unshade.core.atomic import atomic_output
from unshade.media.journal import Journal, read_packets
from unshade.media.retry import OutputRequirements, RetryError
from unshade.media.video_track import add_video_stream, encode_frame
from unshade.media.video_writer import open_writer
from unshade.runtime.files.encoding import FormatChangeError, ResultEncoding
from unshade.runtime.files.jobs import Job
from unshade.runtime.files.options import ConversionOptions
from unshade.runtime.files.sources import check_source, open_source
from unshade.runtime.files.stages import CorrectedFrame, FrameWindow, WindowError, correct_frames
from unshade.runtime.files.video import describe_damage
from unshade.runtime.pipeline.look_ahead import LEAD_IN_FRAMES, LOOK_AHEAD_FRAMES
from unshade.runtime.stream import Stream

SEGMENT_FRAMES = 300
"""The usual length of a segment. It does not depend on the cluster, so that a rerun on another one can reuse them."""


class IrregularVideoError(Exception):
    """The video is damaged, changes its format, or has other frames than its packets imply; it must be read whole."""


@dataclass(frozen=True, kw_only=True)
class Segment:
    """`frame_count` consecutive frames, which `window` selects."""

    window: FrameWindow
    frame_count: int


def plan_segments(job: Job, options: ConversionOptions) -> list[Segment]:
    """Split a job's video, without decoding it.

    Args:
        job: a job whose source is a video or an image sequence.
        options: the settings of the run.

    Returns:
        Two or more segments, or none if the job is short or cannot be split.

    Raises:
        ConfigError: `options` do not suit the source.
        MediaError: the source cannot be opened.
        ValueError: the output's container cannot hold the video.
    """
    # An AVI's frame positions depend on all earlier frames.
    if job.writes_frames or job.passes or job.destination.suffix.lower() == ".avi":
        return []
    with open_source(job, options) as source:
        encoding = ResultEncoding(source, job, options)
        check_source(source, job, options, encoding.encoder.name)
        with av.open(BytesIO(), "w", encoding.muxer) as container:  # It fails now if it will fail later.
            add_video_stream(container, source, encoding.encoder, options.view, source.rate)
        timestamps = source.scan_timestamps()
    segment_count = round(len(timestamps) / SEGMENT_FRAMES)
    if segment_count < 2:
        return []
    segments = []
    for start, end in pairwise(len(timestamps) * index // segment_count for index in range(segment_count + 1)):
        context_index = max(0, start - LEAD_IN_FRAMES)
        window = FrameWindow(
            context_index=context_index,
            context_pts=timestamps[context_index],
            first_pts=timestamps[start],
            last_pts=timestamps[end - 1],
            context_end_pts=timestamps[min(end + LOOK_AHEAD_FRAMES, len(timestamps)) - 1],
        )
        segments.append(Segment(window=window, frame_count=end - start))
    return segments


def is_segment_stored(segment: Segment, path: Path) -> bool:
    """Return True if the journal at `path` holds every frame of `segment`."""
    return len(Journal(path).timestamps) == segment.frame_count


def encode_segment(stream: Stream, job: Job, options: ConversionOptions, segment: Segment, path: Path) -> None:
    """Correct and encode one segment.

    Args:
        stream: a new stream for `job`.
        job: the job.
        options: the settings of the run.
        segment: the frames.
        path: the journal to write, which appears when it is complete.

    Raises:
        IrregularVideoError: the segment cannot be joined to the others.
        UnshadeError: a mask or an area does not suit the source.
    """
    window = segment.window
    # A worker that was given up for lost may still be writing the same segment.
    journal = Journal(path.with_suffix(f".{secrets.token_hex(6)}"))
    frame_count = 0
    with open_source(job, options) as source:
        encoding = ResultEncoding(source, job, options)
        with av.open(BytesIO(), "w", encoding.muxer) as container:
            track = add_video_stream(container, source, encoding.encoder, options.view, source.rate)

            def record_frame(frame: av.VideoFrame | None) -> None:
                for packet in encode_frame(track, frame):
                    journal.add_packet(packet)

            if window.context_index:
                for _ in source.skip_frames(window.context_pts or 0, window.context_index, keeps_packets=False):
                    pass
            journal.start_recording(0)
            try:
                with closing(
                    correct_frames(stream, source, encoding.convert_frame, window, view=options.view)
                ) as items:
                    for item in items:
                        if isinstance(item, CorrectedFrame):
                            journal.add_frame(item.frame.pts or 0, item.frame.pts or 0)
                            record_frame(item.frame)
                            frame_count += 1
                record_frame(None)
            except (FormatChangeError, WindowError):
                raise IrregularVideoError from None
            finally:
                journal.stop_recording()
        if source.has_errors or frame_count != segment.frame_count or not is_segment_stored(segment, journal.path):
            raise IrregularVideoError
    journal.path.replace(path)


def join_segments(job: Job, options: ConversionOptions, journals: dict[Segment, Path]) -> None:
    """Write a job's output from the journals of all its segments, and from the other tracks of its source.

    Args:
        job: a job whose output the caller has locked.
        options: the settings of the run.
        journals: the journal of each segment, in order.

    Raises:
        IrregularVideoError: the source is damaged, or has frames that no segment holds.
        OutputError: the output cannot be written.
    """
    requirements = OutputRequirements()
    with atomic_output(job.destination, overwrite=options.overwrite, is_locked=True) as path:
        while True:
            with suppress(RetryError):
                _write_output(path, job, options, journals, requirements)
                return


def _write_output(
    path: Path, job: Job, options: ConversionOptions, journals: dict[Segment, Path], requirements: OutputRequirements
) -> None:
    frame_count = sum(segment.frame_count for segment in journals)
    last_pts = int(list(journals)[-1].window.last_pts)
    with open_source(job, options) as source:
        encoding = ResultEncoding(source, job, options)
        with open_writer(path, encoding.muxer, source, encoding.encoder, options.view, requirements) as writer:
            packets = (read_packets(journal, segment.frame_count) for segment, journal in journals.items())
            writer.add_stored_packets(chain.from_iterable(packets))
            for packet in source.skip_frames(last_pts, frame_count - 1, keeps_packets=True):
                writer.write(packet)
            for item in source:
                if not isinstance(item, av.VideoFrame):
                    writer.write(item)
        if describe_damage(source, writer.count_audio_errors()) or source.frames_read != frame_count:
            raise IrregularVideoError
