"""The runtime's representation of a frame: planes of samples, and their colour encoding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from unshade.core.types import Array, FloatArray, Size, UIntArray

LUMA_WEIGHTS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}
"""The weights of red and blue in each standard's luma."""


@dataclass(frozen=True, eq=False)
class ColourEncoding:
    """The mapping from RGB in 0..1 to the samples of P planes: `samples = from_rgb @ rgb + black`.

    Attributes:
        from_rgb: The (P, 3) matrix.
        to_rgb: Its (3, P) inverse.
        black: The (P,) samples that encode black.
        max_values: The largest legal sample of each plane.
    """

    from_rgb: FloatArray
    to_rgb: FloatArray
    black: FloatArray
    max_values: tuple[int, ...]

    @cached_property
    def decoder(self) -> FloatArray:
        """(3, 4): for each RGB channel, the weights of three planes and a bias. A missing plane's weight is 0."""
        weights = np.pad(self.to_rgb, ((0, 0), (0, 3 - len(self.black))))
        return np.column_stack([weights, -self.to_rgb @ self.black])

    @cached_property
    def encoder(self) -> FloatArray:
        """(P, 8): each plane's RGB weights, its response to a gain of each channel, its black and its maximum."""
        return np.column_stack([self.from_rgb, self.from_rgb * self.to_rgb.T, self.black, self.max_values]).astype("f4")


@cache
def get_rgb_encoding(bits: int = 8) -> ColourEncoding:
    """Return the encoding of red, green and blue planes.

    Args:
        bits: The bit depth of a sample.
    """
    max_value = 2**bits - 1
    identity = np.eye(3, dtype=np.float32)
    return ColourEncoding(identity * max_value, identity / max_value, np.zeros(3, np.float32), (max_value,) * 3)


@cache
def get_yuv_encoding(matrix: str, *, full_range: bool, bits: int = 8, planes: int = 3) -> ColourEncoding:
    """Return the encoding of luma and chroma planes.

    Args:
        matrix: A key of `LUMA_WEIGHTS`.
        full_range: Whether samples span the whole bit depth, rather than 16..235 (luma) and 16..240 (chroma) at 8 bits.
        bits: The bit depth of a sample.
        planes: 3, or 1 for luma only.
    """
    red_weight, blue_weight = LUMA_WEIGHTS[matrix]
    luma = np.array([red_weight, 1 - red_weight - blue_weight, blue_weight])
    blue_difference = (np.eye(3)[2] - luma) / (2 - 2 * blue_weight)
    red_difference = (np.eye(3)[0] - luma) / (2 - 2 * red_weight)
    max_value = 2**bits - 1
    scale = 2 ** (bits - 8)
    ranges = np.array([max_value] * 3) if full_range else np.array([219, 224, 224]) * scale
    black = np.array([0 if full_range else 16, 128, 128], np.float32) * scale
    max_values = (max_value,) * 3 if full_range else (235 * scale, 240 * scale, 240 * scale)
    from_rgb = (np.array([luma, blue_difference, red_difference]) * ranges[:, None]).astype(np.float32)
    to_rgb = np.linalg.inv(from_rgb).astype(np.float32)
    return ColourEncoding(from_rgb[:planes], to_rgb[:, :planes].copy(), black[:planes], max_values[:planes])


def get_default_matrix(width: int, height: int) -> str:
    """Return the colour matrix that players assume for untagged video.

    Args:
        width: The frame's width in pixels.
        height: The frame's height in pixels.

    Returns:
        "bt709" for HD frames, and "bt601" for smaller ones.
    """
    return "bt709" if width >= 1280 or height > 576 else "bt601"


class Buffer(NamedTuple):
    """Rows of samples as they lie in memory.

    Attributes:
        samples: A two-dimensional array with any row stride.
        pattern: The index of the plane that each sample belongs to, repeated along a row. Alpha is None.
    """

    samples: Array
    pattern: tuple[int | None, ...]

    def split_planes(self) -> dict[int, Array]:
        """Return a view of each plane, by its index."""
        period = len(self.pattern)
        return {
            index: self.samples[:, self.pattern.index(index) :: period // self.pattern.count(index)]
            for index in self.pattern
            if index is not None
        }


@dataclass(frozen=True)
class Frame:
    """Views of an image's memory.

    Attributes:
        planes: Two-dimensional arrays with any strides. The first has the frame's size; chroma may be subsampled.
        encoding: The colour encoding of `planes`.
        quarter_turns: The number of anticlockwise 90-degree rotations that make the image upright.
        packed: The buffer that some or all of `planes` are interleaved in, or None if the frame is planar.
    """

    planes: tuple[UIntArray, ...]
    encoding: ColourEncoding
    quarter_turns: int = 0
    packed: Buffer | None = None

    @property
    def buffers(self) -> list[Buffer]:
        """The frame's memory: each plane that is not interleaved, and then `packed`."""
        interleaved = self.packed.pattern if self.packed else ()
        buffers = [Buffer(plane, (index,)) for index, plane in enumerate(self.planes) if index not in interleaved]
        return [*buffers, self.packed] if self.packed else buffers

    def replace_samples(self, arrays: Sequence[Array]) -> "Frame":
        """Return a frame of the same layout in other memory.

        Args:
            arrays: The samples of each of `buffers`.
        """
        buffers = [Buffer(array, buffer.pattern) for array, buffer in zip(arrays, self.buffers, strict=True)]
        planes = {index: plane for buffer in buffers for index, plane in buffer.split_planes().items()}
        packed = buffers[-1] if self.packed else None
        return replace(self, planes=tuple(planes[index] for index in sorted(planes)), packed=packed)

    def copy(self) -> "Frame":
        """Return a copy in new memory."""
        return self.replace_samples([buffer.samples.copy() for buffer in self.buffers])

    @property
    def size(self) -> Size:
        """(width, height), before rotation."""
        return self.planes[0].shape[1], self.planes[0].shape[0]
