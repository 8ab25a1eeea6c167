"""The bar chart of `unshade bench`."""

import math
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw

from unshade.benchmarks.speed import BenchmarkResult
from unshade.benchmarks.speed_report import format_scope, format_target
from unshade.core.atomic import atomic_output
from unshade.runtime.constants import TARGET_FPS

LABEL_WIDTH = 460
AXIS_WIDTH = 520
RIGHT_MARGIN = 60
ROW_HEIGHT = 18
FONT_SIZE = 12


def write_plot(results: Sequence[BenchmarkResult], path: Path) -> None:
    """Draw each result's FPS as a horizontal bar on a logarithmic axis, with a line at `TARGET_FPS`.

    Args:
        results: The measured cases; at least one.
        path: The PNG file to write or replace.
    """
    frame_rates = [max(result["fps"], 0.001) for result in results]
    min_exponent = math.ceil(math.log10(min(*frame_rates, 10))) - 1
    max_exponent = math.ceil(math.log10(max(*frame_rates, 100)))
    image = Image.new("RGB", (LABEL_WIDTH + AXIS_WIDTH + RIGHT_MARGIN, ROW_HEIGHT * (len(results) + 3)), "white")
    draw = ImageDraw.Draw(image)
    axis_y = ROW_HEIGHT * (len(results) + 1.5)

    def compute_x(fps: float) -> float:
        return LABEL_WIDTH + AXIS_WIDTH * (math.log10(fps) - min_exponent) / (max_exponent - min_exponent)

    def draw_grid_line(fps: float, line_colour: str, label_colour: str, label_y: float) -> None:
        x = compute_x(fps)
        draw.line([(x, ROW_HEIGHT), (x, axis_y)], line_colour)
        draw.text((x, label_y), f"{fps:g} FPS", label_colour, anchor="mt", font_size=FONT_SIZE)

    for exponent in range(min_exponent, max_exponent + 1):
        draw_grid_line(10.0**exponent, "gainsboro", "black", label_y=axis_y + 4)
    for index, (result, fps) in enumerate(zip(results, frame_rates, strict=True)):
        y = ROW_HEIGHT * (index + 1.75)
        label = f"{format_target(result)}   {result['size']} {format_scope(result)}"
        bar_colour = "steelblue" if result["meets_target"] else "darkgray"
        draw.text((LABEL_WIDTH - 6, y), label, "black", anchor="rm", font_size=FONT_SIZE)
        draw.rectangle([LABEL_WIDTH, y - 6, compute_x(fps), y + 6], bar_colour)
        draw.text((compute_x(fps) + 4, y), f"{fps:.4g}", "black", anchor="lm", font_size=FONT_SIZE)
    draw_grid_line(TARGET_FPS, "firebrick", "firebrick", label_y=2)
    with atomic_output(path) as temporary_path:
        image.save(temporary_path, "PNG")
