"""Chooses a scenario's tours, greedily."""

import functools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from model.compiler import ir
from model.engines.explore import Explorer
from model.lang.declarations import Spec
from model.lang.records import encode
from model.tours.atlas import Atlas, Route, members
from model.tours.coverage import Toured
from model.tours.following import StepResult, follow
from model.tours.goals import Goal, Kind
from model.tours.naming import name_tour
from model.tours.older import Older
from model.tours.saved import Tour
from model.traces.replay import Disagreement

TAIL = 10  # steps that a tour keeps for coming to rest


@dataclass(frozen=True)
class _Draft:
    route: Route
    aims: list[int]  # the goal that each leg set out for
    goals: int
    releases: int  # how many of the older ones follow it to its last aim


def choose_tours(
    program: ir.Program,
    explorer: Explorer,
    scenario: str,
    models: Sequence[Spec],
    earlier: list[Toured],
) -> Toured:
    """`models` are those of older releases, newest first."""
    atlas, goals = Atlas(program, explorer), program.goals
    done = {goal for each in earlier for goal in each.covered}
    own = [bit for bit in atlas.first_edges if goals[bit] not in done]
    drafts = _drafts(program, atlas, models, _union(1 << bit for bit in own))

    tours: list[Tour] = []
    bodies, told = [body for each in earlier for body in each.bodies], 0
    known, names = len(bodies), {tour.name for each in earlier for tour in each.tours}
    for draft in drafts:
        steps = atlas.spell(draft.route)
        stops = _confirm(program, explorer, atlas, draft)
        body = _body(program.spec, stops)
        # Another scenario may have done just the same to the real system.
        if not body or not any(other.startswith(body) for other in bodies[:known]):
            news = [bit for bit in members(draft.goals & ~told) if goals[bit].kind is Kind.EVENT]
            listed = [goals[bit] for bit in dict.fromkeys([*draft.aims, *news]) if ~told >> bit & 1]
            listed = listed or [goals[draft.aims[0]]]
            name = name_tour(listed[0], _events(stops), [goals[b] for b in own], scenario, names)
            tours.append(Tour(name=name, goals=list(dict.fromkeys(map(str, listed))), steps=steps))
            names.add(name)
            bodies.append(body)
            told |= _union(1 << bit for bit in [*draft.aims, *news])
    reachable, covered = (
        frozenset(goals[bit] for bit in members(each))
        for each in (atlas.reachable, _covered(drafts))
    )
    return Toured(tours, bodies[known:], reachable, covered, program.open_arms)


def _drafts(program: ir.Program, atlas: Atlas, models: Sequence[Spec], own: int) -> list[_Draft]:
    """Goals that more releases can reach go first, so that none waits behind one that fewer can."""
    older = Older(atlas, program.spec, models)
    possible = _union(1 << bit for bit in atlas.first_edges)
    events = _union(1 << bit for bit, goal in enumerate(program.goals) if goal.kind is Kind.EVENT)
    wanted = own | possible & events
    drafts: list[_Draft] = []
    shared: dict[int, int] = {}  # the goals that this many older releases can reach
    for count in reversed(range(len(models) + 1)):
        # Only an event is worth a tour of its own on the older of them.
        asked = members(wanted & events if count > 1 else wanted)
        shared[count] = _union(
            1 << b for b in asked if older.follows(atlas.from_the_start(b), count)
        )
        while left := shared[count] & ~_covered(drafts):
            drafts.append(_draft(program, atlas, older, count, left, own))
    for draft in list(drafts):
        others = (each for each in drafts if each is not draft and each.releases >= draft.releases)
        needed = shared[draft.releases] | wanted & ~_covered(d for d in drafts if d is not draft)
        if not draft.goals & needed & ~_covered(others):
            drafts.remove(draft)
    # What an earlier scenario has covered runs other real code under this one's mechanism.
    while len(drafts) < program.spec.touring.at_least and (left := possible & ~_covered(drafts)):
        drafts.append(_draft(program, atlas, older, 0, left, own))
    return drafts


def _union(sets: Iterable[int]) -> int:
    return functools.reduce(operator.or_, sets, 0)


def _covered(drafts: Iterable[_Draft]) -> int:
    return _union(draft.goals for draft in drafts)


def _draft(
    program: ir.Program, atlas: Atlas, older: Older, releases: int, wanted: int, own: int
) -> _Draft:
    """The farthest goal first, as nearer ones lie on the way; then always the nearest."""

    def foremost(bits: Iterable[int]) -> int:
        return min(bits, key=lambda bit: (program.goals[bit].kind, not own >> bit & 1))

    steps = program.spec.touring.steps
    aims = [foremost(bit for bit in reversed(atlas.first_edges) if wanted >> bit & 1)]
    route = atlas.from_the_start(aims[0])
    while True:
        wanted &= ~atlas.goals(route)
        leg = atlas.to_nearest(atlas.target(route[-1]), wanted, steps - TAIL - len(route))
        if not leg:
            break
        if older.follows(route + leg, releases):
            aims.append(foremost(members(atlas.goals(leg) & wanted)))
            route += leg
        wanted &= ~atlas.goals(leg)
    aimed = len(route)
    route += atlas.to_rest(atlas.target(route[-1]))[: max(TAIL, steps - len(route))]
    goals = atlas.goals(route if older.follows(route, releases) else route[:aimed])
    return _Draft(route, aims, goals, releases)


def _confirm(
    program: ir.Program, explorer: Explorer, atlas: Atlas, draft: _Draft
) -> list[StepResult]:
    """CPython must go the same way."""
    spec, last = program.spec, explorer.search.state(atlas.target(draft.route[-1]))
    stops = list(follow(spec, atlas.spell(draft.route)))
    goals = {program.goals[bit] for bit in members(atlas.goals(draft.route))}
    if (
        len(stops) <= len(draft.route)
        or encode(spec.state, stops[-1].state) != last
        or set(_events(stops)) != {goal for goal in goals if goal.kind is Kind.EVENT}
    ):
        raise Disagreement(spec, "a tour")
    return stops


def _events(stops: list[StepResult]) -> list[Goal]:
    pairs = (pair for stop in stops[1:] for pair in sorted(stop.narration.covered))
    return [Goal(Kind.EVENT, *pair) for pair in dict.fromkeys(pairs)]


def _body(spec: Spec, stops: list[StepResult]) -> str:
    """Its calls of the rig, and what comes of them. An incidental keyword counts only by that."""
    if not any(stop.narration.calls for stop in stops):
        return ""
    lines: list[object] = []
    for told in (stop.narration for stop in stops):
        for call in told.calls:
            kept = {k: v for k, v in call.keywords.items() if k not in spec.touring.incidental}
            lines.append((call.step, call.arguments, kept))
        lines.append((sorted(told.signals), sorted(told.covered), told.sentences))
    return "".join(f"{line}\n" for line in lines)
