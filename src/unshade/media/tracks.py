"""Copy audio, subtitles, attachments and cover art to an output, or convert what its container cannot hold."""

import math
from fractions import Fraction
from typing import Any

import av
from av.container import OutputContainer

from unshade.media.audio_tracks import MAX_DRIFT_SECONDS, ConvertedAudio, get_adts_configuration
from unshade.media.retry import OutputRequirements, RetryError
from unshade.media.source_log import get_source_logger
from unshade.media.video_reader import MAX_PRIMING_SECONDS

MPEGTS_AUDIO_CODECS = ("aac", "mp3", "mp2", "ac3", "eac3", "dts", "opus")
"""The MPEG-TS muxer accepts any other codec, but stores it as unplayable data."""
AVI_AUDIO_PREFIXES = ("aac", "mp3", "mp2", "ac3", "dts", "pcm_", "adpcm_")
STALE_TAG_PREFIXES = (
    *("encoder", "major_brand", "minor_version", "compatible_brands", "alpha_mode"),
    *("duration", "bps", "number_of_", "_stat"),
)
TEXT_SUBTITLE_CODECS = {"mp4": "mov_text", "mov": "mov_text", "webm": "webvtt", "matroska": "ass"}

logger = get_source_logger(__name__)


class CopiedTrack:
    """Muxes packets unchanged into `stream` of `container`, with `origin` seconds subtracted from their timestamps."""

    def __init__(self, container: OutputContainer, stream: av.stream.Stream, origin: Fraction) -> None:
        self.container = container
        self.stream = stream
        self.origin = origin
        self._last_dts: int | None = None

    def write(self, packet: "av.Packet[Any]") -> None:
        """Mux one `packet` of the input's track."""
        shift = round(self.origin / packet.time_base)
        if packet.dts is not None:
            # Every muxer rejects a decreasing DTS, and all but Matroska's reject a repeated one.
            is_strict = self.container.format.name not in ("matroska", "webm")
            step = math.ceil((self.stream.time_base or packet.time_base) / packet.time_base) if is_strict else 0
            self._last_dts = packet.dts if self._last_dts is None else max(packet.dts, self._last_dts + step)
            shift -= self._last_dts - packet.dts
            packet.dts -= shift
        if packet.pts is not None:
            packet.pts -= shift
        packet.stream = self.stream
        self.container.mux(packet)


class CopiedAudio(CopiedTrack):
    """Copies audio for as long as the copy plays correctly, and otherwise asks for the track to be converted."""

    def __init__(
        self, container: OutputContainer, source: av.AudioStream, origin: Fraction, requirements: OutputRequirements
    ) -> None:
        super().__init__(container, container.add_stream_from_template(source), origin)
        self._requirements = requirements
        self._muxer = container.format.name
        self._has_fixed_configuration = source.codec_context.name == "aac" and self._muxer != "mpegts"
        self._configuration = requirements.aac_configurations.get(source.index)
        self._duration = Fraction(0)
        self._adts_filter = None
        context = self.stream.codec_context
        assert context is not None
        if self._configuration:
            self._adts_filter = av.BitStreamFilterContext("aac_adtstoasc", source)
            context.extradata = self._configuration
        elif self._muxer == "avi" and self._has_fixed_configuration and not context.extradata:
            context.extradata = bytes(2)  # A placeholder, until the first packet causes a retry.
        # The padding includes what an edit list hid, which the reader has dropped.
        if getattr(context, "initial_padding", 0) > MAX_PRIMING_SECONDS * source.codec_context.rate:
            context.initial_padding = 0

    def write(self, packet: "av.Packet[Any]") -> None:
        """Mux one `packet` of the input's track.

        Raises:
            RetryError: AAC changes its sample rate or channels, or an AVI's audio has a gap or starts late.
        """
        if self._has_fixed_configuration and (configuration := get_adts_configuration(packet)):
            if self._configuration not in (None, configuration):
                self._request_conversion(packet)
            self._configuration = configuration
            if self._muxer == "avi" and not self._adts_filter:  # AVI needs the configuration in its header.
                self._requirements.aac_configurations[packet.stream_index] = configuration
                raise RetryError
        if self._muxer == "avi":
            # AVI has no timestamps: a packet is played when those before it end.
            drift = (packet.pts or packet.dts or 0) * packet.time_base - self.origin - self._duration
            if drift < -MAX_DRIFT_SECONDS / 2 and not self._duration:
                return
            if abs(drift) > MAX_DRIFT_SECONDS or not packet.duration:
                self._request_conversion(packet)
            self._duration += (packet.duration or 0) * packet.time_base
            packet.pts = None
            packet.dts = None
        for filtered in self._adts_filter.filter(packet) if self._adts_filter else [packet]:
            super().write(filtered)

    def _request_conversion(self, packet: "av.Packet[Any]") -> None:
        self._requirements.converted_tracks |= {packet.stream_index}
        raise RetryError


