"""Run a frame's tasks on a thread pool, with as many threads as `cv2.getNumThreads` allows."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from itertools import pairwise

import cv2

from unshade.core.types import UIntArray

SAMPLES_PER_BLOCK = 1_500_000
"""The approximate size of a block of rows. A smaller block is copied sooner than another thread can wake."""
_thread_state = threading.local()


@cache
def _get_thread_pool(process_id: int) -> ThreadPoolExecutor:
    """Return one pool for each `process_id`, since a forked process has none of its parent's threads."""
    return ThreadPoolExecutor(thread_name_prefix="unshade-worker")


def disable_parallelism() -> None:
    """Make `run_parallel` serial in the calling thread, whose peers already occupy the other cores."""
    _thread_state.is_serial = True


def run_parallel(tasks: Sequence[Callable[[], object]], *, is_serial: bool = False) -> None:
    """Run tasks and wait for them. The calling thread runs tasks too, so it never waits for a worker to start.

    Args:
        tasks: Independent functions. An exception in one propagates to the caller.
        is_serial: Whether to use only the calling thread.
    """
    pending_tasks = iter(tasks)
    is_serial = is_serial or hasattr(_thread_state, "is_serial")
    thread_count = 1 if is_serial else min(cv2.getNumThreads(), len(tasks))

    def run_pending_tasks() -> None:
        for task in pending_tasks:
            task()

    workers: list[Future[None]] = []
    with suppress(RuntimeError):  # After the main thread has exited, a pool accepts no more tasks.
        workers.extend(_get_thread_pool(os.getpid()).submit(run_pending_tasks) for _ in range(thread_count - 1))
    run_pending_tasks()
    for worker in workers:
        if not worker.cancel():
            worker.result()


def map_row_blocks(function: Callable[..., object], *arrays: UIntArray) -> None:
    """Call a function on blocks of rows, in parallel.

    Args:
        function: Takes the same rows of each array.
        arrays: Arrays with equal row counts. The size of the first determines the number of blocks.
    """
    row_count = len(arrays[0])
    block_height = 1 + row_count // max(1, arrays[0].size // SAMPLES_PER_BLOCK)
    blocks = pairwise([*range(0, row_count, block_height), row_count])
    run_parallel([partial(function, *(array[top:bottom] for array in arrays)) for top, bottom in blocks])


def count_available_cpus() -> int:
    """Return the number of CPUs that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
