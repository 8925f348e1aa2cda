"""Compares the events of one test on two stacks."""

import itertools
import json
from collections import defaultdict
from typing import Any

from gen.events.hooks import watch

_BLOCKS = ("blocks", "remote_block_ids")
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
    """Requests get their names, and blocks the numbers of their first uses."""
    numbers: dict[str, dict[int, int]] = defaultdict(
        lambda: defaultdict(itertools.count().__next__)
    )

    def plain(value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {plain(k): plain(v, k) for k, v in value.items() if k not in _OF_THE_STACK}
        if key in _BLOCKS:
            return [numbers[key][each] for each in value]
        if isinstance(value, list):
            return sorted(map(plain, value), key=str)
        return names.get(value, value)

    kept = (each for each in events if each["event"] != "start" and "rank" not in each)
    return [json.dumps(plain(each), sort_keys=True) for each in kept]
