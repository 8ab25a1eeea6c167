"""The Python API: `Remover`, which holds a loaded model, and the `remove` shortcut."""

from dataclasses import replace
from functools import cache
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from unshade.core.masks import MaskSource, binarise_mask
from unshade.core.parallel import count_available_cpus
from unshade.core.pixel_formats import copy_array
from unshade.core.types import UIntArray
from unshade.errors import ConfigError
from unshade.media.pillow_images import (
    EXIF_ORIENTATION,
    QUARTER_TURNS_BY_ORIENTATION,
    filter_metadata,
    open_image_frame,
    to_array,
)
from unshade.runtime.backends import open_backend
from unshade.runtime.regions import Area, Regions
from unshade.runtime.stream import Stream, check_mode

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from unshade.runtime.files.api import ConversionReport, FileOptions, InputPaths, ProgressCallback

__all__ = ["Remover", "Stream", "remove"]

MAX_DEFAULT_THREADS = 4
ImageT = TypeVar("ImageT", NDArray[np.uint8], NDArray[np.uint16], Image.Image)


class Remover:
    """A loaded model. It is thread-safe, and may serve any number of streams.

    Args:
        model: A bundled model's name, a file from `unshade export`, or for PyTorch a training run or its checkpoint.
        backend: "auto", "onnxruntime", "onnxruntime-cuda", "tensorrt", "torch" or "torch-eager".
        threads: The number of CPU threads for the network, on one frame or on that many frames at once. The default is
            one for each core, up to four.
        mode: "scaled" runs one pass at the model's input size; "tiled" runs tiles at the frame's resolution.

    Raises:
        ConfigError: If `backend`, `threads` or `mode` is invalid.
        ModelError: If `model` is missing or damaged, or is in a format that `backend` does not run.
        BackendError: If the requested backend has no usable GPU, driver or library.
        MissingDependencyError: If the backend's extra is not installed.
    """

    def __init__(
        self, model: str | Path = "swift", backend: str = "auto", threads: int | None = None, mode: str = "scaled"
    ) -> None:
        if threads is not None and not (isinstance(threads, Integral) and int(threads) >= 1):
            raise ConfigError(f"`threads` must be an integer of 1 or more, got {threads!r}")
        self.model = model
        self.mode = check_mode(mode)
        self.threads = int(threads or min(MAX_DEFAULT_THREADS, count_available_cpus()))
        self.backend = open_backend(backend, model, self.threads)

    def stream(
        self,
        strength: float = 1.0,
        *,
        region: Area = None,
        exclude: Area = None,
        skip_idle: bool = True,
        masks: MaskSource | None = None,
        is_single_image: bool = False,
    ) -> Stream:
        """Create a stream for the frames of one camera or file.

        Args:
            strength: 0 changes nothing, 1 is the model's correction, and 2 is the maximum.
            region: The only area to correct: (x, y, width, height) in pixels of the upright frame, that as
                "X,Y,W,H", a mask as an array or a Pillow image, or the path of a mask image, video or directory.
            exclude: An area to leave unchanged, in any of those forms.
            skip_idle: Whether a frame that differs from the last only by noise reuses its prediction.
            masks: Maps a frame's index to its mask, for frames that are passed without one.
            is_single_image: Whether the stream is for a single image, so that no kernel or graph is compiled for it.

        Returns:
            A new stream that uses this model.

        Raises:
            ConfigError: If `strength` is out of range, or `region` or `exclude` is invalid.
            MediaError: If a mask file cannot be read.
        """
        return Stream(
            self.backend,
            strength,
            mode=self.mode,
            masks=masks,
            regions=None if region is None and exclude is None else Regions(region, exclude),
            threads=self.threads,
            skip_idle=skip_idle,
            is_single_image=is_single_image,
        )

    def remove(
        self, picture: ImageT, strength: float = 1.0, mask: object = None, *, region: Area = None, exclude: Area = None
    ) -> ImageT:
        """Remove the shadows from a single image.

        Args:
            picture: A Pillow image, or a uint8 or uint16 array: (h, w, 3) RGB, (h, w, 4) RGBA or (h, w) grey.
            strength: 0 changes nothing, 1 is the model's correction, and 2 is the maximum.
            mask: For a model that takes one, an array or a Pillow image of the same aspect ratio, white in shadow.
            region: As for `stream`.
            exclude: As for `stream`.

        Returns:
            A corrected copy of `picture`, of the same type.

        Raises:
            TypeError: If `picture` or `mask` has an unsupported type or dtype.
            ConfigError: If `picture` has the wrong shape or is too large, `strength` is out of range, or `mask` is
                missing, unused or of the wrong shape.
        """
        stream = self.stream(strength, region=region, exclude=exclude, is_single_image=True)
        if not isinstance(picture, Image.Image):
            return cast(ImageT, _correct_image(stream, copy_array(picture), mask, quarter_turns=0))
        quarter_turns = QUARTER_TURNS_BY_ORIENTATION.get(picture.getexif().get(EXIF_ORIENTATION, 1), 0)
        result = Image.fromarray(_correct_image(stream, to_array(picture), mask, quarter_turns))
        result.info = filter_metadata(picture)
        return result

    def remove_file(
        self,
        input_path: "InputPaths",
        output_path: str | Path,
        *,
        on_progress: "ProgressCallback | None" = None,
        **options: "Unpack[FileOptions]",
    ) -> "ConversionReport":
        """Do as `unshade.remove_file` does, with this model.

        Args:
            input_path: A file, a pattern, a directory, a list of files and directories, or "-" for standard input.
            output_path: A file, a pattern, a directory, or "-" for standard output.
            on_progress: Called with a `Progress` after each frame and each file.
            **options: The options of `unshade remove`, by the names in `FileOptions`.

        Returns:
            The report.

        Raises:
            UnshadeError: If an option or the output is unusable, or the only input failed.
        """
        from unshade.runtime.files.api import run_conversion

        return run_conversion(input_path, output_path, self, options, on_progress)


def _correct_image(stream: Stream, pixels: UIntArray, mask: object, quarter_turns: int) -> UIntArray:
    binary_mask = None if mask is None else binarise_mask(mask)
    with open_image_frame(pixels) as frame:
        stream.process_in_place(replace(frame, quarter_turns=quarter_turns), mask=binary_mask)
    return pixels


@cache
def _get_default_remover() -> Remover:
    return Remover()


def remove(picture: ImageT, strength: float = 1.0, *, region: Area = None, exclude: Area = None) -> ImageT:
    """Remove the shadows from a single image with the default model, which is loaded on the first call.

    Args:
        picture: A Pillow image, or a uint8 or uint16 array: (h, w, 3) RGB, (h, w, 4) RGBA or (h, w) grey.
        strength: 0 changes nothing, 1 is the model's correction, and 2 is the maximum.
        region: The only area to correct, as for `Remover.stream`.
        exclude: An area to leave unchanged.

    Returns:
        A corrected copy of `picture`, of the same type.

    Raises:
        TypeError: If `picture` has an unsupported type or dtype.
        ConfigError: If `picture` has the wrong shape or is too large, or `strength` is out of range.
    """
    return _get_default_remover().remove(picture, strength, region=region, exclude=exclude)
