"""The record of paid requests, which keeps spending under a cap."""

import json
import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from unshade.construction.interfaces import StoppedError
from unshade.construction.remote.pricing import RequestType

JOURNAL_NAME = "spending.jsonl"
OVERRUN_FACTOR = 1.25
"""After a request exceeds its expected maximum cost, later ones reserve this multiple of its actual cost."""


class JournalEntry(TypedDict):
    """A line of `spending.jsonl`.

    Attributes:
        kind: The request's type.
        usd: The change in total spending: a reservation, or the correction to one.
        cost: In a correction, the minimum that later requests of this type reserve. In a reservation, 0.
    """

    kind: RequestType
    usd: float
    cost: float


@dataclass
class Charge:
    """The cost of a request in US dollars, or None while it is unknown."""

    cost: float | None = None


class CostLedger:
    """Totals the spending of all runs into a directory. It is thread-safe.

    Each request is recorded at its maximum expected cost before it is sent, and corrected afterwards. So concurrent
    requests cannot exceed the cap together, and a request that is in flight when the process is killed still counts.

    Args:
        directory: The dataset's directory, which holds the journal.
        max_cost: The cap in US dollars, or None for no cap.

    Attributes:
        spent_usd: The total, including the current reservations.
        stop_reason: Why no further request may start, or "" while they may.
    """

    def __init__(self, directory: Path, max_cost: float | None) -> None:
        self.spent_usd = 0.0
        self.stop_reason = ""
        self._journal_path = directory / JOURNAL_NAME
        self._cost_cap = math.inf if max_cost is None else max_cost
        self._condition = threading.Condition()
        self._max_request_costs: dict[RequestType, float] = {}
        self._in_flight_count = 0

    def read_journal(self) -> None:
        """Add the spending of earlier runs. The caller must hold the directory's lock."""
        if self._journal_path.exists():
            for line in self._journal_path.read_text(encoding="utf-8").splitlines():
                if line.endswith("}"):  # A full disk may have truncated the line.
                    self._apply_entry(json.loads(line))

    def stop_requests(self, reason: str) -> None:
        """Prevent any further request from starting.

        Args:
            reason: Becomes `stop_reason`, unless the ledger is already stopped.
        """
        with self._condition:
            self.stop_reason = self.stop_reason or reason
            self._condition.notify_all()

    def wait_before_retry(self, delay_seconds: float) -> None:
        """Sleep before a retry.

        Args:
            delay_seconds: The delay. It ends early if the ledger is stopped.
        """
        with self._condition:
            self._condition.wait_for(lambda: self.stop_reason, delay_seconds)

    @contextmanager
    def reserve_budget(self, request_type: RequestType, max_cost: float) -> Iterator[Charge]:
        """Record an HTTP request at its maximum cost, and correct the record when the block ends.

        Args:
            request_type: The request's type.
            max_cost: The request's maximum expected cost, in US dollars.

        Yields:
            The charge. If the block does not set its `cost`, the reserved amount counts as spent.

        Raises:
            StoppedError: If the ledger is stopped, or the request could exceed the cap.
        """
        reserved_usd = self._acquire_reservation(request_type, max_cost)
        charge = Charge()
        try:
            yield charge
        finally:
            with self._condition:
                self._in_flight_count -= 1
                self._condition.notify_all()
                if charge.cost is not None:
                    next_cost = charge.cost * OVERRUN_FACTOR if charge.cost > max_cost else charge.cost
                    with suppress(OSError):  # On a full disk the reservation remains, and the reply is still stored.
                        self._append_entry({"kind": request_type, "usd": charge.cost - reserved_usd, "cost": next_cost})

    def _acquire_reservation(self, request_type: RequestType, max_cost: float) -> float:
        """Wait until the request fits under the cap, and return the amount reserved for it."""
        with self._condition:
            while not self.stop_reason:
                reserved_usd = max(max_cost, self._max_request_costs.get(request_type, 0))
                # Under a cap, a request runs alone until the actual cost of its type is known.
                may_overlap = request_type in self._max_request_costs or self._cost_cap == math.inf
                if (may_overlap or not self._in_flight_count) and self.spent_usd + reserved_usd <= self._cost_cap:
                    self._append_entry({"kind": request_type, "usd": reserved_usd, "cost": 0})
                    self._in_flight_count += 1
                    return reserved_usd
                if self._in_flight_count:
                    self._condition.wait()
                else:
                    cap = f"`max_cost={self._cost_cap:g}`"
                    self.stop_requests(f"${self.spent_usd:.2f} is spent, and the next request could exceed {cap}")
            raise StoppedError(self.stop_reason)

    def _append_entry(self, entry: JournalEntry) -> None:
        self._apply_entry(entry)
        with self._journal_path.open("a", encoding="utf-8") as file:
            file.write("\n" + json.dumps(entry))
            file.flush()
            os.fsync(file.fileno())

    def _apply_entry(self, entry: JournalEntry) -> None:
        self.spent_usd += entry["usd"]
        if entry["cost"]:
            request_type = entry["kind"]
            self._max_request_costs[request_type] = max(entry["cost"], self._max_request_costs.get(request_type, 0))
