"""Chooses a scenario's tours, greedily."""

import functools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from model.compiler import ir
from model.engines.explore import Explorer
from model.lang.declarations import Spec
from model.lang.records import encode
from model.tours.coverage import ScenarioTours
from model.tours.following import StepResult, follow
from model.tours.goals import Goal, Kind
from model.tours.graph import GoalGraph, Route, members
from model.tours.naming import name_tour
from model.tours.older import OlderReleases
from model.tours.saved import Tour
from model.traces.replay import Disagreement

TAIL = 10  # steps that a tour keeps for coming to rest


@dataclass(frozen=True)
class _Draft:
    route: Route
    aims: list[int]  # the goal that each leg was chosen for
    goals: int
    releases: int  # how many of the older ones follow it to its last aim


def choose_tours(
    program: ir.Program,
    explorer: Explorer,
    scenario: str,
    models: Sequence[Spec],
    earlier: list[ScenarioTours],
) -> ScenarioTours:
    """Cover the goals that `earlier` scenarios left. `models` are older releases', newest first."""
    graph, goals = GoalGraph(program, explorer), program.goals
    done = {goal for each in earlier for goal in each.covered}
    own = [bit for bit in graph.first_edges if goals[bit] not in done]
    drafts = _drafts(program, graph, models, _union(1 << bit for bit in own))

    tours: list[Tour] = []
    signatures, seen = [signature for each in earlier for signature in each.signatures], 0
    known, names = len(signatures), {tour.name for each in earlier for tour in each.tours}
    for draft in drafts:
        steps = graph.steps_of(draft.route)
        results = _confirm(program, explorer, graph, draft)
        signature = _signature(program.spec, results)
        # Another scenario may have done just the same to the real system.
        if not signature or not any(other.startswith(signature) for other in signatures[:known]):
            new = [bit for bit in members(draft.goals & ~seen) if goals[bit].kind is Kind.EVENT]
            listed = [goals[bit] for bit in dict.fromkeys([*draft.aims, *new]) if ~seen >> bit & 1]
            listed = listed or [goals[draft.aims[0]]]
            name = name_tour(listed[0], _events(results), [goals[b] for b in own], scenario, names)
            tours.append(Tour(name=name, goals=list(dict.fromkeys(map(str, listed))), steps=steps))
            names.add(name)
            signatures.append(signature)
            seen |= _union(1 << bit for bit in [*draft.aims, *new])
    reachable, covered = (
        frozenset(goals[bit] for bit in members(each))
        for each in (graph.reachable, _covered(drafts))
    )
    return ScenarioTours(tours, signatures[known:], reachable, covered, program.open_arms)


def _drafts(
    program: ir.Program, graph: GoalGraph, models: Sequence[Spec], own: int
) -> list[_Draft]:
    """Routes that cover the goals. Those that more releases can reach are covered first."""
    older = OlderReleases(graph, program.spec, models)
    possible = _union(1 << bit for bit in graph.first_edges)
    events = _union(1 << bit for bit, goal in enumerate(program.goals) if goal.kind is Kind.EVENT)
    wanted = own | possible & events
    drafts: list[_Draft] = []
    shared: dict[int, int] = {}  # the goals that this many older releases can reach
    for count in reversed(range(len(models) + 1)):
        # Only an event is worth a tour of its own on the older of them.
        asked = members(wanted & events if count > 1 else wanted)
        shared[count] = _union(
            1 << b for b in asked if older.follows(graph.from_the_start(b), count)
        )
        while left := shared[count] & ~_covered(drafts):
            drafts.append(_draft(program, graph, older, count, left, own))
    for draft in list(drafts):
        others = (each for each in drafts if each is not draft and each.releases >= draft.releases)
        needed = shared[draft.releases] | wanted & ~_covered(d for d in drafts if d is not draft)
        if not draft.goals & needed & ~_covered(others):
            drafts.remove(draft)
    # What an earlier scenario has covered runs other real code under this one's mechanism.
    while len(drafts) < program.spec.touring.at_least and (left := possible & ~_covered(drafts)):
        drafts.append(_draft(program, graph, older, 0, left, own))
    return drafts


def _union(sets: Iterable[int]) -> int:
    return functools.reduce(operator.or_, sets, 0)


def _covered(drafts: Iterable[_Draft]) -> int:
    return _union(draft.goals for draft in drafts)


def _draft(
    program: ir.Program,
    graph: GoalGraph,
    older: OlderReleases,
    releases: int,
    wanted: int,
    own: int,
) -> _Draft:
    """A route to the farthest goal, as nearer ones lie on the way, and on to the nearest."""

    def first_of(bits: Iterable[int]) -> int:
        return min(bits, key=lambda bit: (program.goals[bit].kind, not own >> bit & 1))

    steps = program.spec.touring.steps
    aims = [first_of(bit for bit in reversed(graph.first_edges) if wanted >> bit & 1)]
    route = graph.from_the_start(aims[0])
    while True:
        wanted &= ~graph.goals(route)
        leg = graph.to_nearest(graph.target(route[-1]), wanted, steps - TAIL - len(route))
        if not leg:
            break
        if older.follows(route + leg, releases):
            aims.append(first_of(members(graph.goals(leg) & wanted)))
            route += leg
        wanted &= ~graph.goals(leg)
    aimed = len(route)
    route += graph.to_rest(graph.target(route[-1]))[: max(TAIL, steps - len(route))]
    goals = graph.goals(route if older.follows(route, releases) else route[:aimed])
    return _Draft(route, aims, goals, releases)


def _confirm(
    program: ir.Program, explorer: Explorer, graph: GoalGraph, draft: _Draft
) -> list[StepResult]:
    """Replay the route in CPython, which must reach the same state and the same events."""
    spec, last = program.spec, explorer.search.state(graph.target(draft.route[-1]))
    results = list(follow(spec, graph.steps_of(draft.route)))
    goals = {program.goals[bit] for bit in members(graph.goals(draft.route))}
    if (
        len(results) <= len(draft.route)
        or encode(spec.state, results[-1].state) != last
        or set(_events(results)) != {goal for goal in goals if goal.kind is Kind.EVENT}
    ):
        raise Disagreement(spec, "a tour")
    return results


def _events(results: list[StepResult]) -> list[Goal]:
    pairs = (pair for result in results[1:] for pair in sorted(result.narration.covered))
    return [Goal(Kind.EVENT, *pair) for pair in dict.fromkeys(pairs)]


def _signature(spec: Spec, results: list[StepResult]) -> str:
    """A tour's calls of the rig and their effects, as text. Incidental keywords are left out."""
    if not any(result.narration.calls for result in results):
        return ""
    lines: list[object] = []
    for narration in (result.narration for result in results):
        for call in narration.calls:
            kept = {k: v for k, v in call.keywords.items() if k not in spec.touring.incidental}
            lines.append((call.step, call.arguments, kept))
        lines.append((sorted(narration.signals), sorted(narration.covered), narration.sentences))
    return "".join(f"{line}\n" for line in lines)
