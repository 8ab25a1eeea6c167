"""The bounded queue between the stages of a conversion."""

import threading

import pytest

from unshade.runtime.files.prefetch import prefetch


def test_worker_stops_at_the_queue_size_and_ends_with_the_block():
    produced = []
    is_queue_full = threading.Event()

    def produce_numbers():
        for number in range(1000):
            produced.append(number)
            if number == 3:
                is_queue_full.set()
            yield number

    thread_count = threading.active_count()
    with prefetch(produce_numbers(), 3) as numbers:
        assert next(numbers) == 0
        assert is_queue_full.wait(timeout=30)
    assert produced == [0, 1, 2, 3]
    assert threading.active_count() == thread_count


def test_worker_exception_is_raised_after_the_earlier_items():
    with prefetch((1 / number for number in (2, 1, 0)), 5) as numbers:
        assert next(numbers) == 0.5
        assert next(numbers) == 1
        with pytest.raises(ZeroDivisionError):
            next(numbers)
