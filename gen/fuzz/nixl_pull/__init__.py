"""NixlConnector's world, which also has time, dead engines, and the assumptions of its spec."""

from collections.abc import Collection, Iterator
from typing import Any

from gen.fuzz.nixl_pull.leases import Leases
from gen.fuzz.world import World
from model.lang.narration import Call


class NixlPull(World):
    assumptions = (
        "NO_ABORT_AFTER_DRAIN",
        "NO_ABORT_AFTER_PIN",
        "NO_ABORT_BEFORE_HANDSHAKE",
        "NO_ID_REUSE_WHEN_REJECTED",
        "ONE_READER",
        "PROMPT_PREFILL_STEPS",
        "TIMELY_HEARTBEATS",
    )

    def warm_up(self, count: int) -> None:
        self._leases, self._has_read, self._ranks_are_apart = Leases(), bool(count), False
        if count:
            super().warm_up(count)

    def options(self) -> Iterator[Call]:
        yield from super().options()
        yield Call("wait", (), {"lease_sixths": 1})

    def engine_options(self, engine: Any) -> Iterator[Call]:
        yield from super().engine_options(engine)
        # Late, so that there is something to leave behind.
        if self._has_read and len(self.submitted) > len(self.names) // 2 and not self._has_killed:
            yield Call(f"{engine.name}.kill")

    def transport_options(self) -> Iterator[Call]:
        network, ranks = self.cluster.network, self.cluster.deployment.tensor_parallel_size
        if self.view.get("network.handshaking"):
            for step in ("network.complete_handshakes", "network.fail_handshakes"):
                yield Call(step)
                if ranks[1] == 2:
                    yield from (Call(step, (), {"rank": rank}) for rank in (0, 1))
        if network.under_way():  # The view leaves out the reads of a deployment's other clients.
            yield Call("network.move_bytes")
        for read in self.view.get("network.reads", ()):
            name, _, rank = read.partition("/")
            for step in ("move_bytes", "move_half", "fail_transfer"):
                yield Call(f"network.{step}", (name,))
                if rank:
                    yield Call(f"network.{step}", (name,), {"rank": int(rank)})
            yield Call("network.fail_transfer", (name,), {"sticks": True})
        if network.in_flight:
            yield Call("network.deliver_notifications")
            if not (self._leases.heartbeats and self.assumes("TIMELY_HEARTBEATS")):
                yield Call("network.lose_notifications")
        queued = [name for name in self.names if self.view.get(f"decode.{name}") == "waiting"]
        if queued and not network.next_post_fault:
            yield Call("network.fail_next_post")
        # With two ranks only one would miss a heartbeat, which `Leases` cannot follow.
        if max(ranks) == 1:
            yield from (Call("network.fail_next_notification", (name,)) for name in queued)
        if any(agent.is_dead and not agent.is_reset for agent in network.agents.values()):
            yield Call("network.reset_connections")

    def submissions(self, name: str) -> Iterator[Call]:
        if not self._has_killed:
            yield from super().submissions(name)
            yield from (
                Call("router.submit", (name,), {"client_id": n}) for n in self.submitted[-1:]
            )
        if not self.assumes("ONE_READER"):
            handed = (n for n in self.submitted if self.cluster.router.routes[n].is_at_decode)
            yield from (Call("router.retry", (first, name)) for first in handed)

    def steps_of(self, name: str) -> Iterator[str]:
        router, prefill, decode = self.cluster.router, self.cluster.prefill, self.cluster.decode
        may_go_unread = self._has_read or not self.assumes("NO_ABORT_BEFORE_HANDSHAKE")
        if name in router.rejectable and may_go_unread and not self._would_share_an_id(name):
            yield "router.reject"
        if name in router.in_hand:
            yield "router.hand_off"
            if not self.assumes("NO_ABORT_AFTER_PIN"):
                yield "router.abort"
            if prefill.request_id(name) not in prefill.aborted:
                yield "prefill.abort"
        elif decode.request_id(name) in decode.live:
            status = self.view.get(f"decode.{name}")
            is_posted = status == "loading" and not decode.settings.defers_loads
            if may_go_unread or status == "running" or is_posted:
                yield "router.abort"
        elif prefill.request_id(name) in prefill.live:
            yield "router.abort"
            if prefill.is_in_step and not self.assumes("NO_ABORT_AFTER_DRAIN"):
                yield "router.abort_as_step_ends"

    def take(self, call: Call) -> None:
        if call.step == "wait" and (ending := self._leases.ending):
            self._renew(ending)
        self.do(call)

    def observe(self, call: Call, before: dict[str, Any], signals: Collection[str]) -> None:
        super().observe(call, before, signals)
        leases, network, step = self._leases, self.cluster.network, call.step.partition(".")[2]
        for signal in signals:
            leases.observe(signal)
        leases.now += call.step == "wait"
        # A rank without a handshake sends neither heartbeats nor releases.
        self._ranks_are_apart |= step.endswith("handshakes") and "rank" in call.keywords
        is_meeting = self._ranks_are_apart and "network.handshaking" in self.view
        self._has_read |= "network.reads" in self.view and not is_meeting
        if not (network.in_flight or network.unread) or step == "lose_notifications":
            if not (self._ranks_are_apart or step == "lose_notifications"):
                leases.renew()
            leases.heartbeats.clear()

    @property
    def _has_killed(self) -> bool:
        return any(engine.is_killed for engine in self.cluster.engines)

    def _would_share_an_id(self, name: str) -> bool:
        routes = self.cluster.router.routes
        rejected = {route.client_id or each for each, route in routes.items() if route.is_rejected}
        is_shared = (routes[name].client_id or name) in rejected
        return is_shared and self.assumes("NO_ID_REUSE_WHEN_REJECTED")

    def _renew(self, ending: list[str]) -> None:
        """Before a sixth in which a lease may end, its heartbeats get to P, and P reads them."""
        decode, prefill, network = self.cluster.decode, self.cluster.prefill, self.cluster.network
        if not decode.is_held and decode.with_status("waiting", "loading") & {*ending}:
            self.do(Call("decode.step"))  # Else `wait` would, and send one too late to arrive.
            if decode.device.has_unlaunched:
                self.do(Call("decode.launch"))
        if self._leases.heartbeats.keys().isdisjoint(ending):
            return
        if network.in_flight and self.assumes("TIMELY_HEARTBEATS"):
            self.do(Call("network.deliver_notifications"))
        if self.assumes("PROMPT_PREFILL_STEPS") or not prefill.is_held:
            for _ in range(3):  # The batches in flight, and then one that reads them.
                if network.unread and prefill.is_busy:
                    self.do(Call("prefill.step"))
