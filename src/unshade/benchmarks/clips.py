"""The video clips that speed is measured on."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import cv2
import numpy as np
from av.video.frame import PictureType

from unshade.core.types import Size
from unshade.data.synthesis.clip import FRAME_RATE, SyntheticClip
from unshade.media.codecs import DEFAULTS

SENSOR_NOISE_STD = 2.0
"""The standard deviation of the synthetic clip's noise, in 8-bit levels."""
HALF_PERIOD_FRAMES = 24
"""The synthetic clip's motion reverses after this many frames."""
MAX_RENDER_SIZE = 1920
"""The scene of a larger frame is rendered with its longer edge at this size, and upscaled."""


def generate_synthetic_frames(size: Size, count: int) -> Iterator[av.VideoFrame]:
    """Generate a deterministic clip with motion, texture, shadows and sensor noise.

    Args:
        size: The width and height of each frame.
        count: The number of frames.

    Yields:
        RGB frames.
    """
    width, height = size
    scale = min(1.0, MAX_RENDER_SIZE / max(size))
    render_frame = cache(SyntheticClip(round(width * scale), round(height * scale)).render_frame)
    rng = np.random.default_rng(0)
    noise = rng.normal(0, SENSOR_NOISE_STD, (2 * height, width, 1)).round().astype(np.int8).repeat(3, 2)
    for index in range(count):
        scene_index = HALF_PERIOD_FRAMES - abs(index % (2 * HALF_PERIOD_FRAMES) - HALF_PERIOD_FRAMES)
        image = cv2.resize(render_frame(scene_index), size)
        noise_top = rng.integers(height)
        frame_noise = np.roll(noise[noise_top : noise_top + height], rng.integers(width), 1)
        noisy_image = cv2.add(image, frame_noise, dtype=cv2.CV_8U)
        yield av.VideoFrame.from_ndarray(np.asarray(noisy_image, np.uint8), "rgb24")


def write_clip(frames: Iterable[av.VideoFrame], size: Size, path: Path) -> None:
    """Encode frames with the default H.264 settings of `unshade remove`, with no other processing.

    Args:
        frames: The frames. Their timestamps are overwritten.
        size: The width and height to which they are scaled.
        path: The output file.
    """
    with av.open(f"file:{path}", "w") as container:
        stream = container.add_stream("libx264", FRAME_RATE, dict(DEFAULTS["libx264"]), width=size[0], height=size[1])
        assert isinstance(stream, av.VideoStream)
        stream.codec_context.thread_type = "AUTO"
        for index, frame in enumerate(frames):
            frame.pts = index
            frame.time_base = Fraction(1, FRAME_RATE)
            frame.pict_type = PictureType.NONE
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
