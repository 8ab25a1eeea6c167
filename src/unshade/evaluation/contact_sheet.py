"""An image of the best and the worst results."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from PIL import Image, ImageDraw, ImageOps

from unshade.core.atomic import atomic_output
from unshade.data.datasets import Pair
from unshade.evaluation.predictors import Predictor, predict_pair
from unshade.evaluation.reports import PairScore

CELL_WIDTH = 280
CELL_HEIGHT = 210
SPACING = 18
"""The height of a caption, and the gap between the two columns."""
COLUMN_STRIDE = 3 * CELL_WIDTH + SPACING
ROW_STRIDE = CELL_HEIGHT + SPACING
MAX_ROW_COUNT = 5


def write_contact_sheet(path: Path, pairs: Sequence[Pair], scores: Sequence[PairScore], predictor: Predictor) -> None:
    """Draw the best pairs on the left and the worst on the right, each as input, result, and target or else mask.

    Args:
        path: The JPEG or PNG file to write.
        pairs: The pairs. They are ranked by PSNR if all have targets, and otherwise by CDD.
        scores: Each pair's score.
        predictor: Recomputes the results that are drawn.

    Raises:
        OutputError: If `path` cannot be written.
    """
    metric: Literal["psnr", "cdd"] = "psnr" if all(pair.has_target for pair in pairs) else "cdd"
    ranking = sorted(zip(pairs, scores, strict=True), key=lambda item: item[1].get(metric, 0), reverse=metric == "psnr")
    row_count = min(MAX_ROW_COUNT, (len(ranking) + 1) // 2)
    columns = {"best": ranking[:row_count], "worst": ranking[row_count:][::-1][:row_count]}
    sheet = Image.new("RGB", (2 * COLUMN_STRIDE - SPACING, row_count * ROW_STRIDE), "white")
    for column_index, (title, items) in enumerate(columns.items()):
        for row_index, (pair, score) in enumerate(items):
            triplet, result = predict_pair(pair, predictor)
            left = column_index * COLUMN_STRIDE
            top = row_index * ROW_STRIDE
            change = f"{metric.upper()} {score['input'].get(metric, 0):.1f} to {score.get(metric, 0):.1f}"
            caption = f"{title}: {pair.input.name}, {change}"
            ImageDraw.Draw(sheet).text((left + 2, top + 2), caption, "black", font_size=13)
            reference = triplet.target if pair.has_target else triplet.mask
            for cell_index, pixels in enumerate((triplet.input, result, reference)):
                cell = ImageOps.contain(Image.fromarray(pixels), (CELL_WIDTH, CELL_HEIGHT))
                sheet.paste(cell, (left + cell_index * CELL_WIDTH, top + SPACING))
    with atomic_output(path) as partial_path:
        sheet.save(partial_path, quality=90)
