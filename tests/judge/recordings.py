"""Writes the events of the rig as the observer's files, and holds the judge to the rig's verdict.

As a plugin it does that for any test with a cluster:

    pytest -p tests.judge.recordings tests/generated --kv-connector nixl-pull
"""

import functools
import random
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest

from gen.events import log
from gen.events.hooks import Tap
from gen.judge.judging import judge
from gen.judge.results import PROPERTIES, RIGHT, WRONG

HOUR = 3600 * 10**9
# By engine, how far its clock is ahead, and how fast it runs.
SKEWS = {
    "one host": None,
    "D is ahead": [(0, 1), (5 * HOUR, 1 + 1e-4)],
    "D is behind": [(900 * HOUR, 1 + 1e-4), (0, 1)],
}
tally = Counter()


def watching_pulls():
    """Has the rig record NIXL's reads and leases too, as the observer does."""
    tap = functools.partial(Tap, on_error=lambda error: pytest.fail(f"the observer met {error!r}"))
    return mock.patch("gen.rig.events.Tap", tap)


@dataclass
class Recording:
    engines: list  # for each, a list of events for each of its streams
    broken: set  # the properties, by the rig
    has_tags: bool  # The contract's monitor has none, and calls a read of a freed block RightKV.

    @classmethod
    def of(cls, cluster):
        from gen.rig.monitors.contents import ContentMonitor

        engines = []
        for engine in cluster.engines:
            streams = defaultdict(list)
            for event in engine.events:
                streams[event.get("rank")].append(event)
            if not engine.is_killed:  # As if it were shut down now.
                in_use = len(engine.pool.references) - engine.free_blocks
                end = {"event": "end", "t": max(e.events[-1]["t"] for e in cluster.engines) + 10**9}
                for rank, events in streams.items():
                    events.append(end if rank is not None else end | {"blocks_in_use": in_use})
            engines.append(list(streams.values()))
        has_tags = all(type(each.contents) is ContentMonitor for each in cluster.engines)
        return cls(engines, {each.property for each in cluster.journal.reports}, has_tags)

    def write(self, folder, skew=None):
        for index, streams in enumerate(self.engines):
            offset, rate = skew[index % 2] if skew else (0, 1)
            for events in streams:
                events = [_skewed(each, offset, rate) for each in events]
                write(folder / f"host{index}", events, f"clock {index if skew else 0}")
        return folder


def write(folder, events, clock="clock", most_bytes=log.DEFAULT_BYTES):
    with mock.patch.multiple(log, FLUSH_SECONDS=0.0005, CLOSE_SECONDS=60, TICK_SECONDS=600):
        stream = log.Log(folder, events[0]["half"], most_bytes, lambda: events[0]["t"], clock)
        for event in events:
            stream.put(event)
        stream.close()


def _skewed(event, offset, rate):
    times = ("t", "at", "polled_at", "running_at")
    return event | {k: offset + round(event[k] * rate) for k in times if event.get(k) is not None}


def alarms(results):
    certain = (each for each in results.kinds if each.incident.is_certain)
    return {(each.incident.property, request) for each in certain for request in each.requests}


def findings(results):
    return {finding.name for kind in results.kinds for finding in kind.match.seen}


def check_agreement(recording, results):
    for prop in PROPERTIES:
        verdict, is_broken = results.verdict_on(prop), prop in recording.broken
        if prop == "NoUseAfterFree" and verdict == WRONG and not recording.has_tags:
            is_broken |= "RightKV" in recording.broken
        tally[prop, "broken" if is_broken else "holds", verdict] += 1
        assert not (verdict == RIGHT and is_broken), f"the judge passes {prop}"
        # After a crash the rig judges nothing more.
        is_judged = "NoCrash" not in recording.broken
        assert not (verdict == WRONG and is_judged and not is_broken), f"false alarm: {prop}"


def check_damage(folder, whole, times, source):
    """Cut or hole the files, each time anew. That may cost a verdict, and must never give one."""
    texts = {p: p.read_bytes() for p in folder.glob("*/*.jsonl")}
    paths = sorted(texts, key=lambda p: (p.parent, p.name[0], len(texts[p])))
    for _ in range(times):
        chosen = source.sample(paths, min(len(paths) - 1, source.choice([1, 1, 2, 3])))
        for path in chosen:
            damaged = _damaged(texts[path], source)
            path.unlink() if damaged is None else path.write_bytes(damaged)
        results = judge([folder]).results
        # Nothing tells of an engine that has no file, and that no request names.
        if len(results.engines) == len(whole.engines):
            assert RIGHT not in map(results.verdict_on, PROPERTIES), "a damaged log passes"
        assert alarms(results) <= alarms(whole), "a damaged log gives a new alarm"
        assert findings(results) <= findings(whole), "a damaged log gives a new finding"
        tally["damaged logs", "", results.verdict] += 1
        for path in chosen:
            path.write_bytes(texts[path])


def _damaged(text, source):
    header, *lines = text.splitlines(keepends=True)
    start = source.randrange(len(lines))
    match source.choice(["cut", "rotated", "line", "line", "hole", "zeros", "headless", "gone"]):
        case "cut":
            return text[: source.randrange(len(text) - 1)]
        case "rotated":
            lines = lines[start + 1 :]
        case "line":
            del lines[start]
        case "hole":
            del lines[start : start + source.randint(2, 12)]
        case "zeros":
            lines[start] = bytes(len(lines[start]))
        case "headless":
            return b"".join(lines[start:])
        case "gone":
            return None
    return b"".join([header, *lines])


def check(recording, times=4, seed=0):
    """Returns the results under each of SKEWS."""
    judged, source = {}, random.Random(seed)
    for name, skew in SKEWS.items():
        if skew and len(recording.engines) == 1:
            continue
        with tempfile.TemporaryDirectory() as temporary:
            folder = recording.write(Path(temporary), skew)
            results = judged[name] = judge([folder]).results
            check_agreement(recording, results)
            check_damage(folder, results, times, source)
    return judged


@pytest.fixture(autouse=True)
def _judge_too(request, vllm_is_loaded, monkeypatch):
    """A test under a deployment builds its own cluster."""
    from gen.rig.cluster import Cluster

    recorded, leave = [], Cluster.__exit__

    def leaving(cluster, *error):
        if cluster.engines:
            recorded.append(Recording.of(cluster))
        return leave(cluster, *error)

    monkeypatch.setattr(Cluster, "__exit__", leaving)
    with watching_pulls():
        yield
    for recording in recorded[:1]:
        check(recording, seed=request.node.name)


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("the rig's verdict, and the judge's")
    for key, count in sorted(tally.items()):
        terminalreporter.line("{:22} {:7} {:13} {:6}".format(*key, count))
