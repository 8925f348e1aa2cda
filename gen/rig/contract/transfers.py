"""What a test can do to the connector's transfers, as far as its adapter allows."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gen.rig.journal import step

if TYPE_CHECKING:
    from gen.rig.contract.transport import AnyConnector


class Transfers:
    name = "transfers"

    def __init__(self, transport: AnyConnector) -> None:
        self.journal, self._transport = transport.journal, transport
        self._engines = transport.cluster.engines
        self.must_hold: str | None = None  # "loads" or "saves", for a rule that is a race
        self.begin_saves_early = False  # on a GPU, while their pass is still queued
        self.are_held = False  # whether those were seen to wait for the adapter

    @step
    def finish(self, name: str) -> None:
        self._transport.locks.count()
        for engine in self._engines:
            if (request_id := engine.request_id(name)) in engine.prompts:
                self._transport.release([request_id])

    @step
    def fail(self, name: str) -> None:
        """The adapter's answer is not trusted: the cache shows whether the load fails."""
        calls, adapter = self._transport.calls_of(name), self._transport.adapter
        if calls.is_loading and adapter.overrides("fail"):
            adapter.fail(self._transport.cluster.router.engine_of(name).request_id(name))
            calls.was_made_to_fail = True
            self.journal.record_fault([name])
        else:
            self._transport.missed.append(f"no adapter failed the load of {name}")

    @step
    def fail_next_load(self, name: str) -> None:
        """A synchronous load cannot be held, so its failure is arranged beforehand."""
        calls, engine = self._transport.calls_of(name), self._engines[-1]
        if calls.loads:
            self._transport.missed.append(f"the load of {name} came before it could be failed")
        elif (adapter := self._transport.adapter).overrides("fail_next_load"):
            adapter.fail_next_load(engine.request_id(name))
            calls.sync_load_fails = True
            self.journal.record_fault([name])
            self._transport.monitors[engine].failing.add(engine.request_id(name))
        else:
            self._transport.missed.append(f"no adapter failed the synchronous load of {name}")
