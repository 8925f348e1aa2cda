"""Reads each stream once, then joins what they say of each hand-off."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from gen.events.plain import UNKNOWN
from gen.judge import engines, streams
from gen.judge.clocks import Clocks
from gen.judge.hand_offs import Family, HandOff
from gen.judge.marks import Mark, Marks
from gen.judge.pulls import PullJudge
from gen.judge.results import Results
from gen.judge.schedulers import SchedulerJudge
from gen.judge.streams import Stream
from gen.judge.workers import read_worker

_STORIES = 1000  # of shared hand-offs, to show along with a sibling's lease


@dataclass(frozen=True)
class Judgement:
    streams: list[Stream]
    clocks: Clocks
    results: Results


def judge(paths: Sequence[Path], asked_for: str | None = None) -> Judgement:
    """`asked_for` is a part of the ids of the requests whose own stories are wanted."""
    found, unusable = streams.find(paths)
    results, clocks = Results(engines.of_streams(found), asked_for), Clocks(found)
    peers: set[str] = set()
    with contextlib.closing(Marks()) as marks:
        for stream in found:
            if stream.start.half == "worker":
                read_worker(stream, marks, results)
            else:
                scheduler = SchedulerJudge(stream, marks, results)
                scheduler.judge()
                peers |= scheduler.peers
        _judge_hand_offs(marks, found, clocks, results)
    results.lacks += unusable
    for engine in results.engines:
        results.lacks += [f"engine {engine.id}: {each}" for each in engine.lacks()]
    peers -= {UNKNOWN, *(name for each in found for name in (each.start.engine, each.start.nixl))}
    results.lacks += [
        f"engine {each}: requests name it, and it has no log" for each in sorted(peers)
    ]
    # Only NIXL's hand-offs are matched one by one.
    sent = sum(each.handed_off for each in results.engines if not each.pulls)
    if (unread := sent - sum(each.readers for each in results.engines)) > 0:
        results.lacks.append(f"no log has the reader of {unread:,} of P's hand-offs")
    if not any(engine.requests for engine in results.engines):
        results.lacks.append("no request came")
    return Judgement(found, clocks, results)


def _judge_hand_offs(marks: Marks, found: list[Stream], clocks: Clocks, results: Results) -> None:
    """Those that need the clocks wait until every hand-off has had its say on them."""
    new = functools.partial(HandOff, streams=found, engine_of=results.engine_of, clocks=clocks)
    families: dict[Family, list[Mark]] = {}
    with contextlib.closing(Marks()) as waiting:
        for peer, own in tqdm(marks.by_hand_off(), leave=False, disable=None, unit=" hand-offs"):
            hand_off = new(own)
            hand_off.add_messages()
            if not hand_off.is_plain:
                for family in hand_off.families():
                    families[family] = hand_off.story() if len(families) < _STORIES else []
                for mark in own:
                    waiting.add(peer, *mark)
        clocks.fit()
        for _, own in waiting.by_hand_off():
            PullJudge(new(own), families, results).judge()
