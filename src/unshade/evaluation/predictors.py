"""Where the results to score come from: a model, or a directory of files."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from unshade.core.image_ops import resize_bicubic
from unshade.core.masks import resize_mask
from unshade.core.types import BoolMask, UInt8Array
from unshade.data.datasets import Pair, index_images_by_stem
from unshade.data.triplets import Triplet
from unshade.errors import DatasetError
from unshade.media.image_io import read_rgb
from unshade.media.mask_io import read_mask
from unshade.runtime.remover import Remover

Predictor = Callable[[Pair, UInt8Array, BoolMask], UInt8Array]
"""Maps a pair, its input image and its mask to the result."""


def create_model_predictor(remover: Remover) -> Predictor:
    """Predict through the public API, so that the scores are those that users get.

    Args:
        remover: The model. It gets the mask only if it needs one.

    Returns:
        The predictor.
    """
    needs_mask = remover.backend.info.needs_mask
    return lambda pair, input_image, mask: remover.remove(input_image, mask=mask if needs_mask else None)


def create_file_predictor(directory: Path, pairs: Sequence[Pair]) -> Predictor:
    """Read results that already exist.

    Args:
        directory: Holds a result with the stem of each input.
        pairs: The pairs that will be scored.

    Returns:
        The predictor.

    Raises:
        DatasetError: If a result is missing, or two inputs have the same stem.
    """
    result_paths = index_images_by_stem(directory)
    stem_counts = Counter(path.stem for path in {pair.input for pair in pairs})
    for pair in pairs:
        if pair.input.stem not in result_paths:
            raise DatasetError(f"{pair.input}: has no result in {directory}")
        if stem_counts[pair.input.stem] > 1:
            raise DatasetError(f"{pair.input}: has the same stem as another input, so results cannot be paired")
    return lambda pair, input_image, mask: read_rgb(result_paths[pair.input.stem])


def predict_pair(pair: Pair, predictor: Predictor) -> tuple[Triplet, UInt8Array]:
    """Read a pair and predict its result.

    Args:
        pair: The files, which may differ in size.
        predictor: It gets the input image at its original size.

    Returns:
        The pair's images and the result, all at the target's size.

    Raises:
        MediaError: If a file cannot be read.
    """
    input_image = read_rgb(pair.input)
    target = read_rgb(pair.target)
    size = (target.shape[1], target.shape[0])
    mask = resize_mask(read_mask(pair.mask), size) > 0 if pair.mask else None
    triplet = Triplet(resize_bicubic(input_image, size), target, mask)
    if pair.adjust_colours:
        triplet = triplet.adjust_target_colours()
    return triplet, resize_bicubic(predictor(pair, input_image, triplet.mask), size)
