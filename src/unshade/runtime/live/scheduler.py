"""Share the model among sources fairly."""

import threading
from collections import deque


class FairScheduler:
    """A semaphore that serves its waiters in order, so that a fast source cannot starve a slow one.

    `threading.Semaphore` lets a thread that has just released it acquire it again ahead of those that wait.

    Args:
        slot_count: The number of frames that may be processed at once.
    """

    def __init__(self, slot_count: int) -> None:
        self._lock = threading.Lock()
        self._free_slot_count = slot_count
        self._waiters: deque[threading.Event] = deque()

    def __enter__(self) -> None:
        with self._lock:
            if self._free_slot_count:
                self._free_slot_count -= 1
                return
            waiter = threading.Event()
            self._waiters.append(waiter)
        waiter.wait()

    def __exit__(self, *exception_info: object) -> None:
        with self._lock:
            if self._waiters:
                self._waiters.popleft().set()
            else:
                self._free_slot_count += 1
