"""Chooses a scenario's tours, greedily."""

import functools
import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass

from model import ir, reference
from model.engines.explore import Explorer
from model.goals import Goal, Kind
from model.records import encode
from model.replay import Disagreement
from model.tours.atlas import Atlas, Route, members
from model.tours.coverage import Toured
from model.tours.following import follow
from model.tours.saved import Tour, spell_step

TAIL = 10  # steps that a tour keeps for coming to rest
NAME_LENGTH = 72


@dataclass(frozen=True)
class _Draft:
    route: Route
    aims: list[int]  # the goal that each leg set out for
    goals: int


def choose_tours(program: ir.Program, explorer: Explorer, earlier: list[Toured]) -> Toured:
    atlas, goals = Atlas(program, explorer), program.goals
    done = {goal for each in earlier for goal in each.covered if goal.kind is not Kind.EVENT}
    possible = _union(1 << bit for bit in atlas.first_edges)
    wanted = _union(1 << bit for bit in atlas.first_edges if goals[bit] not in done)
    drafts: list[_Draft] = []
    while left := wanted & ~_covered(drafts):
        drafts.append(_draft(program, atlas, left))
    for draft in list(drafts):
        if not draft.goals & wanted & ~_covered(each for each in drafts if each is not draft):
            drafts.remove(draft)
    # What an earlier scenario has covered runs other real code under this one's mechanism.
    while len(drafts) < program.spec.touring.at_least and (left := possible & ~_covered(drafts)):
        drafts.append(_draft(program, atlas, left))

    tours: list[Tour] = []
    bodies, told = [body for each in earlier for body in each.bodies], 0
    known = len(bodies)
    for draft in drafts:
        steps, body = _confirm(program, explorer, atlas, draft)
        # Another scenario may have done just the same to the real system.
        if not body or not any(other.startswith(body) for other in bodies[:known]):
            news = [bit for bit in members(draft.goals & ~told) if goals[bit].kind is Kind.EVENT]
            listed = [goals[bit] for bit in dict.fromkeys([*draft.aims, *news]) if ~told >> bit & 1]
            listed = listed or [goals[draft.aims[0]]]
            name = _name(listed[0], [tour.name for tour in tours])
            tours.append(Tour(name=name, goals=list(dict.fromkeys(map(str, listed))), steps=steps))
            bodies.append(body)
            told |= _union(1 << bit for bit in [*draft.aims, *news])
    reachable, covered = (
        frozenset(goals[bit] for bit in members(each))
        for each in (atlas.reachable, _covered(drafts))
    )
    return Toured(tours, bodies[known:], reachable, covered, program.open_arms)


def _union(sets: Iterable[int]) -> int:
    return functools.reduce(operator.or_, sets, 0)


def _covered(drafts: Iterable[_Draft]) -> int:
    return _union(draft.goals for draft in drafts)


def _draft(program: ir.Program, atlas: Atlas, wanted: int) -> _Draft:
    """The farthest goal first, as nearer ones lie on the way; then always the nearest."""

    def foremost(bits: Iterable[int]) -> int:
        return min(bits, key=lambda bit: program.goals[bit].kind)

    steps = program.spec.touring.steps
    aims = [foremost(bit for bit in reversed(atlas.first_edges) if wanted >> bit & 1)]
    route = atlas.from_the_start(aims[0])
    while True:
        wanted &= ~atlas.goals(route)
        leg = atlas.to_nearest(atlas.target(route[-1]), wanted, steps - TAIL - len(route))
        if not leg:
            break
        aims.append(foremost(members(atlas.goals(leg) & wanted)))
        route += leg
    route += atlas.to_rest(atlas.target(route[-1]))[: max(TAIL, steps - len(route))]
    return _Draft(route, aims, atlas.goals(route))


def _confirm(
    program: ir.Program, explorer: Explorer, atlas: Atlas, draft: _Draft
) -> tuple[list[str], str]:
    """The steps as they are saved, and their calls of the rig. CPython must go the same way."""
    spec, search = program.spec, explorer.search
    first = search.state(atlas.source(draft.route[0]))
    start = [move.state for move in reference.initial_moves(spec)].index(first)
    steps = [spell_step("", start)]
    steps += [spell_step(spec.actions[a].label, way) for a, way in map(atlas.move, draft.route)]
    stops = list(follow(spec, steps))
    events = {Goal(Kind.EVENT, *pair) for stop in stops[1:] for pair in stop.narration.covered}
    goals = {program.goals[bit] for bit in members(draft.goals)}
    if (
        len(stops) < len(steps)
        or encode(spec.state, stops[-1].state) != search.state(atlas.target(draft.route[-1]))
        or events != {goal for goal in goals if goal.kind is Kind.EVENT}
    ):
        raise Disagreement(spec, "a tour")
    return steps, "".join(f"{call}\n" for stop in stops for call in stop.narration.calls)


def _name(goal: Goal, taken: list[str]) -> str:
    words = re.findall(r"[a-z0-9]+", re.sub(r"\bs\.|\[\w+\]|'s\b", "", goal.title).lower())
    name = ("_".join(words) + "_")[:NAME_LENGTH].rpartition("_")[0] or "tour"
    numbered = (f"{name}_{number}" for number in range(2, len(taken) + 2))
    return next(each for each in (name, *numbered) if each not in taken)
