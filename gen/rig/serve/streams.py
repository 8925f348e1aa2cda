"""Compares the events of one test on two stacks."""

import itertools
import json
from typing import Any

from gen.events.hooks import watch

_ENDING = ("abort", "finish", "answer", "free")
_OF_THE_STACK = ("t", "engine", "remote_engine_id", "remote_request_id", "transfer_id")


class Streams:
    """Each engine's events, until the cluster has settled: the leak checks then differ."""

    def __init__(self, cluster: Any) -> None:
        self._cluster = cluster
        self._lengths: dict[str, int] = {}
        watch(cluster.settler, "judge_liveness", after=lambda *_: self._end())

    def difference(self, servers: "Streams") -> str | None:
        """The first, if this is the rig's."""
        ours, theirs = self._read(), servers._read()
        for name in ours:
            pairs = itertools.zip_longest(ours[name], theirs.get(name, []), fillvalue="nothing")
            for number, (rigs, served) in enumerate(pairs, 1):
                if rigs != served:
                    where = f"the stacks differ in event {number} of {name}"
                    return f"{where}: {rigs} in the rig, and {served} in a server"
        return None

    def _end(self) -> None:
        self._lengths = self._lengths or {e.name: len(e.events) for e in self._cluster.engines}

    def _read(self) -> dict[str, list[str]]:
        return {
            engine.name: _comparable(engine.events[: self._lengths.get(engine.name)], engine.names)
            for engine in self._cluster.engines
            if engine.name in self._lengths or not self._lengths
        }


def _comparable(events: list[dict[str, Any]], names: dict[str, str]) -> list[str]:
    """Requests get their names, and a block gets the next number each time that it is taken.

    vLLM ends requests in the order of a set of random ids, and that decides which block is next.
    """
    numbers: dict[int, int] = {}
    count = itertools.count()

    def plain(value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {plain(k): plain(v, k) for k, v in value.items() if k not in _OF_THE_STACK}
        if key == "blocks":
            return [numbers.get(each, "older") for each in value]
        if key == "remote_block_ids":
            return len(value or ())
        if isinstance(value, list):
            return sorted(map(plain, value), key=str)
        return names.get(value, value)

    def line(event: dict[str, Any]) -> str:
        if event["event"] == "take":
            numbers.update(zip(event["blocks"], count, strict=False))
        return json.dumps(plain(event), sort_keys=True)

    kept = (each for each in events if each["event"] != "start" and "rank" not in each)
    runs = itertools.groupby(kept, lambda each: each["event"] in _ENDING)
    return [
        line(event)
        for is_ending, run in runs
        for event in (sorted(run, key=lambda e: plain(e["request"])) if is_ending else run)
    ]
