"""Injects a deployment's fault into the calls that a connector makes to its transport or store.

A call that "fails" returns what its library returns on an error, and one that "raises" raises what
its library raises. With "down" the peer is gone for that call and the next few, and then is back.
"""

from __future__ import annotations

import functools
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any
from unittest import mock

from gen.rig.monitors.crashes import injected

if TYPE_CHECKING:
    from gen.rig.cluster import Cluster

# An outage is counted in calls, so that a connector which keeps retrying gets through in the end.
OUTAGE_CALLS = 4


class Faults:
    def __init__(self, cluster: Cluster) -> None:
        self.calls: Counter[str] = Counter()  # so far, by name
        self.has_fired = False
        self.on_return: list[Callable[[], None]] = []  # for a peer that comes back as a new one
        self._cluster, self._lock = cluster, threading.RLock()
        self._outage_left, self._is_over = 0, False
        self._repeats_at = 0  # the number of a second call that the fault strikes

    def strike(
        self, call: str, hurts: Callable[[], Iterable[str]] | None = None, needs_peer: bool = False
    ) -> str | None:
        """Count a call from any thread. Returns "fails", "raises" or "down" if it is to go wrong.

        `hurts` gives the ids or names of the requests that the call serves. By default those are
        all that are under way. Only a call that `needs_peer` is caught in another's outage.
        """
        deployment = self._cluster.deployment
        name, number, how = (deployment and deployment.fault) or ("", 0, "")
        with self._lock:
            self.calls[call] += 1
            if (
                call == name
                and self.calls[call] in (number, self._repeats_at)
                and not self._is_over
            ):
                self.has_fired, self._outage_left = True, OUTAGE_CALLS * (how == "down")
            elif not (self._outage_left and (needs_peer or call == name)):
                return None
            self._record(hurts)
            if self._outage_left == 1:
                self._come_back()
            self._outage_left = max(0, self._outage_left - 1)
        return how

    def wrap(
        self,
        owner: Any,
        attribute: str,
        call: str | None = None,
        *,
        fails: Callable[..., Any] | None = None,
        raises: Callable[[], Exception] | None = None,
        down: str | None = None,
        hurts: Callable[..., Iterable[str]] | None = None,
    ) -> None:
        """Let faults strike a function of a module, class or object, until the cluster closes.

        `fails` runs in its place, and `raises` makes its error. `down` says which of the two it
        does without its peer. `fails` and `hurts` get its arguments. `call` names it in the table.
        """
        real = getattr(owner, attribute)

        @functools.wraps(real)
        def faulty(*args: Any, **keywords: Any) -> Any:
            served = hurts and functools.partial(hurts, *args, **keywords)
            how = self.strike(call or attribute, served, needs_peer=bool(down))
            if how is None:
                return real(*args, **keywords)
            if fails and (down if how == "down" else how) == "fails":
                return fails(*args, **keywords)
            assert raises, f"{call or attribute} has no way to go wrong as {how!r}"
            raise injected(raises())

        self._cluster.enter_context(mock.patch.object(owner, attribute, faulty))

    def repeat(self, after: int) -> Callable[[], bool]:
        """Strike again, after so many more such calls. Returns whether that is yet to come."""
        assert self._cluster.deployment and self._cluster.deployment.fault
        call = self._cluster.deployment.fault[0]
        self._repeats_at = self.calls[call] + after + 1
        return lambda: self.calls[call] < self._repeats_at

    def judge_recovery(self) -> None:
        """Once a fault is over, a new request must go the whole way, with no excuse."""
        cluster = self._cluster
        if self._is_over:
            return
        with self._lock:
            self._is_over = True
            if self._outage_left:
                self._outage_left = 0
                self._come_back()
        is_up = not any(each.is_dead for each in cluster.engines)
        if self.has_fired and is_up and cluster.journal.go_on():
            cluster.submit_another_request()
            cluster.settler.judge_liveness()

    def _come_back(self) -> None:
        for callback in self.on_return:
            callback()

    def _record(self, hurts: Callable[[], Iterable[str]] | None) -> None:
        engines = self._cluster.engines
        # These copies are atomic, and the engines may be running in another thread.
        names = {key: name for engine in engines for key, name in dict(engine.names).items()}
        known = [key for engine in engines for key in [*engine.core.scheduler.requests]]
        hurt = hurts() if hurts else known
        self._cluster.journal.record_fault([names.get(each, each) for each in hurt])
