"""`ArrayOps.map_pixels` as one compiled loop, which replaces a NumPy call and a temporary array for each operator."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from unshade.core.types import Array, FloatArray
from unshade.runtime.ops.base import PixelFunction
from unshade.runtime.ops.jit import compile_loop, iterate_indices


@cache
def _build_loop(function: PixelFunction, map_count: int, parameter_count: int) -> tuple[Callable[..., None], int]:
    """Return the compiled loop, and the number of results of `function`."""
    from numba.extending import register_jitable

    from unshade.runtime.ops import numba_extensions

    register_jitable(error_model="numpy", forceinline=True)(function)
    # Numba's cache key includes the closure's variables, but not the source file of `function`.
    source_time = Path(function.__code__.co_filename).stat().st_mtime

    def run_loop(maps: tuple[FloatArray, ...], parameters: tuple[Any, ...], outputs: tuple[FloatArray, ...]) -> None:
        _ = source_time
        for index in iterate_indices(0, len(outputs[0])):
            results = function(*(numba_extensions.load_values(maps, index) + parameters))  # type: ignore[call-arg]
            numba_extensions.store_values(outputs, index, results)

    run_loop.__qualname__ = run_loop.__name__ = f"loop_{function.__name__}"
    result_count = len(function(*np.ones((map_count + parameter_count, 1), np.float32)))
    parameter_type = f"UniTuple(float32, {parameter_count})" if parameter_count else "Tuple(())"
    signature = f"UniTuple(float32[::1], {map_count}), {parameter_type}, UniTuple(float32[::1], {result_count})"
    return compile_loop(run_loop, signature), result_count


def run_pixel_loop(function: PixelFunction, maps: Sequence[Array], parameters: Array) -> Sequence[Array]:
    """Implement `ArrayOps.map_pixels` on writable NumPy arrays."""
    rows = [()] if parameters is None else [tuple(row) for row in parameters]
    loop, result_count = _build_loop(function, len(maps), len(rows[0]))
    shape = maps[0].shape[-2:]
    outputs = np.empty((result_count, len(rows), shape[0] * shape[1]), np.float32)
    for index, row in enumerate(rows):
        inputs = tuple((array if array.ndim == 2 else array[index]).ravel() for array in maps)
        loop(inputs, row, tuple(outputs[:, index]))
    return list(outputs.reshape(result_count, *(() if parameters is None else (len(rows),)), *shape))