class ConvertedSubtitles(CopiedTrack):
    """Re-encodes text subtitles with the container's codec in `TEXT_SUBTITLE_CODECS`."""

    def __init__(self, container: OutputContainer, source: Any, origin: Fraction) -> None:
        stream: Any = container.add_stream(TEXT_SUBTITLE_CODECS[container.format.name], time_base=Fraction(1, 1000))
        source.codec_context.open(strict=False)
        stream.codec_context.subtitle_header = source.codec_context.subtitle_header
        super().__init__(container, stream, origin)
        self._decoder = source.codec_context
        self._encoder = stream.codec_context

    def write(self, packet: "av.Packet[Any]") -> None:
        cue = self._decoder.decode2(packet)
        if cue is not None and any(line.dialogue for line in cue):
            encoded = self._encoder.encode_subtitle(cue)
            for name in ("time_base", "pts", "dts", "duration"):
                setattr(encoded, name, getattr(packet, name))
            super().write(encoded)


Track = CopiedTrack | ConvertedAudio


def add_cover_art(container: OutputContainer, source: Any, image_data: bytes) -> "av.Packet[Any] | None":
    """Add cover art to an output, or log a warning if the container cannot hold it.

    Args:
        container: the output, whose header is not yet written.
        source: the input's cover art track.
        image_data: the encoded image.

    Returns:
        For MP4, a packet that the caller must mux after the header; otherwise None.
    """
    image_format = {"mjpeg": "jpeg"}.get(source.codec_context.name, source.codec_context.name)
    if container.format.name == "matroska":
        container.add_attachment(
            source.metadata.get("filename", f"cover.{image_format}"), f"image/{image_format}", image_data
        )
    elif (
        container.format.name == "mp4"
        and image_format in ("jpeg", "png")
        and "tags" not in container.container_options["movflags"]
    ):
        packet: av.Packet[Any] = av.Packet(image_data)
        packet.stream = container.add_stream_from_template(source)
        packet.stream.disposition = source.disposition
        packet.pts = 0
        packet.dts = 0
        return packet
    else:
        logger.warning("its cover art is not copied to %s", container.format.name)
    return None


def add_track(
    container: OutputContainer, source: av.stream.Stream, origin: Fraction, requirements: OutputRequirements
) -> Track | None:
    """Add an output track for one of the input's. A warning is logged if it is converted or dropped.

    Args:
        container: the output, whose header is not yet written.
        source: an input track other than the video.
        origin: the seconds to subtract from its timestamps.
        requirements: lists the audio tracks that earlier attempts could not copy.

    Returns:
        The track's writer, or None if `container` cannot hold the track.
    """
    muxer = container.format.name
    codec = source.codec_context.codec.canonical_name if source.codec_context else source.name
    track: Track
    can_copy = source.index not in requirements.converted_tracks and _can_copy(container, source, codec)
    # A broadcast may declare an audio track and send nothing in it.
    has_audio = getattr(source.codec_context, "rate", 0) and muxer != "yuv4mpegpipe"
    if can_copy and source.type != "audio":
        track = CopiedTrack(container, container.add_stream_from_template(source), origin)
    elif isinstance(source, av.AudioStream) and has_audio and can_copy:
        track = CopiedAudio(container, source, origin, requirements)
    elif isinstance(source, av.AudioStream) and has_audio:
        track = ConvertedAudio(container, source, origin)
        output_codec = track.stream.codec_context.codec.canonical_name
        if (codec, source.codec_context.rate) != (output_codec, track.stream.codec_context.rate) or muxer != "mxf":
            logger.warning(
                "audio track %d was converted from %s to %s for %s", source.index, codec, output_codec, muxer
            )
    elif (
        source.type == "subtitle"
        and muxer in TEXT_SUBTITLE_CODECS
        and source.codec_context
        and source.codec_context.codec.text_sub
    ):
        track = ConvertedSubtitles(container, source, origin)
        output_codec = TEXT_SUBTITLE_CODECS[muxer]
        logger.warning("subtitle track %d was converted from %s to %s for %s", source.index, codec, output_codec, muxer)
    else:
        if "timecode" not in source.metadata:  # The muxer recreates a timecode track from the video's metadata.
            logger.warning(
                "%s track %d (%s) is not copied to %s", source.type, source.index, codec or "unknown codec", muxer
            )
        return None
    track.stream.metadata.update(filter_metadata(source.metadata))
    track.stream.disposition = source.disposition
    return track


def filter_metadata(metadata: dict[str, str]) -> dict[str, str]:
    """Return `metadata` without the tags that describe the input's encoding rather than its content."""
    return {key: value for key, value in metadata.items() if not key.lower().startswith(STALE_TAG_PREFIXES)}


def _can_copy(container: OutputContainer, source: av.stream.Stream, codec: str | None) -> bool:
    muxer = container.format.name
    if source.type == "attachment":
        return muxer == "matroska"
    if source.type not in ("audio", "subtitle") or source.codec_context is None:
        return False
    if muxer == "mxf":  # It has no timestamps, so its audio is aligned and padded sample by sample.
        return False
    if muxer == "mpegts":
        return codec in (*MPEGTS_AUDIO_CODECS, "dvb_subtitle")
    if muxer == "avi" and not str(codec).startswith(AVI_AUDIO_PREFIXES):
        return False
    if muxer == "mp4" and str(codec).startswith("pcm_"):
        return False  # Recently standardised, but older players decode it as 16-bit and play noise.
    if (muxer, codec) in (("mov", "opus"), ("mov", "flac"), ("mov", "vorbis"), ("mp4", "vorbis")):
        return False  # Listed by the muxer, but rejected by it or by players.
    return source.codec_context.name in container.supported_codecs or codec in container.supported_codecs
