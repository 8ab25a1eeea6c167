"""Convert a video or an image sequence, from where an interrupted run of the same job stopped."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import av

from unshade.core.atomic import atomic_output
from unshade.errors import MediaError, OutputError, UnshadeError
from unshade.media.file_types import PIPE
from unshade.media.frame_format import describe_frame, find_common_format
from unshade.media.frame_images import convert_for_image_output
from unshade.media.passes import PassName
from unshade.media.retry import OutputRequirements, RetryError
from unshade.media.sequence_patterns import is_pattern, list_pattern_files
from unshade.media.source_log import get_source_logger
from unshade.media.video_source import VideoSource
from unshade.media.video_writer import open_writer
from unshade.runtime.files.encoding import FormatChangeError, ResultEncoding, choose_pass_encoder, get_muxer
from unshade.runtime.files.jobs import Job
from unshade.runtime.files.options import ConversionOptions, ModelSpec
from unshade.runtime.files.outputs import ImageOutput, Output, VideoOutput
from unshade.runtime.files.report import FrameCallback, FrameStatistics
from unshade.runtime.files.resume import WorkDirectory, compute_fingerprint, open_work_directory
from unshade.runtime.files.salvage import save_salvaged_output
from unshade.runtime.files.sources import check_source, open_source
from unshade.runtime.files.stages import CorrectedFrame, FrameWindow, WindowError, correct_frames
from unshade.runtime.pipeline.look_ahead import LEAD_IN_FRAMES
from unshade.runtime.stream import Stream

logger = get_source_logger(__name__)


@dataclass(frozen=True, kw_only=True)
class _Target:
    """An output that is being written to `temporary_path`. `pass_name` is None for the result."""

    destination: Path
    pass_name: PassName | None
    temporary_path: Path
    writes_frames: bool
    work_directory: WorkDirectory | None

    @property
    def frame_directory(self) -> Path:
        return self.work_directory.get_path("frames") if self.work_directory else self.temporary_path


def convert_video(
    stream: Stream, job: Job, options: ConversionOptions, spec: ModelSpec, on_progress: FrameCallback
) -> FrameStatistics:
    """Correct a job's frames and write them. The caller holds the lock of each output.

    Args:
        stream: corrects the frames.
        job: a video or an image sequence to read, and a video, a pattern or one frame to write.
        options: the settings of the run.
        spec: the model of `stream`.
        on_progress: called after each frame is written.

    Returns:
        The numbers of frames that were written and resumed.

    Raises:
        ConfigError: `options` do not suit the source.
        MediaError: the source cannot be read completely. What can be read of it is kept under another name.
        OutputError: the output cannot be written.
    """
    fingerprint = None if job.uses_pipe or job.is_image else compute_fingerprint(job, options, spec)
    with ExitStack() as stack:
        targets = []
        for pass_name, destination in job.outputs:
            directory = stack.enter_context(open_work_directory(destination, fingerprint)) if fingerprint else None
            temporary_path = PIPE
            if destination != PIPE:
                temporary_path = stack.enter_context(
                    atomic_output(destination, overwrite=options.overwrite, is_locked=True)
                )
            writes_frames = is_pattern(destination) and not job.is_image
            targets.append(
                _Target(
                    destination=destination,
                    pass_name=pass_name,
                    temporary_path=temporary_path,
                    writes_frames=writes_frames,
                    work_directory=directory,
                )
            )
        conversion = _VideoConversion(stream, job, options, targets, on_progress)
        with translate_write_errors(job.destination):
            damage = conversion.write_outputs()
        written_names = {}
        for target in targets:
            if target.writes_frames:
                target.frame_directory.rename(target.temporary_path)
                written_names[target.destination] = {path.name for path in target.temporary_path.iterdir()}
        if damage and (job.destination == PIPE or job.is_image):
            raise MediaError(f"{job.source}: {damage}")
        if damage:
            salvage_path = save_salvaged_output(targets[0].temporary_path, job, options)
            raise MediaError(f"{job.source}: {damage}; they are in {salvage_path}")
    for pattern, names in written_names.items() if options.overwrite else ():
        _delete_older_frames(pattern, names, options)
    return conversion.statistics


def _delete_older_frames(pattern: Path, written_names: set[str], options: ConversionOptions) -> None:
    stale_paths = [path for path in list_pattern_files(pattern).values() if path.name not in written_names]
    if stale_paths and (options.start or options.duration):
        logger.warning("%d older frames of %s lie outside the trimmed part and are kept", len(stale_paths), pattern)
    else:
        for path in stale_paths:
            path.unlink()


@contextmanager
def translate_write_errors(destination: Path) -> Iterator[None]:
    """Convert an encoder's or a muxer's exception in the block to an `OutputError` for `destination`."""
    try:
        yield
    except (OSError, UnshadeError):
        raise
    except (av.FFmpegError, ValueError) as error:
        cause = str(error)
        if isinstance(error, av.FFmpegError):
            cause = error.log[2].strip() if error.log else str(error.strerror)
        raise OutputError(f"{destination}: cannot be written with these settings: {cause}") from error


def describe_damage(source: VideoSource, audio_error_count: int) -> str | None:
    """Log the warnings of a `source` that has been read to its end, and return a description of its damage or None."""
    for message in source.list_warnings():
        logger.warning(message)
    if not (damage := source.describe_corruption()) and audio_error_count:
        return f"is damaged: {source.frames_read} frames were read, but {audio_error_count} audio packets were lost"
    return damage


class _VideoConversion:
    """One job, which starts again if a header that it has written turns out to be unsuitable."""

    def __init__(
        self, stream: Stream, job: Job, options: ConversionOptions, targets: list[_Target], on_progress: FrameCallback
    ) -> None:
        self.statistics = FrameStatistics()
        self._stream = stream
        self._job = job
        self._options = options
        self._targets = targets
        self._on_progress = on_progress
        self._requirements = OutputRequirements()
        self._resumed_counts: dict[Path, int] = {}

    def write_outputs(self) -> str | None:
        """Write every target, and return a description of the source's damage, or None."""
        while True:
            try:
                return self._attempt_conversion()
            except RetryError:
                if self._job.uses_pipe:
                    raise ValueError("its audio or its frame rate needs a second pass; use files, not pipes") from None
            except FormatChangeError:
                with open_source(self._job, self._options) as source:
                    self._requirements.frame_format = find_common_format(source)
            except WindowError:
                self._resumed_counts.clear()
                for directory in filter(None, (target.work_directory for target in self._targets)):
                    directory.delete_directory()
            self._stream.reset()

    def _attempt_conversion(self) -> str | None:
        job = self._job
        with open_source(job, self._options) as source:
            encoding = None
            if not (job.writes_frames or job.is_image):
                encoding = ResultEncoding(source, job, self._options, self._requirements.frame_format)
            check_source(source, job, self._options, encoding.encoder.name if encoding else None)
            with ExitStack() as stack:
                outputs = [self._open_output(stack, target, source, encoding) for target in self._targets]
                self._write_frames(source, outputs, encoding)
            if job.is_image:
                return "is damaged at that frame" if source.has_errors else None
            audio_error_count = outputs[0].writer.count_audio_errors() if isinstance(outputs[0], VideoOutput) else 0
            return describe_damage(source, audio_error_count)

    def _open_output(
        self, stack: ExitStack, target: _Target, source: VideoSource, encoding: ResultEncoding | None
    ) -> Output:
        job = self._job
        options = self._options
        requirements = self._requirements
        journal_path = None
        if target.work_directory:
            frame_format = requirements.frame_format
            format_key = frame_format and (frame_format.pixel_format.name, frame_format.width, frame_format.height)
            journal_path = target.work_directory.get_path(format_key, requirements.rate_multiplier)
        output: Output
        if target.writes_frames or job.is_image:
            first_number = min(list_pattern_files(job.source), default=1) if is_pattern(job.source) else 1
            output = ImageOutput(
                target.temporary_path if job.is_image else target.frame_directory / target.destination.name,
                source,
                first_number=None if job.is_image else first_number + source.skipped_frames,
                view=options.view,
                pass_name=target.pass_name,
                journal_path=journal_path,
            )
        else:
            muxer = get_muxer(target.destination, options)
            if target.pass_name:
                frame_format = encoding.encoder.frame_format if encoding else describe_frame(source.first, source)
                shared_options = options if encoding and encoding.muxer == muxer else None
                encoder = choose_pass_encoder(target.pass_name, muxer, source, frame_format, shared_options)
            else:
                assert encoding
                encoder = encoding.encoder
            view = "matte" if target.pass_name else options.view
            writer = stack.enter_context(open_writer(target.temporary_path, muxer, source, encoder, view, requirements))
            output = VideoOutput(writer, encoder, target.pass_name, journal_path)
        if output.journal:
            stack.callback(output.journal.stop_recording)
        return output

    def _write_frames(self, source: VideoSource, outputs: list[Output], encoding: ResultEncoding | None) -> None:
        journals = [output.journal for output in outputs if output.journal]
        stored_count = 0
        resumed_count = 0
        window = FrameWindow(context_end_pts=-math.inf) if self._job.is_image else FrameWindow()
        if journals:
            stored_count = max(set.intersection(*(journal.list_resumable_counts() for journal in journals)))
            # Frames from an earlier attempt of this run are reused too, but are not counted as resumed.
            resumed_count = min(stored_count, self._resumed_counts.setdefault(journals[0].path, stored_count))
        if stored_count:
            timestamps = journals[0].timestamps
            context_index = max(0, stored_count - LEAD_IN_FRAMES)
            context_pts = timestamps[context_index]
            first_pts = timestamps[stored_count - 1] + 1
            window = FrameWindow(context_index=context_index, context_pts=context_pts, first_pts=first_pts)
            for output in outputs:
                output.restore_frames(stored_count)
            for packet in source.skip_frames(context_pts, context_index, keeps_packets=True):
                outputs[0].write_packet(packet)
        frame_count = stored_count
        frame_total = source.estimate_frame_count()
        convert = encoding.convert_frame if encoding else convert_for_image_output
        passes = [name for name, _ in self._job.passes]
        items = correct_frames(self._stream, source, convert, window, view=self._options.view, passes=passes)
        with closing(items):
            for item in items:
                if not isinstance(item, CorrectedFrame):
                    outputs[0].write_packet(item)
                    continue
                if frame_count == stored_count:
                    self._start_recording(outputs, stored_count)
                for journal in journals if source.has_errors else ():
                    journal.stop_recording()  # A resumed run must meet the damage again, in order to report it.
                for output in reversed(outputs):  # Writing the result may change its frame's timestamp.
                    output.write_frame(item)
                frame_count += 1
                if not self._job.is_image:
                    self._on_progress(frame_count, frame_total)
        self.statistics.resumed_count = resumed_count
        self.statistics.written_count = frame_count - resumed_count

    def _start_recording(self, outputs: list[Output], stored_count: int) -> None:
        for target, output in zip(self._targets, outputs, strict=True):
            if target.work_directory and output.journal:
                target.work_directory.claim_directory()
                output.journal.start_recording(stored_count)
