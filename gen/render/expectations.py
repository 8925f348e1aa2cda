"""What each release's model expects after each statement of a tour, for gen/rig/lockstep.py."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from gen.render.script import Script
from gen.rig.lockstep import FORMAT
from model.lang import loader, reference
from model.lang.declarations import Spec, View
from model.lang.narration import Call
from model.tours.following import follow
from model.tours.saved import Tour, Tours

Row = tuple[str, dict[str, Any] | None, list[str] | None]  # as lockstep.Expected


@dataclass(frozen=True)
class Played:
    """A tour on the model that it was chosen from."""

    tour: Tour
    calls: list[list[Call]]  # of each step
    script: Script


def models(source: loader.Source, declared: Spec, saved: Tours) -> dict[str, Spec]:
    """The scenario on each release that runs it. Those with equal switches share one model."""
    loaded: dict[str, Spec] = {}
    found = {}
    for release in declared.toured_on(saved.scenario):
        settings = declared.as_released(release, saved.scenario, saved.settings)
        if (key := repr(sorted(settings.items()))) not in loaded:
            loaded[key] = loader.load(source, settings)
        found[release] = loaded[key]
    return found


def dumps(releases: Mapping[str, Spec], played: list[Played]) -> str:
    """One line for each step, with what it changes."""
    results = {spec: _on_one_model(spec, played) for spec in dict.fromkeys(releases.values())}
    tours = []
    for number, each in enumerate(played):
        ways = _ways({release: results[spec][number] for release, spec in releases.items()})
        texts = [
            f'  {{"releases": {json.dumps(lengths)}, "steps": [\n'
            + ",\n".join(f"   {json.dumps(row, sort_keys=True)}" for row in rows)
            + "\n  ]}"
            for rows, lengths in ways
        ]
        head = f' "test_{each.tour.name}": {{"length": {len(each.script.steps)}, "ways": [\n'
        tours.append(head + ",\n".join(texts) + "\n ]}")
    head = f'{{"generated": "by `python -m gen`", "format_version": {FORMAT}, "tours": {{\n'
    return head + ",\n".join(tours) + "\n}}\n"


def _on_one_model(spec: Spec, played: list[Played]) -> list[list[Row]]:
    """A tour that is cut down to nothing, or to the beginning of another, gets no rows."""
    rows = [list(_rows(spec, each)) for each in played]
    calls = [
        [s.call for s in each.script.steps[: len(r)]] for each, r in zip(played, rows, strict=True)
    ]
    for number, each in enumerate(played):
        mine = calls[number]
        if len(mine) < len(each.script.steps):
            others = (other for n, other in enumerate(calls) if n != number and rows[n])
            is_idle = all(signals is None for *_, signals in rows[number])
            if is_idle or any(other[: len(mine)] == mine for other in others):
                rows[number] = []
    return rows


def _rows(spec: Spec, played: Played) -> Iterator[Row]:
    """Up to the last statement that this model can take without breaking an invariant."""
    stops = []
    for stop in follow(spec, played.tour.steps, played.calls):
        if reference.breaks_an_invariant(spec, stop.state):
            break
        stops.append(stop)
    pending: list[Row] = []
    before: View = {}
    taken = 0
    for statement in played.script.steps:
        if statement.upto is None:
            pending.append((statement.call.step, None, None))
            continue
        if statement.upto >= len(stops):
            return
        view = reference.view_of(spec, stops[statement.upto].state)
        changes = {
            key: view.get(key) for key in {*before, *view} if before.get(key) != view.get(key)
        }
        signals = {s for stop in stops[taken : statement.upto + 1] for s in stop.narration.signals}
        yield from pending
        yield statement.call.step, changes, sorted(signals) if taken else None
        pending, before, taken = [], view, statement.upto + 1


def _ways(by_release: Mapping[str, list[Row]]) -> list[tuple[list[Row], dict[str, int]]]:
    """Releases share their rows as far as each goes, if they expect the same up to there."""
    ways: list[tuple[list[Row], dict[str, int]]] = []
    for release, rows in sorted(by_release.items(), key=lambda item: -len(item[1])):
        if rows:
            shared = next((lengths for way, lengths in ways if way[: len(rows)] == rows), None)
            if shared is None:
                ways.append((rows, shared := {}))
            shared[release] = len(rows)
    return ways
