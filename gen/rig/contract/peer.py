"""The adapter's view of the connector's clock and its peer's locks, as far as the rig sees it."""

from __future__ import annotations

import time
from collections import Counter
from typing import TYPE_CHECKING

from gen.rig import causes
from gen.rig.contract import clocks
from gen.rig.errors import RigError
from gen.rig.monitors.leaks import numbers

if TYPE_CHECKING:
    from gen.rig.contract.transport import AnyConnector

_MANY, _MANY_SECONDS = 2000, 0.02


class Locks:
    def __init__(self, transport: AnyConnector) -> None:
        self._adapter = transport.adapter
        self._at_start = 0
        self._has_counted = self._has_risen = False

    @property
    def never_rose(self) -> bool:
        """Whether the adapter gave counts, and none of them showed a lock."""
        return self._has_counted and not self._has_risen

    def start_counting(self) -> None:
        """What the peer has before the first request is not the test's."""
        self._at_start = self._read()

    def count(self) -> int:
        locks = max(0, self._read() - self._at_start)
        self._has_risen |= locks > 0
        return locks

    def _read(self) -> int:
        try:
            locks = self._adapter.count_locks()
        except Exception as error:  # It may be inside a step, and is no crash of the engine.
            raise RigError(f"the adapter's count_locks fails: {causes.describe(error)}") from None
        if not isinstance(locks, int | None):
            raise RigError(f"the adapter's count_locks gives {locks!r}, and no number")
        self._has_counted |= locks is not None
        return locks or 0


class Timeouts:
    def __init__(self, transport: AnyConnector) -> None:
        self._transport, self._adapter = transport, transport.adapter
        self._has_declined = False

    @property
    def can_be_tried(self) -> bool:
        return self._adapter.overrides("pass_timeouts") and not self._has_declined

    def try_to_pass(self) -> bool:
        """Returns whether a clock was seen to jump. A hold that now ends counts without that."""
        if not self.can_be_tried:
            return False
        first = self._transport.cluster.engines[0]
        for request_id in self._transport.abandoned & first.held:
            first.calls[request_id].has_outlived_timeouts = True
        before = self._readings()
        if not self._adapter.pass_timeouts():
            self.take_back()
            self._has_declined = True
            return False
        after = self._readings()
        return any(abs(after[path] - before[path]) > 1 for path in after.keys() | before.keys())

    def pass_many(self) -> None:
        """An adapter may know the lease of a hold, and not how long a table keeps an entry."""
        deadline = clocks.monotonic() + _MANY_SECONDS
        for _ in range(_MANY):
            if not (self.can_be_tried and clocks.monotonic() < deadline):
                return
            self._adapter.pass_timeouts()

    def take_back(self) -> None:
        """No hold has outlived its timeouts after all."""
        for calls in self._transport.cluster.engines[0].calls.values():
            calls.has_outlived_timeouts = False

    def _readings(self) -> Counter[str]:
        """Every number that could be a clock or a deadline."""
        engines = self._transport.cluster.engines
        halves = [(e.core.scheduler.connector, e.worker.connector) for e in engines]
        now = clocks.monotonic()
        shifts = {"time": time.time() - now, "monotonic": time.monotonic() - now}
        shifts["built in"] = self._transport.cluster.clock.now
        return numbers([self._adapter, halves, shifts])
