"""Choose the encoder of a job's video output, and convert frames for it."""

from dataclasses import replace
from pathlib import Path

import av

from unshade.media.av_frames import UNSPECIFIED
from unshade.media.encoders import EncoderConfig, choose_encoder
from unshade.media.file_types import MUXERS, PIPE, STREAMABLE_SUFFIXES
from unshade.media.frame_converter import FrameConverter
from unshade.media.frame_format import FrameFormat, describe_frame
from unshade.media.icc import convert_to_srgb
from unshade.media.passes import PassName
from unshade.media.source_log import get_source_logger
from unshade.media.video_source import VideoSource
from unshade.media.video_track import get_output_size
from unshade.runtime.files.jobs import Job
from unshade.runtime.files.options import ConversionOptions

logger = get_source_logger(__name__)


class FormatChangeError(Exception):
    """A frame needs a larger format than the first frame."""


def get_muxer(destination: Path, options: ConversionOptions) -> str:
    """Return FFmpeg's name for the container of `destination`, which for `PIPE` is in `options`."""
    return MUXERS[(options.suffix or STREAMABLE_SUFFIXES[0]) if destination == PIPE else destination.suffix.lower()]


class ResultEncoding:
    """The encoder of a job's result.

    Args:
        source: the open source.
        job: the job.
        options: the settings of the run.
        frame_format: a format that holds every frame, if the first frame's is known not to.

    Attributes:
        muxer: FFmpeg's name for the container.
        encoder: the encoder's configuration.

    Raises:
        ConfigError: an option of the encoder is invalid.
        ValueError: the codec cannot be used with the container or the size.
    """

    def __init__(
        self, source: VideoSource, job: Job, options: ConversionOptions, frame_format: FrameFormat | None = None
    ) -> None:
        self._source = source
        self._source_format = frame_format or describe_frame(source.first, source)
        self._checks_format = frame_format is None
        self._can_restart = not job.uses_pipe
        self.muxer = get_muxer(job.destination, options)
        self.encoder = _choose_encoder(self.muxer, source, self._source_format, options)
        self._converter = FrameConverter(self.encoder.frame_format)

    def convert_frame(self, frame: av.VideoFrame) -> av.VideoFrame:
        """Return the source's latest `frame` in the encoder's format.

        Raises:
            FormatChangeError: the format cannot hold the frame, and the job can start again with one that does.
        """
        if self._checks_format and not self._source_format.can_hold_frame(frame):
            if self._can_restart:
                raise FormatChangeError
            logger.warning("its format changes, and a pipe cannot start again, so all frames get the first one's")
            self._checks_format = False
        ratio = self._source.get_sample_aspect_ratio(frame)
        if profile := self._source.get_icc_profile(frame):
            frame = convert_to_srgb(frame, profile)
        return self._converter.convert_frame(frame, ratio)


def choose_pass_encoder(
    name: PassName, muxer: str, source: VideoSource, frame_format: FrameFormat, options: ConversionOptions | None
) -> EncoderConfig:
    """Choose the encoder of a pass that is written as a video.

    Args:
        name: the pass.
        muxer: FFmpeg's name for its container.
        source: the open source.
        frame_format: the format of the result's frames.
        options: the settings of the result if it has the same container, and otherwise None.

    Returns:
        FFV1 with 16-bit RGB for the gain; for the matte, what the result would get if it were opaque 4:2:0.
    """
    frame_format = replace(frame_format, is_transparent=False, color_trc=UNSPECIFIED, color_primaries=UNSPECIFIED)
    if name == "gain":
        frame_format = replace(frame_format, pixel_format=av.VideoFormat("gbrp16le"))
        return _choose_encoder(muxer, source, frame_format, ConversionOptions(codec="ffv1"))
    matte_format = replace(
        describe_frame(av.VideoFrame(frame_format.width, frame_format.height), source),
        sample_aspect_ratio=frame_format.sample_aspect_ratio,
        field_order=frame_format.field_order,
    )
    return _choose_encoder(muxer, source, matte_format, replace(options or ConversionOptions(), view="result"))


def _choose_encoder(
    muxer: str, source: VideoSource, frame_format: FrameFormat, options: ConversionOptions
) -> EncoderConfig:
    return choose_encoder(
        muxer,
        frame_format,
        get_output_size(frame_format.width, frame_format.height, source, options.view),
        codec=options.codec,
        crf=options.crf,
        preset=options.preset,
        options=dict(options.encoder_options),
        source_codec=source.codec,
    )
