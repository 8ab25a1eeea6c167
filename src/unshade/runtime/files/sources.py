"""Open the video or the image sequence that a job reads."""

from contextlib import AbstractContextManager

from unshade.core.parallel import count_available_cpus
from unshade.errors import ConfigError
from unshade.media.sequence_io import open_sequence, parse_rate
from unshade.media.side_data import check_dolby_vision, list_dropped_side_data
from unshade.media.source_log import get_source_logger
from unshade.media.video_reader import ELEMENTARY_STREAM_FORMATS, VideoReader, open_video
from unshade.media.video_source import Trim, VideoSource
from unshade.runtime.files.jobs import Job
from unshade.runtime.files.options import ConversionOptions

logger = get_source_logger(__name__)


def open_source(job: Job, options: ConversionOptions) -> AbstractContextManager[VideoSource]:
    """Return a context manager that yields the part of the source of `job` that `options` select.

    Raises:
        ConfigError: `options.rate` is invalid, or `options.start` is after the last frame.
        MediaError: no frame can be read.
    """
    rate = options.rate
    trim = Trim(options.start, options.duration)
    # Each decoding thread buffers its own frames, and the other stages need at least half of the CPUs.
    threads = max(1, count_available_cpus() // 2)
    if job.frames:
        keeps_images = job.writes_frames or job.is_image
        return open_sequence(job.frames, parse_rate(rate), trim, threads=threads, keeps_images=keeps_images)
    return open_video(job.source, trim, threads=threads, rate=parse_rate(rate) if rate else None)


def check_source(source: VideoSource, job: Job, options: ConversionOptions, encoder_name: str | None) -> None:
    """Check that a source can be converted, and log the side data that is dropped.

    Args:
        source: the open source of `job`.
        job: the job.
        options: the settings of the run.
        encoder_name: the result's encoder, or None for images.

    Raises:
        ConfigError: `options.rate` is set for a video that has its own timing.
        ValueError: the source is Dolby Vision profile 5.
    """
    if not isinstance(source, VideoReader):
        return
    if options.rate and source.demuxer not in ELEMENTARY_STREAM_FORMATS and not job.relative_path:
        raise ConfigError("`rate` is for an image sequence or a bare stream; a video keeps its own timing")
    check_dolby_vision(source)
    if options.view != "matte":
        for message in list_dropped_side_data(source, encoder_name):
            logger.warning(message)
