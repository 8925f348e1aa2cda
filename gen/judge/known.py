"""Asks the catalogue whether a violation is a known finding.

A finding has a window: the order of events that leads to it. The judge sees some windows in a log,
under the catalogue's names.
"""

import functools
from dataclasses import dataclass

from gen.judge.engines import Engine
from gen.rig import factory
from gen.run import findings as deployments
from gen.run import versions
from gen.run.releases import table
from model.lang import loader
from model.run.catalogue import read_findings

ABORT_BEFORE_HANDSHAKE = "AbortBeforeHandshake"
ABORT_CROSSES_ANSWER = "AbortCrossesAnswer"
ABORT_WHILE_LOADING = "AbortWhileLoading"
ANSWER_DROPPED = "AnswerDropped"
HEARTBEAT_IS_LATE = "HeartbeatIsLate"
HEARTBEAT_UNREAD = "HeartbeatWaitsOnLongStep"
ID_REJECTED_TWICE = "IdRejectedTwice"
ID_REUSED = "IdReusedWhilePinned"
LEASE_ENDS_UNREAD = "LeaseEndsUnread"
OFFLOADING_WINS = "OffloadingWinsBeforeHandshake"
PROMPTS_SHARE = "PromptsShareAHandOff"
SAMPLES_SHARE = "SamplesShareAHandOff"
SECOND_READER = "SecondReader"
WINDOWS = frozenset(value for name, value in list(globals().items()) if name.isupper())


@dataclass(frozen=True)
class Finding:
    name: str
    status: str
    summary: str
    upstream: str | None
    cause: str | None
    window: str | None
    breaks: frozenset[str]


@dataclass(frozen=True)
class Match:
    release: str | None  # that the engine is judged as
    is_exact: bool
    seen: tuple[Finding, ...]  # The log has their order. If there are several, it is one of them.
    hinted: tuple[Finding, ...]  # Else, it has a part of theirs.
    hidden: tuple[Finding, ...]  # Else, it could not have had theirs.


def match(engine: Engine, prop: str, seen: frozenset[str], possible: frozenset[str]) -> Match:
    return _match(tuple(engine.classes), engine.pulls, engine.start.vllm, prop, seen, possible)


@functools.cache
def _match(
    classes: tuple[str, ...],
    pulls: bool,
    version: str,
    prop: str,
    seen: frozenset[str],
    possible: frozenset[str],
) -> Match:
    names = {entry.spec or name for name in classes if (entry := factory.table().get(name))}
    release, is_exact, candidates = None, False, dict[str, Finding]()
    for name in sorted(names | ({"nixl-pull"} if pulls else set())):
        connector = table().connectors.get(name)
        if connector and not connector.is_in_tree:
            continue  # The log does not have its package's version.
        # One with no spec has vLLM's releases.
        nearest = versions.nearest_earlier(
            connector or table().connectors["nixl-pull"], {"vllm": version}
        )
        if nearest:
            release, is_exact = nearest.name, versions.is_exactly(nearest, {"vllm": version})
            candidates |= {f.name: f for f in _catalogue(name, release) if prop in f.breaks}
    shown = tuple(each for each in candidates.values() if each.window in seen)
    # A MultiConnector's own entry for a child's bug is the closer one.
    same = {(each.cause, each.window) for each in shown}
    shown = tuple(each for each in shown if (each.name, each.window) not in same)
    hinted = tuple(each for each in candidates.values() if each.window in possible)
    # What another protocol's window of that name needs is not in the log either.
    visible = WINDOWS if pulls else {ABORT_WHILE_LOADING}
    hidden = tuple(each for each in candidates.values() if each.window not in visible)
    return Match(release, is_exact, shown, hinted * (not shown), hidden * (not shown + hinted))


@functools.cache
def _catalogue(name: str, release: str) -> list[Finding]:
    found = [
        Finding(
            f.name,
            f.status,
            f.summary,
            f.upstream,
            f.cause,
            f.window,
            frozenset(f.breaks_on(release)),
        )
        for source in loader.bundled()
        if source.name == name
        for f in read_findings(source)
    ]
    return found + [
        Finding(f.name, f.status, f.summary, f.upstream, f.cause, None, frozenset(f.breaks))
        for f in deployments.found(name, release)
    ]
