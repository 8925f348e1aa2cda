"""Tells what led to an incident, as a trace."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from gen.judge.clocks import SECOND
from gen.judge.engines import Engine
from gen.judge.judging import Judgement
from gen.judge.marks import Mark
from gen.judge.results import Kind
from model.lang.narration import Sentence
from model.traces.citation.escaping import visible
from model.traces.itf import Step, Trace

SPEC = "observed"
_SENTENCES = {
    "add": "gets {r}",
    "add_again": "gets another request with the id of {r}",
    "same_id": "gets another request with the id of {r}",
    "abort": "gets the abort of {r}",
    "load": "allocates blocks to load {a} tokens of {r}",
    "run": "prefills {r}",
    "use": "decodes {r} from what it loaded",
    "preempt": "preempts {r}",
    "finish": "finishes {r}",
    "hold": "pins the blocks of {r}",
    "received": "hears that {r} is received",
    "failed": "hears that the load of {r} has failed",
    "sent": "hears that {r} is sent",
    "free": "frees the blocks of {r}",
    "retake": "gives a block that {r} had to another request",
    "handshake": "queues {r} behind a handshake",
    "ready": "ends the handshake",
    "read": "posts the read of {r}",
    "read_end": "sees the read of {r} end",
    "release": "sends a release for {r}",
    "heartbeat": "sends a heartbeat for {r}",
    "decline": "declines the KV of {r}, whose lease may have ended",
    "fault": "meets a fault with {r}: {a}",
    "renew": "reads a heartbeat for {r}",
    "hear": "reads a release of {r}",
    "expire": "expires the lease of {r}",
}
_ENDINGS = {"aborted": " as aborted", "error": " with an error", "ignored": " as ignored"}
_TO_HOLDER = ("release", "heartbeat", "read")
_OF_HOLDER = ("hold", "renew", "hear", "expire", "retake")


@dataclass(frozen=True)
class Story:
    trace: Trace
    requests: dict[str, str]  # by the letter that the trace has, the id
    engines: dict[str, Engine]  # likewise
    sentence: str  # what is wrong, with a letter for the request
    has_many_clocks: bool


def story_of(kind: Kind, judgement: Judgement) -> Story:
    incident, clocks, engine_of = kind.incident, judgement.clocks, judgement.results.engine_of
    is_about_blocks = incident.property == "NoUseAfterFree"
    marks = [
        *(each for each in kind.story if each.kind != "retake" or is_about_blocks),
        incident.at,
    ]
    times = [clocks.estimate(each, marks[0]) for each in marks]
    timed = sorted(zip(times, marks, strict=True), key=lambda pair: pair[0])
    marks = [each for _, each in timed]
    engines = _names(marks, engine_of)
    letters = dict(
        zip(dict.fromkeys(m.request for m in marks if m.request), _letters(), strict=False)
    )
    sentence = incident.rule.replace("{}", letters.get(incident.at.request, ""), 1)
    broken = [incident.property + " (perhaps)" * (not incident.is_certain)]
    broken += [f"{incident.also} (perhaps)"] if incident.also else []
    holder = next((engines[engine_of[m.stream]] for m in marks if m.kind in _OF_HOLDER), None)
    said: list[tuple[int, Mark, Sentence]] = []
    for time, mark in timed:
        actor, start = engines[engine_of[mark.stream]], judgement.streams[mark.stream].start
        text = sentence if mark.kind == "incident" else _text(mark, letters)
        if start.half == "worker" and engine_of[mark.stream].start.workers > 1:
            text += f" (rank {start.rank})"
        to = f"{holder} worker" if holder and mark.kind in _TO_HOLDER else None
        said.append((time, mark, Sentence(actor, visible(text), by=f"{actor} {start.half}", to=to)))
    steps, began, second = [Step(action=None, state={"milliseconds": 0})], timed[0][0], 0
    for time, mark, each in _without_repeats(said):
        before, second = second, round((time - began) / SECOND)
        is_incident = mark.kind == "incident"
        if is_incident and steps[-1].sentences and mark.t in (m.t for m in kind.story):
            # It is the event that has just been told.
            steps[-1] = steps[-1].model_copy(update={"breaks": broken})
            continue
        steps.append(
            Step(
                action=mark.kind,
                sentences=[each],
                seconds=second - before,
                breaks=broken * is_incident,
                state={"milliseconds": (time - began) // 10**6},
            )
        )
    digest = hashlib.sha256(f"{incident.rule} {incident.at.request}".encode()).hexdigest()
    seen = kind.match.seen
    trace = Trace(
        id=f"{SPEC}-{digest[:8]}",
        spec=SPEC,
        release=kind.match.release,
        scenario=None,
        config={letter: request for request, letter in letters.items()},
        property=broken[0],
        finding=seen[0].name if len(seen) == 1 else None,
        steps=steps,
        loop=None,
    )
    return Story(
        trace,
        {letter: request for request, letter in letters.items()},
        {name: engine for engine, name in engines.items()},
        visible(sentence),
        not all(clocks.are_one(marks[0], each) for each in marks),
    )


def _text(mark: Mark, letters: dict[str, str]) -> str:
    text = _SENTENCES[mark.kind].format(r=letters[mark.request], a=mark.a)
    match mark.kind:
        case "add" if mark.a:
            return f"{text}, with the blocks of {letters.get(mark.a[1], mark.a[1])} to read"
        case "run" if mark.a:
            return f"runs {letters[mark.request]} from token {mark.a}"
        case "finish":
            return text + _ENDINGS.get(mark.a, "")
        case "renew" | "hear" if mark.a:
            return f"{text}, too late"
        case "expire" if mark.a:
            since = f", {mark.b:.0f} s after it last looked" if (mark.b or 0) >= 1 else ""
            return f"{text} with a heartbeat unread{since}"
    return text


def _names(marks: list[Mark], engine_of: list[Engine]) -> dict[Engine, str]:
    """P has blocks to be read, and D reads them."""
    readers = {engine_of[m.stream] for m in marks if m.kind == "add" and m.a}
    holders = {engine_of[m.stream] for m in marks if m.kind in _OF_HOLDER}
    engines = dict.fromkeys(engine_of[each.stream] for each in marks)
    names: dict[Engine, str] = {}
    counts: dict[str, int] = defaultdict(int)
    for engine in engines:
        is_p = engine in holders and engine not in readers
        role = "engine" if len(engines) == 1 and not readers and not engine.pulls else "DP"[is_p]
        counts[role] += 1
        names[engine] = role + str(counts[role]) * (counts[role] > 1)
    return names


def _letters() -> Iterator[str]:
    yield from "abcdefgh"
    yield from (f"r{number}" for number in itertools.count(9))


def _without_repeats(
    said: list[tuple[int, Mark, Sentence]],
) -> Iterator[tuple[int, Mark, Sentence]]:
    """Of one sentence, such as a heartbeat's, the first and the last."""
    places = defaultdict(list)
    for place, (_, _, sentence) in enumerate(said):
        places[sentence].append(place)
    for place, each in enumerate(said):
        own = places[each[2]]
        # An engine takes each abort from two queues.
        if place == own[0] or (place == own[-1] and each[1].kind != "abort"):
            yield each
