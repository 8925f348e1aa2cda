"""Tells the process that watches a run of each step before it is taken, as it may never return."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

from gen.fuzz.messages import Building, Taking
from gen.fuzz.worker import Send
from gen.rig.contract.clocks import monotonic
from gen.rig.errors import RigError
from gen.rig.monitors.calls import watch

_LONGEST_RUN = 6  # in timeouts, and of CPU time, which the machine's load does not stretch
_SECONDS_APART = 0.2


def reported(new_cluster: Callable[[], Any], send: Send, timeout: float) -> Callable[[], Any]:
    """Its clusters also raise RigError if they keep turning, and do not come to rest."""

    @contextlib.contextmanager
    def reporting() -> Iterator[Any]:
        began, told_at, longest = time.process_time(), monotonic(), _LONGEST_RUN * timeout

        class Steps(list[str]):
            def append(self, step: str) -> None:
                if not self:
                    send(Building(cluster.deployment))
                send(Taking(step))
                super().append(step)

        def turn() -> None:
            nonlocal told_at
            if monotonic() - told_at > _SECONDS_APART:
                told_at = monotonic()
                send(Taking(None))
                if time.process_time() - began > longest:
                    raise RigError(f"the run has not ended after {longest:g} s of CPU time")

        with new_cluster() as cluster:
            cluster.journal.steps = Steps()
            watch(cluster.transport, "release_everything", before=turn)
            yield cluster

    return reporting
