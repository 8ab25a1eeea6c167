"""Limit the correction to part of a frame."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray

from unshade.core.frame import Frame
from unshade.core.image_ops import to_uint8
from unshade.core.masks import check_mask_shape, convert_mask_to_weights
from unshade.core.types import Size, UInt8Array, UIntArray
from unshade.errors import ConfigError
from unshade.runtime.ops.jit import iterate_indices, select_loop

if TYPE_CHECKING:
    from PIL import Image

Area: TypeAlias = "str | os.PathLike[str] | Sequence[int] | NDArray[Any] | Image.Image | None"
"""(x, y, width, height), that as "X,Y,W,H", a mask, the path of a mask image, video or directory, or None."""
FEATHER_FRACTION = 0.02
"""The width of a rectangle's soft edge, relative to the frame's shorter side."""


class Rectangle(NamedTuple):
    """An area of the upright frame, in pixels."""

    x: int
    y: int
    width: int
    height: int


def parse_area(area: Area, name: str) -> Rectangle | Path | UInt8Array | None:
    """Validate an area, without reading any file.

    Args:
        area: The caller's value. Empty text is None.
        name: The parameter's name, for error messages.

    Returns:
        A rectangle, the path of masks, a mask's weights, or None.

    Raises:
        ConfigError: If `area` is neither a valid rectangle, an existing path nor a mask.
    """
    if isinstance(area, np.ndarray) and area.ndim == 1:
        area = area.tolist()
    if isinstance(area, np.ndarray) or hasattr(area, "getbands"):
        return convert_mask_to_weights(area)
    if area is None or area == "":
        return None
    values: Any = area
    if isinstance(area, str) and re.fullmatch(r"\s*-?\d{1,9}\s*(,\s*-?\d{1,9}\s*){3}", area):
        values = [int(part) for part in area.split(",")]
    elif isinstance(area, str | os.PathLike):
        if not os.path.exists(area):  # noqa: PTH110 - Path.exists raises an error for a name that is too long.
            raise ConfigError(f"`{name}` must be X,Y,W,H in whole pixels or an existing mask, got {os.fspath(area)!r}")
        return Path(area)
    if not (isinstance(values, Sequence) and len(values) == 4 and all(isinstance(part, Integral) for part in values)):
        raise ConfigError(f"`{name}` must be four integers (x, y, width, height), a mask or a path, got {area!r}")
    rectangle = Rectangle(*map(int, values))
    if min(rectangle.x, rectangle.y) < 0 or min(rectangle.width, rectangle.height) < 1:
        raise ConfigError(f"`{name}` needs an X and Y of 0 or more, and a width and height of 1 or more, got {area}")
    return rectangle


def _blend_rows(original: UIntArray, result: UIntArray, weights: UInt8Array, row_ranges: UInt8Array) -> None:
    for y in range(len(result)):
        if row_ranges[0, y] == 255:
            continue
        if row_ranges[1, y] == 0:
            for x in iterate_indices(0, result.shape[1]):
                result[y, x] = original[y, x]
            continue
        for x in iterate_indices(0, result.shape[1]):
            sample = np.float32(original[y, x])
            change = (np.float32(result[y, x]) - sample) * np.float32(weights[y, x]) * np.float32(1 / 255)
            result[y, x] = np.int32(sample + change + np.float32(0.5))


@dataclass(frozen=True)
class RegionWeights:
    """The opacity of the correction, from 0 to 255, for one frame.

    Attributes:
        pixels: The weight of each pixel, in the orientation of the planes.
        samples: The weights in the frame's layout. A chroma sample has the lowest weight of its pixels.
        row_ranges: For each buffer of `samples`, (2, height): the lowest and the highest weight of each row.
    """

    pixels: UInt8Array
    samples: Frame
    row_ranges: list[UInt8Array]
    _resized_pixels: dict[object, NDArray[Any]] = field(default_factory=dict)

    def blend_frames(self, original: Frame, result: Frame) -> None:
        """Mix `original` into `result`. Where the weight is 0, the samples become exactly those of `original`."""
        for index, (samples, _) in enumerate(result.buffers):
            loop = select_loop(
                _blend_rows, f"{samples.dtype}[:, ::1], {samples.dtype}[:, :], uint8[:, ::1], uint8[:, ::1]"
            )
            loop(original.buffers[index].samples, samples, self.samples.buffers[index].samples, self.row_ranges[index])

    def scale_matte(self, matte: NDArray[Any]) -> Any:
        """Return a matte of any size, multiplied by the weights."""
        key = (matte.shape, matte.dtype)
        if key not in self._resized_pixels:
            self._resized_pixels[key] = cv2.resize(self.pixels, matte.shape[::-1]).astype(matte.dtype)
        return cv2.multiply(matte, self._resized_pixels[key], scale=1 / 255)


class Regions:
    """The areas of one stream.

    Args:
        region: The only area to correct, or None for the whole frame.
        exclude: An area to leave unchanged, or None.

    Raises:
        ConfigError: If an area is invalid.
        MediaError: If a mask file cannot be read.
    """

    def __init__(self, region: Area, exclude: Area) -> None:
        areas = {"region": parse_area(region, "region"), "exclude": parse_area(exclude, "exclude")}
        self._sources = {name: _open_area(area) for name, area in areas.items() if area is not None}
        self._last_key: object = None
        self._last_areas: list[Rectangle | UInt8Array] = []
        self._last_weights: RegionWeights | None = None

    def get_weights(self, frame: Frame, frame_index: int) -> RegionWeights | None:
        """Return a frame's weights, which are computed again only if its layout or its masks have changed.

        Args:
            frame: The frame.
            frame_index: Its index in the source, which selects the masks.

        Raises:
            ConfigError: If a mask has another shape than the frame, or a rectangle lies outside it.
            MediaError: If there is no mask for `frame_index`.
        """
        areas = [get_area(frame_index) for get_area in self._sources.values()]
        layout = [(samples.shape, pattern) for samples, pattern in frame.buffers]
        key = (layout, frame.quarter_turns, [id(area) for area in areas])
        if areas and key != self._last_key:
            size = frame.size[::-1] if frame.quarter_turns % 2 else frame.size
            first, *others = (_draw_area(area, name, size) for name, area in zip(self._sources, areas, strict=True))
            upright = cv2.multiply(first, others[0], scale=1 / 255) if others else first
            self._last_weights = _build_weights(np.ascontiguousarray(np.rot90(upright, -frame.quarter_turns)), frame)
            self._last_key = key
            self._last_areas = areas  # While they are alive, no other object has their ids.
        return self._last_weights


def _open_area(area: Rectangle | Path | UInt8Array) -> Callable[[int], Any]:
    if not isinstance(area, Path):
        return lambda frame_index: area
    from unshade.media.mask_io import open_masks  # It imports every image codec, which the API does not need.

    return open_masks(area, convert=convert_mask_to_weights)


def _draw_area(area: Rectangle | UInt8Array, name: str, size: Size) -> Any:
    """Return the weights that one area gives to the correction, at `size`."""
    is_excluded = name == "exclude"
    if isinstance(area, Rectangle):
        if area.x >= size[0] or area.y >= size[1]:
            raise ConfigError(f"`{name}` starts at {area.x},{area.y}, which is outside the {size[0]}x{size[1]} image")
        feather = FEATHER_FRACTION * min(size)
        x_ramp = _build_ramp(area.x, area.width, size[0], feather, is_excluded=is_excluded)
        y_ramp = _build_ramp(area.y, area.height, size[1], feather, is_excluded=is_excluded)
        coverage = np.minimum(y_ramp[:, None], x_ramp)
    else:
        check_mask_shape(area, *size)
        # Interpolation would spread the correction beyond the mask's edge.
        coverage = cv2.resize(area, size, interpolation=cv2.INTER_NEAREST_EXACT)
    return 255 - coverage if is_excluded else coverage


def _build_ramp(start: int, length: int, frame_length: int, feather: float, *, is_excluded: bool) -> UInt8Array:
    """Return a rectangle's coverage along one axis. Ramps lie on the corrected side; the frame's border has none."""
    positions = np.arange(frame_length) + 0.5
    first_edge = start if start else -np.inf
    last_edge = start + length if start + length < frame_length else np.inf
    depths = np.minimum(positions - first_edge, last_edge - positions)
    coverage = depths / feather + 1 if is_excluded else depths / min(feather, length / 4)
    return to_uint8(255 * coverage)


def _build_weights(pixels: UInt8Array, frame: Frame) -> RegionWeights:
    samples = frame.replace_samples([np.zeros(buffer.samples.shape, np.uint8) for buffer in frame.buffers])
    for plane in samples.planes:
        y_factor, x_factor = (
            -(-length // plane_length) for length, plane_length in zip(pixels.shape, plane.shape, strict=True)
        )
        eroded = cv2.erode(pixels, np.ones((y_factor, x_factor), np.uint8), anchor=(0, 0))
        plane[:] = eroded[::y_factor, ::x_factor]
    row_ranges = [np.array([weights.min(1), weights.max(1)]) for weights, _ in samples.buffers]
    return RegionWeights(pixels, samples, row_ranges)
