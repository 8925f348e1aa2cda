"""Works out what each release's model expects of a test, for gen/run/expectations.py to read."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gen.render.script import Script
from gen.render.source_text import WIDTH
from gen.run.expectations import FORMAT
from model.lang import loader, reference
from model.lang.declarations import Spec, View
from model.lang.narration import Call
from model.tours.following import follow
from model.tours.saved import Tour, Tours, parse_step

HEADER = '{"generated": "by `python -m gen`"'
Row = tuple[str, dict[str, Any] | None, list[str] | None]  # a call, its changes and its signals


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


def dumps(
    connector: str,
    releases: Sequence[str],
    unavoidable: Mapping[str, object],
    tests: Mapping[str, Mapping[str, object]],
) -> str:
    entries = {name: {k: v for k, v in entry.items() if v} for name, entry in tests.items()}
    fields = {"connector": connector, "releases": releases, "unavoidable": unavoidable}
    text = _laid_out({"format_version": FORMAT, **fields, "tests": entries}, "")
    return f"{HEADER},{text.removeprefix('{')}\n"


def _laid_out(value: Any, margin: str) -> str:
    """JSON with a line for each step of a tour, and for each entry of a long table."""
    line, inner = json.dumps(value), f"{margin} "
    if isinstance(value, dict) and len(margin + line) > WIDTH:
        items = [f"{json.dumps(key)}: {_laid_out(each, inner)}" for key, each in value.items()]
    elif isinstance(value, list) and value and not isinstance(value[0], str):
        items = [_laid_out(each, inner) for each in value]
    else:
        return line
    return f"{line[0]}\n" + ",\n".join(inner + item for item in items) + f"\n{margin}{line[-1]}"


def in_lockstep(releases: Mapping[str, Spec], played: list[Played]) -> list[dict[str, object]]:
    """For each tour, what each release's model expects after each of its statements."""
    results = {spec: _on_one_model(spec, played) for spec in dict.fromkeys(releases.values())}
    return [
        {
            "length": len(each.script.steps),
            "ways": _ways({release: results[spec][number] for release, spec in releases.items()}),
        }
        for number, each in enumerate(played)
    ]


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
    """A row for each statement that this model can take without breaking an invariant."""
    results = []
    for result in follow(spec, played.tour.steps, played.calls):
        if reference.broken_invariant(spec, result.state):
            break
        results.append(result)
    if len(results) < len(played.tour.steps):
        del results[_steps_that_may_be_left(spec, played.tour) :]
    pending: list[Row] = []
    before: View = {}
    taken = 0
    for statement in played.script.steps:
        if statement.upto is None:
            pending.append((statement.call.step, None, None))
            continue
        if statement.upto >= len(results):
            return
        view = reference.view_of(spec, results[statement.upto].state)
        keys = sorted({*before, *view})
        changes = {key: view.get(key) for key in keys if before.get(key) != view.get(key)}
        signals = {
            s for result in results[taken : statement.upto + 1] for s in result.narration.signals
        }
        yield from pending
        yield statement.call.step, changes, sorted(signals) if taken else None
        pending, before, taken = [], view, statement.upto + 1


def _steps_that_may_be_left(spec: Spec, tour: Tour) -> int:
    """How many of its steps a tour may end early after. `settle` keeps to no assumption."""
    labels = {each.label for each in spec.actions if each.name in spec.touring.must_finish}
    found = (n for n, step in enumerate(tour.steps) if parse_step(step)[0] in labels)
    return next(found, len(tour.steps))


def _ways(by_release: Mapping[str, list[Row]]) -> list[dict[str, object]]:
    """Releases share their rows as far as each goes, if they expect the same up to there."""
    ways: list[tuple[list[Row], dict[str, int]]] = []
    for release, rows in sorted(by_release.items(), key=lambda item: -len(item[1])):
        if rows:
            shared = next((lengths for way, lengths in ways if way[: len(rows)] == rows), None)
            if shared is None:
                ways.append((rows, shared := {}))
            shared[release] = len(rows)
    return [{"releases": lengths, "steps": rows} for rows, lengths in ways]
