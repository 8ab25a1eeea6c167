"""A stream whose masks come from files."""

from pathlib import Path

from unshade.core.masks import check_mask_use
from unshade.media.mask_io import open_masks
from unshade.runtime.regions import Area
from unshade.runtime.remover import Remover
from unshade.runtime.stream import Stream


def create_masked_stream(
    remover: Remover,
    strength: float,
    mask: Path | None,
    *,
    region: Area = None,
    exclude: Area = None,
    is_single_image: bool = False,
) -> Stream:
    """Create a stream that reads its masks from files.

    Args:
        remover: the model.
        strength: the fraction of the correction to apply.
        mask: a mask image, directory or video, or None for a model that takes no mask.
        region: as for `Remover.stream`.
        exclude: as for `Remover.stream`.
        is_single_image: whether the stream will process one image, rather than the frames of a video.

    Returns:
        The stream.

    Raises:
        ConfigError: the model needs a mask and `mask` is None, or takes none and `mask` is set.
        MediaError: `mask` cannot be read.
    """
    check_mask_use(remover.backend.info, has_mask=mask is not None)
    masks = open_masks(mask) if mask else None
    return remover.stream(strength, region=region, exclude=exclude, masks=masks, is_single_image=is_single_image)
