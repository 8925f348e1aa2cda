"""A judgement as text, Markdown or JSON, and one incident in the formats of `kvspec trace`."""

import dataclasses
import datetime
import json
import shlex
import textwrap
from collections.abc import Iterator
from typing import Any

from tabulate import tabulate

from gen.judge import stories
from gen.judge.judging import Judgement
from gen.judge.known import Match
from gen.judge.results import BEYOND, NOT_SHOWN, PROPERTIES, RIGHT, Kind, Results
from model.traces import citation
from model.traces.citation.escaping import prose, visible
from model.traces.citation.facts import Item
from model.traces.story import WIDTH, as_text

_LISTED = 5  # requests of one kind
_MOST_LACKS = 20
_GRACE = "VLLM_WORKER_SHUTDOWN_TIMEOUT_SECONDS"  # Else vLLM kills its engine at once.


def text(judgement: Judgement) -> str:
    results = judgement.results
    parts = [summary(judgement)]
    for kind in results.to_show:
        story = stories.story_of(kind, judgement)
        facts = [
            textwrap.fill(
                visible(f"{heading}: {'; '.join(map(_plain, items))}"),
                WIDTH,
                initial_indent="  ",
                subsequent_indent="    ",
                break_long_words=False,
                break_on_hyphens=False,
            )
            for heading, items in _facts(kind, story, judgement).items()
        ]
        headline = textwrap.fill(_headline(kind, story), WIDTH, subsequent_indent="    ")
        parts.append("\n".join([headline, *facts, as_text(story.trace)]))
    return "\n\n".join(parts) + "\n"


def summary(judgement: Judgement) -> str:
    results = judgement.results
    table = tabulate(_rows(results), tablefmt="plain", maxcolwidths=[None, None, 62])
    notes = "\n".join(map(visible, _notes(results)))
    return "\n\n".join(filter(None, [_verdict(judgement), table, notes]))


