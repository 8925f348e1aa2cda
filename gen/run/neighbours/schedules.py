"""A schedule is a test's steps as the journal lists them. This runs one, and finds its neighbours.

A neighbour differs in the pace of the engines and of the transport, which nothing bounds, or in
which of two clients acts first. No step moves past one that lets time pass, since that could
stall a peer.
"""

import ast
import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from gen.rig import steps
from gen.rig.deployment import Deployment

Schedule = tuple[str, ...]

ENGINES = ("prefill", "decode", "engine")
_TURNS = ("step", "begin_step", "end_step", "schedule", "launch", "poll", "take_inputs")
# What a transport's steps are called if they only let something happen that was held back.
_RELEASES = ("complete_", "deliver_", "move_", "run", "handle", "finish")
_TAKES_TIME = ("wait", "advance", "pass_timeouts", "let_locks_expire", "settle")
_SETS_UP = ("start", "warm_up")
_BURSTS = (1, 3, 9)  # how many steps of one engine are added at once


@dataclass(frozen=True)
class Step:
    actor: str
    method: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    @property
    def is_turn(self) -> bool:
        return self.actor in ENGINES and self.method in _TURNS

    @property
    def is_progress(self) -> bool:
        """Whether the system takes it by itself. Any other is a client's, a fault, or time."""
        is_transport = self.actor not in (*ENGINES, "cluster", "router")
        return self.is_turn or (is_transport and self.method.startswith(_RELEASES))

    @property
    def names(self) -> set[str]:
        return {each for each in (*self.arguments, *self.keywords.values()) if type(each) is str}


@dataclass(frozen=True)
class Move:
    schedule: Schedule
    cost: int  # about how many steps it adds or moves
    at: int  # the index, in the earlier schedule, of the step that now finds things changed


@functools.cache
def parse(text: str) -> Step:
    call = ast.parse(text, mode="eval").body
    assert isinstance(call, ast.Call)
    actor, method = ast.unparse(call.func).split(".")
    keywords = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
    return Step(actor, method, tuple(map(ast.literal_eval, call.args)), keywords)


def take(schedule: Sequence[str], cluster: Any) -> None:
    for text in schedule:
        step = parse(text)
        method = operator.attrgetter(_on_cluster(text).partition("(")[0])(cluster)
        method(*step.arguments, **step.keywords)


def as_test(
    connector: str, schedule: Sequence[str], deployment: Deployment | None = None
) -> list[str]:
    """The lines of a test that takes these steps."""
    lines = [f"@pytest.mark.connector({connector!r})", "def test_neighbour(cluster):"]
    if deployment:
        imports = ["import pytest", "from gen.rig.deployment import Deployment", ""]
        setting = f"    cluster.deployment = {deployment!r}"
        lines = [*imports, lines[0], "def test_deployment(cluster):", setting]
    return lines + [f"    cluster.{_on_cluster(s)}  # {n}" for n, s in enumerate(schedule, 1)]


def moves(connector: str, schedule: Schedule, *, swaps_clients: bool) -> Iterator[Move]:
    yield from _added(connector, schedule)
    yield from _delayed(schedule)
    yield from _hastened(schedule)
    if swaps_clients:
        yield from _swapped(schedule)


def _on_cluster(text: str) -> str:
    return text.removeprefix("cluster.")


def _commute(first: Step, second: Step) -> bool:
    """Engines meet only through the transport."""
    return first.is_turn and second.is_turn and first.actor != second.actor


def _engines_of(connector: str) -> list[str]:
    return [each for each in ENGINES if f"{each}.step" in steps.signatures(connector)]


@functools.cache
def _releases_of(connector: str) -> list[str]:
    """The transport's steps that let something go, as far as they need no request's name."""
    found = []
    for name, signature in steps.signatures(connector).items():
        needed = [each.name for each in signature.parameters.values() if each.default is each.empty]
        if "." in name and parse(f"{name}()").is_progress and not parse(f"{name}()").is_turn:
            found += [f"{name}()"] * (not needed)
            found += [
                f"{name}({each!r})" for each in _engines_of(connector) if needed == ["engine"]
            ]
    return found


def _added(connector: str, schedule: Schedule) -> Iterator[Move]:
    parsed = list(map(parse, schedule))
    named = dict.fromkeys(each.actor for each in parsed if each.actor in ENGINES)
    engines = named or _engines_of(connector)  # It may leave every turn to `settle`.
    releases = [t for t in schedule if parse(t).is_progress and not parse(t).is_turn]
    for at in range(1, len(schedule)):
        if parsed[at].method.startswith(_SETS_UP):
            continue
        before, after = schedule[:at], schedule[at:]
        for turn in (f"{engine}.step()" for engine in engines):
            if not _commute(parse(turn), parsed[at]):
                for cost, count in enumerate(_BURSTS, 1):
                    yield Move((*before, *[turn] * count, *after), cost, at)
        # Once more of what the test lets go is nearer than something that it never does.
        for release in dict.fromkeys([*releases, *_releases_of(connector)]):
            if release not in (before[-1], after[0]):
                yield Move((*before, release, *after), 2 if release in releases else 3, at)


def _delayed(schedule: Schedule) -> Iterator[Move]:
    """One engine, or one kind of message, stalls from some step until after a later one."""
    for first, text in enumerate(schedule):
        if not (step := parse(text)).is_progress:
            continue
        late, passed = [text], list[str]()
        for at, other in enumerate(schedule[first + 1 :], first + 1):
            later = parse(other)
            if later.method in _TAKES_TIME:
                break
            if other == text or (step.is_turn and later.is_turn and later.actor == step.actor):
                late.append(other)
                continue
            passed.append(other)
            if not _commute(step, later):
                yield Move((*schedule[:first], *passed, *late, *schedule[at + 1 :]), len(late), at)


def _hastened(schedule: Schedule) -> Iterator[Move]:
    """One engine, or each, takes several steps wherever it took one."""
    turns = [f"{engine}.step()" for engine in ENGINES if f"{engine}.step()" in schedule]
    for chosen, times in itertools.product([*([each] for each in turns), turns], (2, 4)):
        repeated = (each for text in schedule for each in [text] * (times if text in chosen else 1))
        yield Move(tuple(repeated), 2, len(schedule) - 1)


def _swapped(schedule: Schedule) -> Iterator[Move]:
    """What happens to one request happens in the same order."""
    for at in range(1, len(schedule)):
        first, second = parse(schedule[at - 1]), parse(schedule[at])
        if first.actor == second.actor == "router" and first.names.isdisjoint(second.names):
            swapped = (*schedule[: at - 1], schedule[at], schedule[at - 1], *schedule[at + 1 :])
            yield Move(swapped, 1, at)
