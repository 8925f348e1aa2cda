"""States a second on nixl-pull, on one core: the native explorer against CPython, in one run."""

import os
import time
from collections import deque

from tabulate import tabulate

from gen.run.releases import table
from model.compiler import compile_spec
from model.engines.explore import Explorer
from model.engines.limits import Limits
from model.lang import loader, reference

REFERENCE_STATES = 1000
REPEATS = 3


def reference_rate(spec):
    queue = deque(reference.initial_states(spec))
    seen, start = set(queue), time.perf_counter()
    for _ in range(REFERENCE_STATES):
        state = queue.popleft()
        for predicate in spec.invariants + spec.witnesses + spec.liveness:
            reference.evaluate(spec, predicate, state)
        for move in reference.moves(spec, state):
            if move.state not in seen:
                seen.add(move.state)
                queue.append(move.state)
    return REFERENCE_STATES / (time.perf_counter() - start)


def native_seconds(program):
    explorer = Explorer(program, Limits())
    start = time.perf_counter()
    explorer.search_states()
    searched = time.perf_counter()
    outcome = explorer.outcome()
    assert outcome.is_exhaustive
    return searched - start, time.perf_counter() - start, outcome.states


def main():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    source = loader.find("nixl-pull")
    declared = loader.load(source)
    scenarios, switches = declared.scenarios, declared.releases[table().newest]
    configurations = {name: scenarios[name].settings for name in ("aborts", "queueing")}
    configurations["aborts, 3 requests"] = {**scenarios["aborts"].settings, "REQUESTS": 3}
    headings = ("states", "search/s", "+ liveness", "CPython/s", "ratio")
    rows = []
    for name, settings in configurations.items():
        spec = loader.load(source, {**switches, **settings})
        program = compile_spec(spec)
        search, whole, states = min(native_seconds(program) for _ in range(REPEATS))
        rate, slow = states / search, reference_rate(spec)
        rows.append((name, states, rate, states / whole, slow, rate / slow))
    print(tabulate(rows, headings, tablefmt="plain", floatfmt=",.0f", intfmt=","))


if __name__ == "__main__":
    main()
