"""Draw items with unequal probabilities."""

from collections.abc import Iterable
from typing import Generic, TypeVar

import numpy as np
from numpy.random import Generator

Item = TypeVar("Item")


class WeightedPool(Generic[Item]):
    """Items with relative frequencies. It is false if no item has a frequency above 0.

    Args:
        weighted_items: Each item with its frequency.
    """

    def __init__(self, weighted_items: Iterable[tuple[Item, float]] = ()) -> None:
        entries = [(item, weight) for item, weight in weighted_items if weight > 0]
        self.items = [item for item, _ in entries]
        self._cumulative_weights = np.cumsum([weight for _, weight in entries])

    def __len__(self) -> int:
        return len(self.items)

    def sample_item(self, rng: Generator) -> Item:
        """Return an item, drawn with `rng`."""
        position = rng.uniform(0, self._cumulative_weights[-1])
        return self.items[int(np.searchsorted(self._cumulative_weights, position))]
