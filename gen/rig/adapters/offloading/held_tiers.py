"""Holds back what Offloading's scheduler half does with files on threads of its own."""

import errno
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from gen.rig.adapters.offloading.repeats import Repeats
from gen.rig.engine import Engine
from gen.rig.faults import Faults
from gen.rig.monitors.calls import watch

_MOST_PROMOTIONS = 30  # for one request. Others may take its room, but only with forward passes.


class HeldTiers:
    """A secondary tier's job waits for `run`. A lookup in the files ends with its step."""

    def __init__(self, engine: Engine, manager: Any, faults: Faults) -> None:
        self._jobs: list[tuple[str, Any, Callable[[], None]]] = []  # its request, pool and start
        self._engine, self._faults = engine, faults
        self._promotions = Repeats[str](engine, _MOST_PROMOTIONS)
        self._stuck: set[str] = set()
        self.peer: Any = None  # a PeerTier, which older releases cannot import
        if lookups := getattr(manager, "_fs_lookup", None):
            self._answer_at_once(lookups)
        for tier in getattr(manager, "secondary_tiers", ()):
            if type(tier).__name__ == "FileSystemTierManager":
                self._answer_at_once(tier._lookup_manager)
                self._hold(tier)
                self._watch_access(tier)
            elif type(tier).__name__ == "PeerTier":
                self.peer = tier

    def run(self, request_id: str | None = None) -> None:
        for job in [each for each in self._jobs if request_id in (None, each[0])]:
            self._jobs.remove(job)
            _, pool, enqueue = job
            enqueue()
            type(pool).wait_idle(pool)
        for each in sorted(self._stuck & self._engine.live):
            self._give_up(each)
        if self.peer:
            self.peer.run()
            while self.peer.mistakes:
                self._report(*self.peer.mistakes.pop(0))

    def _report(self, prop: str, detail: str) -> None:
        self._engine.journal.report(prop, f"{self._engine.name} scheduler", detail)

    def _watch_access(self, tier: Any) -> None:
        mode = getattr(tier, "access_mode", None)
        for call, may in ("submit_store", "can_write"), ("lookup", "can_read"):
            if not getattr(mode, may, True):
                detail = f"a tier gets a {call}, which its access_mode forbids"
                watch(tier, call, before=lambda *_, it=detail: self._report("WithinLimits", it))

    def _note_promotion(self, job: Any) -> None:
        if self._promotions.is_endless([request_id := job.req_context.req_id]):
            self._stuck.add(request_id)

    def _give_up(self, request_id: str) -> None:
        """Its client leaves, so that the engine can come to rest."""
        engine = self._engine
        detail = f"the hit of {request_id} is read from the files again and again, and never loads"
        self._report("RequestEnds", detail)
        engine.abort(engine.names[request_id])

    def _answer_at_once(self, lookups: Any) -> None:
        """Its thread is ended, and its loop is run over each step's batch."""

        def answer(*_: Any) -> None:
            lookups._lookup_queue.put(None)
            lookups._worker()

        lookups.shutdown()
        watch(lookups, "flush", after=answer)
        self._can_raise(lookups, "batch_lookup", "file_lookup", errno.ESTALE)

    def _hold(self, tier: Any) -> None:
        pool, owner, files = tier._pool, [""], sys.modules[type(tier).__module__]

        def hold(enqueue: Callable[..., None], *job: Any) -> None:
            self._jobs.append((owner[0], pool, functools.partial(enqueue, *job)))

        def note_owner(job: Any) -> None:
            owner[0] = job.req_context.req_id

        def wait_idle() -> None:
            for job in [each for each in self._jobs if each[1] is pool]:
                self._jobs.remove(job)
                job[2]()
            type(pool).wait_idle(pool)

        for kind in ("load", "store"):
            watch(tier, f"submit_{kind}", before=note_owner)
            name = f"enqueue_{kind}"
            setattr(pool, name, functools.partial(hold, getattr(pool, name)))
        watch(tier, "submit_load", before=self._note_promotion)
        pool.wait_idle = wait_idle
        if not hasattr(files.batch_store_block, "__wrapped__"):  # for another tier
            self._can_raise(files, "batch_store_block", "file_store", errno.ENOSPC)
            self._can_raise(files, "batch_load_block", "file_load", errno.EIO)

    def _can_raise(self, owner: Any, attribute: str, call: str, code: int) -> None:
        """It costs a hit at most, so no request is excused."""
        error = functools.partial(OSError, code, os.strerror(code))
        self._faults.wrap(owner, attribute, call, raises=error, hurts=lambda *_: ())