def markdown(judgement: Judgement, paths: list[str]) -> str:
    results = judgement.results
    rows = [[f"`{name}`", verdict, prose(why)] for name, verdict, why in _rows(results)]
    parts = [
        f"## {_verdict(judgement)}",
        tabulate(rows, ["Property", "Verdict", "Why"], "github"),
        "\n".join(f"- {prose(each)}" for each in _notes(results)),
        *(citation.markdown(cite(kind, judgement, paths)).rstrip() for kind in results.to_show),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def cite(kind: Kind, judgement: Judgement, paths: list[str]) -> citation.Citation:
    story, seen = stories.story_of(kind, judgement), kind.match.seen
    plain = citation.cite(story.trace)
    request = [f"--request={kind.incident.at.request}"] * bool(kind.incident.at.request)
    commands = ["# From the logs", visible(shlex.join(["kvspec", "judge", *paths, *request]))]
    return dataclasses.replace(
        plain,
        summary=f"{_headline(kind, story)}.",
        facts=_facts(kind, story, judgement),
        upstream=seen[0].upstream if len(seen) == 1 else None,
        participants=sorted(plain.participants, key=_lane),
        commands=commands,
    )


def as_json(judgement: Judgement) -> str:
    results = judgement.results
    document = {
        "verdict": results.verdict,
        "events": sum(each.events for each in judgement.streams),
        "engines": [
            {"id": e.id, "host": e.host, "connector": e.start.connector, "vllm": e.start.vllm}
            | {"requests": e.requests}
            for e in results.engines
        ],
        "properties": {name: results.verdict_on(name) for name in PROPERTIES},
        "lacks": results.lacks,
        "unjudged": [
            {"property": key[0], "reason": key[1], "count": count, "example": results.examples[key]}
            for key, count in sorted(results.unjudged.items())
        ],
        "incidents": [_incident(kind) for kind in results.to_show],
    }
    return json.dumps(document, indent=1) + "\n"


def _incident(kind: Kind) -> dict[str, Any]:
    incident = kind.incident
    return {
        "property": incident.property,
        "is_certain": incident.is_certain,
        "may_also_break": incident.also,
        "detail": incident.rule.replace("{}", "the request", 1),
        "release": kind.match.release,
        "findings": [each.name for each in kind.match.seen],
        "possible_findings": [each.name for each in kind.match.hinted + kind.match.hidden],
        "requests": list(filter(None, kind.requests)),
    }


def _verdict(judgement: Judgement) -> str:
    engines = judgement.results.engines
    counts = (
        _count(sum(each.events for each in judgement.streams), "event"),
        _count(sum(each.requests for each in engines), "request"),
        _count(len(engines), "engine"),
    )
    verdict = judgement.results.verdict
    if verdict == RIGHT:
        shown = sum(judgement.results.verdict_on(each) == RIGHT for each in PROPERTIES)
        verdict += f" for {shown} of {len(PROPERTIES)} properties"
    return "kvspec: {}: {} of {} on {}".format(verdict, *counts)


def _rows(results: Results) -> Iterator[list[str]]:
    for name in PROPERTIES:
        verdict, why = results.verdict_on(name), []
        what = "time" if name == "NoCrash" else "request"
        if broken := results.count(name, is_certain=True):
            why.append("broken" if what == "time" else f"broken by {_count(broken, what)}")
        if suspects := results.count(name, is_certain=False):
            why.append(f"perhaps broken by {_count(suspects, what)}{' more' * bool(broken)}")
        if verdict == BEYOND:
            why.append(str(results.why_never_right(name)))
        elif verdict != RIGHT:
            for (prop, reason), count in sorted(results.unjudged.items()):
                if prop == name:
                    more = f", as for {count - 1:,} more" * (count > 1)
                    why.append(visible(f"{results.examples[prop, reason]} {reason}{more}"))
        if verdict == NOT_SHOWN and not why:
            why.append("nothing is broken in what the logs have")
        yield [name, verdict, "; ".join(why)]


def _notes(results: Results) -> Iterator[str]:
    yield from results.lacks[:_MOST_LACKS]
    if (more := len(results.lacks) - _MOST_LACKS) > 0:
        yield f"and {more:,} more, which --json lists"
    if any(not each.has_ended for engine in results.engines for each in engine.schedulers):
        yield f"a stopped server ends its logs only if it is given time: set {_GRACE}"
    if results.asked_for and not results.to_show:
        yield f"no request with {results.asked_for} in its id is seen to break anything"


def _headline(kind: Kind, story: stories.Story) -> str:
    how = "is broken" if kind.incident.is_certain else "may be broken"
    return f"{kind.incident.property} {how}: {story.sentence}"


def _facts(kind: Kind, story: stories.Story, judgement: Judgement) -> dict[str, list[Item]]:
    match, at = kind.match, kind.incident.at
    others = [Item(each) for each in kind.requests[1 : 1 + _LISTED] if each]
    if others and (more := len(kind.requests) - 1 - len(others)):
        others.append(Item("", f"and {more:,} more, which --json lists"))
    version = f"vLLM {kind.engine.start.vllm}"
    nearest = [Item("", f"{match.release}, the nearest to {version}")]
    approximate = "from several clocks, lined up by the hand-offs, so close steps may be swapped"
    facts = {
        **_findings(match),
        "Findings are those of": nearest * bool(match.release and not match.is_exact),
        "Requests": [Item(request, f"is {letter}") for letter, request in story.requests.items()],
        "Engines": [Item(e.id, f"on {e.host} is {name}") for name, e in story.engines.items()],
        "When": [Item("", _wall_time(judgement, at.stream, at.t))],
        "Times": [Item("", approximate)] * story.has_many_clocks,
        "Likewise": others,
    }
    return {heading: items for heading, items in facts.items() if items}


def _findings(match: Match) -> dict[str, list[Item]]:
    if match.hidden:
        return {"A log cannot rule out the findings": [Item(each.name) for each in match.hidden]}
    if not (found := match.seen or match.hinted):
        return {"Known finding": [Item("", "none has this order of events")]}
    heading = "Has the order of" if match.seen else "Has only a part of the order of"
    heading += " one of these findings" if found[1:] else " the finding"
    return {heading: [Item(each.name, f"{each.status}: {each.summary}") for each in found]}


def _wall_time(judgement: Judgement, stream: int, t: int) -> str:
    header = judgement.streams[stream].header
    time = datetime.datetime.fromtimestamp((header.wall + t - header.t) / 1e9, datetime.UTC)
    return f"{time:%Y-%m-%d %H:%M:%S} UTC, by the clock of {header.host}"


def _lane(participant: str) -> tuple[bool, str, bool]:
    """P's scheduler and worker, and then D's worker and scheduler."""
    engine, _, half = participant.partition(" ")
    is_d = engine.startswith("D")
    return is_d, engine, (half == "worker") != is_d


def _plain(item: Item) -> str:
    is_aside = item.name and not item.meaning.startswith(("is ", "on "))
    return (
        f"{item.name} {f'({item.meaning})' if is_aside and item.meaning else item.meaning}".strip()
    )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
