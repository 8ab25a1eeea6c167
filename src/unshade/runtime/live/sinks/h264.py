"""Select the preferred H.264 encoder among those that work on this machine."""

from dataclasses import dataclass
from functools import cache

from unshade.errors import UnshadeError
from unshade.runtime.live.gst import Gst, format_codec_label, make_missing_element_error, parse_pipeline


@dataclass(frozen=True, kw_only=True)
class H264Encoder:
    """A GStreamer encoder and its settings.

    Attributes:
        name: The name of the element.
        description: A pipeline fragment from `input_format` to H.264, with no B-frames and a key frame in every 30.
        is_hardware: Whether it is hardware-accelerated.
    """

    name: str
    description: str
    is_hardware: bool = True

    @property
    def input_format(self) -> str | None:
        """NV12 for hardware, since nvh264enc and vah264enc do not accept I420. None means either of the two."""
        return "NV12" if self.is_hardware else None

    @property
    def label(self) -> str:
        """Its name for logs and reports, such as `x264enc (software)`."""
        return format_codec_label(self.name, is_hardware=self.is_hardware)


ENCODERS = (
    H264Encoder(
        name="nvv4l2h264enc",
        description="nvvidconv ! nvv4l2h264enc bitrate=12000000 idrinterval=30 insert-sps-pps=true insert-vui=true",
    ),
    H264Encoder(name="nvh264enc", description="nvh264enc bitrate=12000 gop-size=30 zerolatency=true"),
    H264Encoder(name="vah264enc", description="vah264enc bitrate=12000 key-int-max=30"),
    H264Encoder(name="vaapih264enc", description="vaapih264enc rate-control=cbr bitrate=12000 keyframe-period=30"),
    H264Encoder(
        name="x264enc",
        description=(
            "x264enc speed-preset=ultrafast tune=zerolatency pass=qual quantizer=21 bitrate=40000 key-int-max=30"
        ),
        is_hardware=False,
    ),
)
"""In order of preference."""


def _probe_encoder(encoder: H264Encoder) -> bool:
    """Return whether it encodes two frames, since a hardware encoder's plugin may be installed without the hardware."""
    source = f"videotestsrc num-buffers=2 ! video/x-raw,format={encoder.input_format or 'I420'},width=640,height=480"
    try:
        pipeline = parse_pipeline(f"{source} ! {encoder.description} ! fakesink")
    except UnshadeError:
        return False
    pipeline.set_state(Gst.State.PLAYING)
    message = pipeline.get_bus().timed_pop_filtered(10 * Gst.SECOND, Gst.MessageType.ERROR | Gst.MessageType.EOS)
    pipeline.set_state(Gst.State.NULL)
    return message is not None and message.type == Gst.MessageType.EOS


@cache
def find_encoder() -> H264Encoder:
    """Probe `ENCODERS` in order, once per process.

    Returns:
        The first encoder that works.

    Raises:
        MissingDependencyError: If no encoder works.
    """
    for encoder in ENCODERS:
        if _probe_encoder(encoder):
            return encoder
    raise make_missing_element_error("x264enc")
