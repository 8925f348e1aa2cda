"""What the world around NixlConnector may do, and the assumptions that avoid known findings."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, ClassVar

from gen.fuzz.nixl_pull.events import events
from gen.fuzz.nixl_pull.leases import Leases
from gen.fuzz.world import Odds, World
from model.lang.declarations import Value
from model.lang.narration import Call

NAMES = "abcdefgh"
BLOCK_SIZE = 32
IDLE_TURNS = 3  # An engine that only waits turns for ever. Then something else has to happen.
# Shared blocks, tokens of its own, and tokens to decode. Most outgrow a block as they decode.
SHAPES = [
    (0, 30, 12),
    (0, 20, 20),
    (0, 32, 2),
    (0, 40, 1),
    (0, 62, 6),
    (0, 70, 2),
    (1, 0, 1),
    (1, 28, 12),
    (2, 5, 2),
]
_TURNING = ("step", "begin_step", "launch", "end_step")
_ENGINE_ODDS = {
    "step": Odds(16),
    "begin_step": Odds(8),
    "launch": Odds(8),
    "end_step": Odds(16),
    "submit_other_traffic": Odds(2, is_optional=True),
    "preempt": Odds(2, is_optional=True),
    "kill": Odds(1, is_fault=True),
}


class NixlPull(World):
    spec = "nixl-pull"
    assumptions = (
        "NO_ABORT_AFTER_DRAIN",
        "NO_ABORT_AFTER_PIN",
        "NO_ABORT_BEFORE_HANDSHAKE",
        "NO_ID_REUSE_WHEN_REJECTED",
        "ONE_READER",
        "PROMPT_PREFILL_STEPS",
        "TIMELY_HEARTBEATS",
    )
    choices: ClassVar[dict[str, tuple[Value, ...]]] = {
        "prefill_blocks": (2, 3, 4, 6, 8),
        "decode_blocks": (2, 2, 3, 4, 5),
        "failure_policy": ("fail", "recompute"),
        "prefill_ranks": (1, 1, 2),
        "decode_ranks": (1, 1, 2),
        "async_scheduling": ("none", "prefill", "decode", "both"),
        "defer_loads": (False, True),
        "prefix_caching": (False, True),
        "prefix_hit": ("none", "none", "none", "full"),
        "token_budget": (256, 48, 20),
        "warm_up": (False, True),
        "requests": (8, 8, 8, 2, 1),  # A few leave an engine idle, with work left undone.
    }
    odds: ClassVar[dict[str, Odds]] = {
        "router.submit": Odds(8),
        "router.hand_off": Odds(16),
        "router.abort": Odds(3, is_optional=True),
        "router.abort_as_step_ends": Odds(3, is_optional=True),
        "router.reject": Odds(2, is_optional=True),
        "router.retry": Odds(3, is_optional=True),
        "prefill.abort": Odds(2, is_optional=True),
        **{
            f"{e}.{step}": odds
            for e in ("prefill", "decode")
            for step, odds in _ENGINE_ODDS.items()
        },
        "network.complete_handshakes": Odds(12),
        "network.move_bytes": Odds(16),
        "network.move_half": Odds(4, is_optional=True),
        "network.deliver_notifications": Odds(12),
        "network.fail_transfer": Odds(6, is_fault=True),
        "network.fail_next_post": Odds(1, is_fault=True),
        "network.fail_next_notification": Odds(1, is_fault=True),
        "network.reset_connections": Odds(8, is_fault=True),
        "network.fail_handshakes": Odds(6, is_fault=True),
        "network.lose_notifications": Odds(4, is_fault=True),
        "wait": Odds(8, is_optional=True),
    }

    def start(self) -> None:
        self._leases = Leases()
        self._has_read = self._ranks_are_apart = False
        self._idle_turns: Counter[str] = Counter()
        settings = {key: self.settings[key] for key in self.choices}
        settings["defer_loads"] &= settings["async_scheduling"] in ("decode", "both")  # type: ignore[operator]
        self._names = NAMES[: int(settings.pop("requests"))]
        warm_up, self._defers = settings.pop("warm_up"), settings["defer_loads"]
        keywords = {k: v for k, v in settings.items() if "blocks" in k or v != self.choices[k][0]}
        self.do(Call("start", (), keywords))
        self.seen.update(f"{key}={value}" for key, value in keywords.items() if "blocks" not in key)
        if warm_up:
            self.do(Call("warm_up"))
            self._has_read = True

    def options(self) -> Iterator[Call]:
        yield from self._engine_options(self.cluster.decode)
        yield from self._engine_options(self.cluster.prefill)
        yield from self._network_options()
        yield from self._submissions()
        for name in self.cluster.router.routes:
            yield from (Call(step, (name,)) for step in self._steps_of(name))
        yield Call("wait", (), {"lease_sixths": 1})

    def _engine_options(self, engine: Any) -> Iterator[Call]:
        if engine.is_killed:
            return
        in_step = self.view.get(f"{engine.name}.in_step")
        may_turn = engine.is_busy and not in_step and self._idle_turns[engine.name] < IDLE_TURNS
        is_possible = {
            "step": may_turn,
            "begin_step": may_turn,
            "launch": engine.device.has_unlaunched,
            "end_step": in_step,
            "submit_other_traffic": engine.free_blocks and len(engine.live) < len(NAMES),
            "preempt": "running" in self._statuses(engine.name),
            # Late, so that there is something to leave behind.
            "kill": self._has_read
            and len(self.cluster.router.routes) > len(self._names) // 2
            and not any(each.is_killed for each in self.cluster.engines),
        }
        yield from (Call(f"{engine.name}.{step}") for step, so in is_possible.items() if so)
        if is_possible["submit_other_traffic"]:  # One that outgrows its block, even on P.
            yield Call(f"{engine.name}.submit_other_traffic", (), {"count": 1, "max_tokens": 6})

    def _network_options(self) -> Iterator[Call]:
        network = self.cluster.network
        if self.view.get("network.handshaking"):
            for step in ("network.complete_handshakes", "network.fail_handshakes"):
                yield Call(step)
                if self.settings["decode_ranks"] == 2:
                    yield from (Call(step, (), {"rank": rank}) for rank in (0, 1))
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
        if "waiting" in self._statuses("decode") and not network.next_post_fault:
            yield Call("network.fail_next_post")
        # With two ranks only one would miss a heartbeat, which `Leases` cannot follow.
        if self.settings["prefill_ranks"] == self.settings["decode_ranks"] == 1:
            queued = (name for name in NAMES if self.view.get(f"decode.{name}") == "waiting")
            yield from (Call("network.fail_next_notification", (name,)) for name in queued)
        if any(agent.is_dead and not agent.is_reset for agent in network.agents.values()):
            yield Call("network.reset_connections")

    def _submissions(self) -> Iterator[Call]:
        routes = self.cluster.router.routes
        room = BLOCK_SIZE * min(int(self.settings[f"{e}_blocks"]) for e in ("prefill", "decode"))
        shapes: list[dict[str, Value]] = [{}, {}] + [
            {"shared_blocks": shared, "own_tokens": own, "decode_tokens": tokens}
            for shared, own, tokens in SHAPES
            if shared * BLOCK_SIZE + own < room
        ]
        shapes += [{"client_id": name} for name in list(routes)[-1:]]
        for name in (name for name in self._names if name not in routes):
            if not any(engine.is_killed for engine in self.cluster.engines):
                yield from (Call("router.submit", (name,), shape) for shape in shapes)
            if not self.assumes("ONE_READER"):
                handed = (first for first, route in routes.items() if route.is_at_decode)
                yield from (Call("router.retry", (first, name)) for first in handed)

    def _steps_of(self, name: str) -> Iterator[str]:
        """What the router and the client can do to one request."""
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
            if may_go_unread or status == "running" or (status == "loading" and not self._defers):
                yield "router.abort"
        elif prefill.request_id(name) in prefill.live:
            yield "router.abort"
            if self.view.get("prefill.in_step") and not self.assumes("NO_ABORT_AFTER_DRAIN"):
                yield "router.abort_as_step_ends"

    def _would_share_an_id(self, name: str) -> bool:
        routes = self.cluster.router.routes
        rejected = {route.client_id or each for each, route in routes.items() if route.is_rejected}
        is_shared = (routes[name].client_id or name) in rejected
        return is_shared and self.assumes("NO_ID_REUSE_WHEN_REJECTED")

    def _statuses(self, engine: str) -> set[Any]:
        return {self.view.get(f"{engine}.{name}") for name in NAMES}

    def prepare(self, call: Call) -> None:
        """Before a sixth in which a lease may end, its heartbeats get to P, and P reads them."""
        decode, prefill, network = self.cluster.decode, self.cluster.prefill, self.cluster.network
        ending = self._leases.ending
        if call.step != "wait" or not ending:
            return
        if not (decode.batch or self.view.get("decode.in_step")) and any(
            self.view.get(f"decode.{name}") in ("waiting", "loading") for name in ending
        ):
            self._turn(decode)  # Else `wait` would, and send one too late to be delivered.
        if self._leases.heartbeats.keys().isdisjoint(ending):
            return
        if network.in_flight and self.assumes("TIMELY_HEARTBEATS"):
            self.do(Call("network.deliver_notifications"))
        is_held = prefill.batch or self.view.get("prefill.in_step")
        if self.assumes("PROMPT_PREFILL_STEPS") or not is_held:
            for _ in range(3):  # The batches in flight, and then one that reads them.
                if network.unread and prefill.is_busy:
                    self.do(Call("prefill.step"))

    def _turn(self, engine: Any) -> None:
        self.do(Call(f"{engine.name}.step"))
        if engine.device.has_unlaunched:
            self.do(Call(f"{engine.name}.launch"))

    def observe(self, call: Call, before: dict[str, Any], signals: set[str]) -> None:
        leases = self._leases
        for signal in signals:
            leases.observe(signal)
        actor, _, step = call.step.partition(".")
        changed = {key for key in before | self.view if before.get(key) != self.view.get(key)}
        if signals or changed - {f"{actor}.in_step"} or step not in _TURNING:
            self._idle_turns.clear()
        elif not getattr(self.cluster, actor).batch:
            self._idle_turns[actor] += not self.view.get(f"{actor}.in_step")
        leases.now += call.step == "wait"
        # A rank without a handshake sends neither heartbeats nor releases.
        self._ranks_are_apart |= step.endswith("handshakes") and "rank" in call.keywords
        is_meeting = self._ranks_are_apart and "network.handshaking" in self.view
        self._has_read |= "network.reads" in self.view and not is_meeting
        network = self.cluster.network
        if not (network.in_flight or network.unread) or step == "lose_notifications":
            if not (self._ranks_are_apart or step == "lose_notifications"):
                leases.renew()
            leases.heartbeats.clear()
        self.seen.update(
            events(self.cluster.router.routes, call, (before, self.view), signals, leases)
        )
