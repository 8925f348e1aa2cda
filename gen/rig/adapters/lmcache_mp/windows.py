"""The windows of findings, seen from outside events alone, and named as the spec's witnesses."""

import enum
from collections.abc import Callable

from gen.rig.cluster import Cluster
from gen.rig.engine import Engine


class Phase(enum.Enum):
    BEFORE_ANSWER = enum.auto()
    AFTER_ANSWER = enum.auto()
    DURING_LOAD = enum.auto()


class Lookups:
    """How far each request is between its first lookup and the end of its load."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.aborted_in: set[Phase | None] = set()

    @property
    def awaits_load(self) -> bool:
        return any(map(self._phase, self._engine.live))

    def before_abort(self, name: str) -> None:
        self.aborted_in.add(self._phase(self._engine.request_id(name)))

    def _phase(self, request_id: str) -> Phase | None:
        calls = self._engine.calls[request_id]
        if calls.unallocated:
            return Phase.BEFORE_ANSWER if calls.answers[-1][0] is None else Phase.AFTER_ANSWER
        return Phase.DURING_LOAD if calls.is_loading else None


WINDOWS: dict[str, Callable[[Cluster], bool]] = {
    "AbortAfterAnswer": lambda cluster: Phase.AFTER_ANSWER in cluster.lookups.aborted_in,
    "AbortBeforeAnswer": lambda cluster: Phase.BEFORE_ANSWER in cluster.lookups.aborted_in,
    "AbortDuringLoad": lambda cluster: Phase.DURING_LOAD in cluster.lookups.aborted_in,
    "LockExpiresBeforeLoad": lambda cluster: cluster.server.expired_before_load,
}
