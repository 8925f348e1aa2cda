"""What the world around any connector may do next, in one run on one cluster."""

import itertools
import operator
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from gen.fuzz.events import events
from gen.rig import steps
from gen.run.neighbours.schedules import ENGINES, parse
from gen.run.record import Record
from model.lang.declarations import Value
from model.lang.narration import Call

NAMES = "abcdefgh"
_IDLE_TURNS = 3  # An engine that only waits turns for ever. Then something else has to happen.
_TURNS = ("step", "begin_step", "launch", "end_step", "poll", "take_inputs")
_BLOCK, _MID_BLOCK = 32, 12  # in tokens
_MESSAGES = ("LOOKUP", "QUERY_PREFETCH_STATUS", "RETRIEVE", "STORE", "END_SESSION")  # LMCache's
# These need a dead peer, a short lease or a submitted job, which a subclass has to arrange.
_LEFT_TO_A_SUBCLASS = ("reset_connections", "let_locks_expire", "time_out_stores")


@dataclass(frozen=True)
class Odds:
    """How often a step is taken, against the others that are possible."""

    weight: int
    is_optional: bool = False  # Some runs go without it.
    is_fault: bool = False  # Half the runs have none, since two properties hold only without.


_ODDS = {  # by method
    "submit": Odds(8),
    "hand_off": Odds(16),
    "abort": Odds(3, is_optional=True),
    "abort_as_step_ends": Odds(3, is_optional=True),
    "reject": Odds(2, is_optional=True),
    "retry": Odds(3, is_optional=True),
    "step": Odds(16),
    "begin_step": Odds(8),
    "launch": Odds(8),
    "end_step": Odds(16),
    "poll": Odds(4, is_optional=True),
    "take_inputs": Odds(4, is_optional=True),
    "submit_other_traffic": Odds(2, is_optional=True),
    "preempt": Odds(2, is_optional=True),
    "kill": Odds(1, is_fault=True),
    "move_half": Odds(4, is_optional=True),
    "reset_connections": Odds(8, is_fault=True),
    "wait": Odds(8, is_optional=True),
}


def odds_of(step: str) -> Odds:
    """Any other step is a transport's, which lets something go or makes it fail."""
    if known := _ODDS.get(step.rpartition(".")[2]):
        return known
    is_progress = "." in step and parse(f"{step}()").is_progress
    return Odds(12) if is_progress else Odds(2, is_fault=True)


