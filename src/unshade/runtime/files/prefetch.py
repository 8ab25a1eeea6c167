"""Run the stages of a job concurrently, with bounded queues between them."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from typing import TypeVar

Item = TypeVar("Item")


@contextmanager
def prefetch(items: Iterable[Item], queue_size: int) -> Iterator[Iterator[Item]]:
    """Iterate in a worker thread, which runs in a copy of the caller's context and ends with the block.

    Args:
        items: the items to produce, none of which is None.
        queue_size: the maximum number of items that are produced ahead of the caller.

    Yields:
        An iterator over `items`. It raises an exception from the worker after the items that preceded it.
    """
    iterator = iter(items)
    context = copy_context()
    executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="unshade")

    def request_item() -> Future[Item | None]:
        return executor.submit(lambda: context.run(next, iterator, None))

    def consume_queue() -> Iterator[Item]:
        queue = deque(request_item() for _ in range(queue_size))
        while (item := queue.popleft().result()) is not None:
            queue.append(request_item())
            yield item

    try:
        yield consume_queue()
    finally:
        executor.shutdown(cancel_futures=True)
