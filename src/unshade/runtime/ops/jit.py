"""Choose between NumPy and Numba for the CPU's loops. Both give the same samples; NumPy starts sooner."""

import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

JIT_THRESHOLD_SAMPLES = 10_000_000
"""NumPy takes about half as long over this many samples as Numba does to start."""
Function = TypeVar("Function", bound=Callable[..., None])

_lock = threading.Lock()
_compiled_functions: dict[object, Any] = {}
_sample_count = 0


def enable_jit() -> None:
    """Use compiled loops from now on, in every thread."""
    count_samples(JIT_THRESHOLD_SAMPLES)


def count_samples(sample_count: int) -> None:
    """Record that `sample_count` samples are being corrected. Enough of them enable the compiled loops."""
    global _sample_count
    _sample_count += sample_count


def is_jit_enabled() -> bool:
    """Return True if loops are to be compiled."""
    return _sample_count >= JIT_THRESHOLD_SAMPLES


def iterate_indices(start: int, stop: int) -> Iterable[int | slice]:
    """Return one slice, so that NumPy takes a row at once. Under Numba, it is a `range` of unsigned integers."""
    return (slice(start, stop),)


def compile_loop(function: Function, signature: str) -> Function:
    """Compile a function once in each process, or load it from the disk cache.

    Args:
        function: A function that Numba can compile.
        signature: The Numba types of its arguments, separated by commas.

    Returns:
        The compiled function, which releases the GIL.
    """
    key = (function, signature)
    if key not in _compiled_functions:
        with _lock:
            from unshade.runtime.ops.numba_cache import compile_with_cache

            if key not in _compiled_functions:
                _compiled_functions[key] = compile_with_cache(function, signature)
    compiled: Function = _compiled_functions[key]
    return compiled


def select_loop(function: Function, signature: str) -> Function:
    """Return the result of `compile_loop` if `is_jit_enabled`, and otherwise `function`."""
    return compile_loop(function, signature) if is_jit_enabled() else function
