"""Re-encode audio that cannot be copied, and parse AAC's ADTS headers."""

import math
from fractions import Fraction
from typing import Any

import av
import numpy as np
from av.container import OutputContainer

MAX_DRIFT_SECONDS = Fraction(1, 25)
"""How far audio may be from its timestamp before silence is inserted or samples are dropped."""
MAX_SILENCE_SECONDS = 3600
ENCODERS = {"webm": "libopus", "avi": "pcm_s16le", "mxf": "pcm_s24le"}
"""By muxer, where it is not AAC. AVI cannot compensate for an encoder's delay, and MXF holds only PCM."""


def get_adts_configuration(packet: "av.Packet[Any]") -> bytes | None:
    """Return the AudioSpecificConfig that is equivalent to an AAC `packet`'s ADTS header, or None if it has none."""
    header = bytes(memoryview(packet)[:4])
    if len(header) < 4 or header[0] != 0xFF or header[1] & 0xF6 != 0xF0:
        return None
    object_type = (header[2] >> 6) + 1
    rate_index = (header[2] >> 2) & 15
    channel_configuration = (header[2] & 1) << 2 | header[3] >> 6
    return (object_type << 11 | rate_index << 7 | channel_configuration << 3).to_bytes(2, "big")


class ConvertedAudio:
    """Decodes packets and encodes them again, `origin` seconds earlier, with silence in their gaps.

    Attributes:
        error_count: the number of packets, after the first valid one, that could not be decoded.
    """

    def __init__(self, container: OutputContainer, source: av.AudioStream, origin: Fraction) -> None:
        muxer = container.format.name
        channel_count = source.codec_context.channels
        self._rate = 48000 if muxer in ("webm", "mxf") else min(source.codec_context.rate, 96000)
        stream = container.add_stream(
            ENCODERS.get(muxer, "aac"), self._rate, layout=f"{channel_count}c", bit_rate=96000 * channel_count
        )
        assert isinstance(stream, av.AudioStream)
        self.stream = stream
        self.error_count = 0
        self._container = container
        self._source = source
        self._origin = origin
        self._input_format: tuple[str, str, int] | None = None
        self._resampler = self._create_resampler()
        self._next_sample = 0 if muxer in ("avi", "mxf") else None  # These have no timestamps.

    def write(self, packet: "av.Packet[Any] | None") -> None:
        """Convert one `packet` of the input's track; None drains the decoder."""
        try:
            frames = self._source.decode(packet)
        except av.FFmpegError:
            if self._input_format:
                self.error_count += 1
            return
        for frame in frames:
            input_format = (frame.format.name, frame.layout.name, frame.sample_rate)
            if input_format != self._input_format:
                self._encode_frames(self._resampler.resample(None))
                self._resampler = self._create_resampler()
                self._input_format = input_format
            if frame.pts is None or self._align_frame(frame.pts * self._source.time_base - self._origin):
                frame.pts = None
                self._encode_frames(self._resampler.resample(frame))

    def finish(self, min_seconds: Fraction) -> None:
        """Flush the decoder, the resampler and the encoder, and pad the track with silence to `min_seconds`."""
        self.write(None)
        self._encode_frames(self._resampler.resample(None))
        if min_seconds:
            self._encode_silence(math.ceil(min_seconds * self._rate) - (self._next_sample or 0))
        self._container.mux(self.stream.encode(None))

    def _create_resampler(self) -> av.AudioResampler:
        return av.AudioResampler("flt", self.stream.codec_context.layout, self._rate)

    def _align_frame(self, time: Fraction) -> bool:
        """Fill the gap before a frame that starts at `time`. Return False if it overlaps, and must be dropped."""
        if self._next_sample is None:
            self._next_sample = round(time * self._rate)
        gap = time - Fraction(self._next_sample, self._rate)
        if MAX_DRIFT_SECONDS / 2 < gap < MAX_SILENCE_SECONDS:
            self._encode_silence(round(gap * self._rate))
        return gap > -MAX_DRIFT_SECONDS

    def _encode_silence(self, sample_count: int) -> None:
        layout = self.stream.codec_context.layout
        for start in range(0, sample_count, self._rate):
            samples = np.zeros((1, min(self._rate, sample_count - start) * layout.nb_channels), np.float32)
            self._encode_frames([av.AudioFrame.from_ndarray(samples, "flt", layout.name)])

    def _encode_frames(self, frames: list[av.AudioFrame]) -> None:
        for frame in frames:
            frame.sample_rate = self._rate
            frame.time_base = Fraction(1, self._rate)
            frame.pts = self._next_sample or 0
            self._next_sample = frame.pts + frame.samples
            self._container.mux(self.stream.encode(frame))
