"""Write the README's before-and-after image: `python scripts/make_readme_image.py docs/before-after.jpg`."""

import sys

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

import unshade
from unshade.data.synthesis.clip import SyntheticClip

PANEL_SIZE = (640, 360)
FRAME_INDEX = 20
GAP_WIDTH = 8
JPEG_QUALITY = 88


def draw_panel(pixels: NDArray[np.uint8], caption: str) -> Image.Image:
    """Return the RGB array `pixels` as an image, with `caption` in its top left corner."""
    panel = Image.fromarray(pixels)
    ImageDraw.Draw(panel).text(
        (14, 10), caption, "white", ImageFont.load_default(22), stroke_width=2, stroke_fill="black"
    )
    return panel


def write_comparison(output_path: str) -> None:
    """Write a synthetic frame beside the bundled model's result to the JPEG file `output_path`."""
    width, height = PANEL_SIZE
    frame = SyntheticClip(width, height).render_frame(FRAME_INDEX)
    comparison = Image.new("RGB", (2 * width + GAP_WIDTH, height), "white")
    comparison.paste(draw_panel(frame, "Input (synthetic)"), (0, 0))
    comparison.paste(draw_panel(unshade.remove(frame), "Unshade"), (width + GAP_WIDTH, 0))
    comparison.save(output_path, quality=JPEG_QUALITY, optimize=True)


if __name__ == "__main__":
    write_comparison(sys.argv[1])
