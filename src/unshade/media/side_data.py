"""Report a video's side data that re-encoding does not preserve."""

import av
from av.stream import Disposition

from unshade.media.video_reader import VideoReader

DOLBY_VISION_IPT_PROFILE = 5
CAPTION_ENCODERS = ("libx264", "libx264rgb", "h264_nvenc", "hevc_nvenc")
MULTILAYER = getattr(Disposition, "multilayer", 0)


def check_dolby_vision(reader: VideoReader) -> None:
    """Reject a video whose base layer is neither YUV nor RGB.

    Raises:
        ValueError: `reader` holds Dolby Vision profile 5, which would come out green and purple.
    """
    if reader.decoder.side_data.get("dovi_conf", bytes(3))[2] == DOLBY_VISION_IPT_PROFILE:
        raise ValueError("Dolby Vision profile 5 has no HDR10 or HLG base layer; convert it to one of those first")


def list_dropped_side_data(reader: VideoReader, encoder_name: str | None) -> list[str]:
    """Return a message for each type of side data that is dropped.

    Args:
        reader: the source.
        encoder_name: the output's encoder, or None for an image sequence.
    """
    frame: av.VideoFrame = reader.first
    messages = []
    if "dovi_conf" in reader.decoder.side_data or frame.side_data.get("DOVI_RPU_BUFFER") is not None:
        messages.append(
            "its Dolby Vision metadata describes the uncorrected frames and is dropped; the base layer stays"
        )
    if any(frame.side_data.get(name) is not None for name in ("DYNAMIC_HDR_PLUS", "DYNAMIC_HDR_VIVID")):
        messages.append("its dynamic HDR metadata describes the uncorrected frames and is dropped")
    if frame.side_data.get("A53_CC") is not None and encoder_name not in CAPTION_ENCODERS:
        messages.append("its closed captions are dropped; `codec=h264` would keep them")
    if reader.stream.disposition & MULTILAYER:
        messages.append("only its base layer is kept; a second view or an alpha layer is dropped")
    return messages
