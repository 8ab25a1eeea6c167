"""Write the clip that `make demo` processes: `python -m unshade.benchmarks.demo OUT.mp4`."""

import sys
from collections.abc import Iterator
from pathlib import Path

import av
import cv2

from unshade.benchmarks.clips import write_clip
from unshade.core.atomic import atomic_output
from unshade.data.synthesis.clip import PERIOD_FRAMES, SyntheticClip

FRAME_SIZE = (960, 540)


def generate_captioned_frames() -> Iterator[av.VideoFrame]:
    """Generate one period of the synthetic clip.

    Yields:
        RGB frames with the caption "Synthetic clip".
    """
    clip = SyntheticClip(*FRAME_SIZE)
    for index in range(PERIOD_FRAMES):
        image = clip.render_frame(index)
        cv2.putText(image, "Synthetic clip", (16, 36), cv2.FONT_HERSHEY_SIMPLEX, 0.9, (255, 255, 255), 2, cv2.LINE_AA)
        yield av.VideoFrame.from_ndarray(image, "rgb24")


if __name__ == "__main__":
    with atomic_output(Path(sys.argv[1])) as temporary_path:
        write_clip(generate_captioned_frames(), FRAME_SIZE, temporary_path)
