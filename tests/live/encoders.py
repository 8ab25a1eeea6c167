"""x264, configured to imitate a multi-core machine and a hardware encoder."""

from dataclasses import replace

from unshade.runtime.live.sinks.h264 import ENCODERS, H264Encoder

X264 = ENCODERS[-1]
SLICED_ENCODER = replace(X264, description=f"{X264.description} threads=4")
NV12_ENCODER = H264Encoder(
    name="nv12only", description=f"capsfilter caps=video/x-raw,format=NV12 ! {X264.description}", is_hardware=True
)