class World:
    """No time passes in it, and a client leaves only where the router can pass that on."""

    assumptions: ClassVar[tuple[str, ...]] = ()  # by the spec's names

    def __init__(
        self, connector: str, cluster: Any, record: Record, requests: int, without: Collection[str]
    ) -> None:
        self.cluster, self.names, self._without = cluster, NAMES[:requests], without
        self.seen: set[str] = set()  # the steps and events that it reached
        self.view: dict[str, Any] = {}
        self._signatures, self._record = steps.signatures(connector), record
        self._idle_turns: Counter[str] = Counter()

    def warm_up(self, count: int) -> None:
        """Let P and D meet, and put so many of the requests' prompts in the store."""
        for step in ("warm_up", "warm_up_tier"):
            if step not in self._signatures:
                continue
            if not self._signatures[step].parameters:
                self.do(Call(step))
            else:
                for name in self.names[:count]:
                    self.do(Call(step, (name,)))

    def options(self) -> Iterator[Call]:
        """The steps that may have something to act on, and that the assumptions allow."""
        for engine in self.cluster.engines:
            if engine.name in ENGINES and not engine.is_killed:
                yield from self.engine_options(engine)
        yield from self.transport_options()
        if name := next((n for n in self.names if n not in self.cluster.router.routes), None):
            yield from self.submissions(name)
        for name in self.submitted:
            yield from (Call(step, (name,)) for step in self.steps_of(name))

    def engine_options(self, engine: Any) -> Iterator[Call]:
        may_turn = engine.is_busy and not engine.is_in_step
        may_turn &= self._idle_turns[engine.name] < _IDLE_TURNS
        has_room = engine.free_blocks and len(engine.live) < len(NAMES)
        is_possible = {
            "step": may_turn,
            "begin_step": may_turn,
            "launch": engine.device.has_unlaunched,
            "end_step": engine.is_in_step,
            "poll": may_turn,
            "take_inputs": engine.is_in_step,
            "submit_other_traffic": has_room,
            "preempt": engine.with_status("running"),
        }
        yield from (Call(f"{engine.name}.{step}") for step, so in is_possible.items() if so)
        if has_room and engine.longest_request > 2 * engine.block_size:  # It outgrows its block.
            yield Call(f"{engine.name}.submit_other_traffic", (), {"count": 1, "max_tokens": 6})

    def transport_options(self) -> Iterator[Call]:
        """Each step of the transport's parts, for each request that an engine has."""
        names = sorted(self.cluster.under_way & {*self.names})
        arguments: Mapping[str, Collection[str]] = {
            "name": names,
            "request": names,
            "engine": [each.name for each in self.cluster.engines],
            "kind": _MESSAGES,
        }
        for step, signature in self._signatures.items():
            part, _, method = step.rpartition(".")
            if part in ("", "router", *ENGINES) or method in _LEFT_TO_A_SUBCLASS or not names:
                continue
            needed = [n for n, each in signature.parameters.items() if each.default is each.empty]
            rows = itertools.product(*(arguments[name] for name in needed))
            yield from (Call(step, each) for each in rows)
            if not needed and signature.parameters.keys() & {"name", "request"}:
                yield from (Call(step, (name,)) for name in names)

    def submissions(self, name: str) -> Iterator[Call]:
        """The deployment's request, a shorter one, or one that begins like an earlier one.

        Only the deployment makes a prompt end near a block's end, since a finding may need that.
        """
        longest = self.cluster.deployment.prompt_tokens
        alike = range(longest - _BLOCK, _MID_BLOCK, -_BLOCK)  # An image needs some tokens.
        shorter = *range(_MID_BLOCK, longest, _BLOCK), *alike
        lengths: list[dict[str, Value]] = [{"own_tokens": n} for n in shorter]
        usual: list[dict[str, Value]] = [{}] * max(1, len(lengths))
        for keywords in usual + lengths:
            yield Call("router.submit", (name,), keywords)
            for earlier in self.submitted[:2]:
                yield Call("router.submit", (name,), keywords | {"prompt": earlier})

    def steps_of(self, name: str) -> Iterator[str]:
        """What the router and the client can do to one request."""
        router = self.cluster.router
        if name in router.in_hand:
            yield "router.hand_off"
        elif (engine := router.engine_of(name)).request_id(name) in engine.live:
            yield "router.abort"

    @property
    def submitted(self) -> list[str]:
        return [name for name in self.names if name in self.cluster.router.routes]

    @property
    def is_broken(self) -> bool:
        return bool(self.cluster.journal.violations)

    def assumes(self, name: str) -> bool:
        assert name in self.assumptions
        return name not in self._without

    def take(self, call: Call) -> None:
        """A subclass first makes any calls that its assumptions need."""
        self.do(call)

    def do(self, call: Call) -> None:
        taken = len(self._record.signals)  # Handing off another client's request adds a step.
        operator.attrgetter(call.step)(self.cluster)(*call.arguments, **call.keywords)
        before, self.view = self.view, self.cluster.view()
        self.observe(call, before, [each for step in self._record.signals[taken:] for each in step])

    def observe(self, call: Call, before: dict[str, Any], signals: Collection[str]) -> None:
        """Note what a call did."""
        self.seen.update([call.step], events(call, before, self.view, signals))
        actor, _, method = call.step.partition(".")
        changed = {key for key in before | self.view if before.get(key) != self.view.get(key)}
        if signals or changed - {f"{actor}.in_step"} or method not in _TURNS:
            self._idle_turns.clear()
        elif not getattr(self.cluster, actor).is_held:
            self._idle_turns[actor] += 1
