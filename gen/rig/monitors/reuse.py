"""LoadedAgain, from where a request's first forward pass begins. It reads no table of a connector.

Whether the right bytes were loaded is for RightKV to say. Under a deployment the requests are
those of follow_ups.py.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import TYPE_CHECKING

from gen.rig.model import prompt_for

if TYPE_CHECKING:
    from gen.rig.cluster import Cluster
    from gen.rig.engine import Engine

MOST_BLOCKS = 2  # that are stored to be asked for again, however much room there is
_serial = itertools.count(10**6)  # The cluster numbers its own extra requests from 1.


def check(cluster: Cluster, engine: Engine, room: int) -> None:
    """Ask an engine at rest for KV that it has computed. Its connector can keep `room` blocks."""
    size, count = engine.worker.block_size, min(room, MOST_BLOCKS)
    computed = {tuple(engine.prompts[each]) for each in engine.computed}
    # Decoded tokens may have filled a block that the prompt left nearly full.
    if sum(round(len(prompt) / size) for prompt in computed) <= room:
        ended = [key for key, each in engine.answers.items() if str(each.finish_reason) == "length"]
        for prompt in sorted({tuple(engine.prompts[each]) for each in ended}):
            if len(prompt) >= size:
                expect_load(cluster, engine, list(prompt))
    _store_and_load(cluster, engine, [size] * count)
    if (blocks := min(count, engine.longest_prompt // size)) > 1:
        _store_and_load(cluster, engine, [size * blocks])


def expect_load(cluster: Cluster, engine: Engine, prompt: list[int]) -> None:
    """Send a prompt that the connector should have, and report it unless its blocks are loaded."""
    # A prompt's last token is computed in any case.
    wanted = min(len(prompt) - len(prompt) % engine.worker.block_size, len(prompt) - 1)
    if (loaded := serve(cluster, engine, prompt)) is not None and loaded < wanted:
        report(engine, len(prompt), loaded)


def report(engine: Engine, tokens: int, loaded: int, chunk: int = 1) -> None:
    detail = f"a prompt of {tokens} tokens is sent again, and {loaded} of them are loaded"
    if (tokens - 1) % chunk >= engine.block_size:
        detail += "; its last whole block ends inside a chunk"
    engine.journal.report("LoadedAgain", f"{engine.name} scheduler", detail)


def serve(cluster: Cluster, engine: Engine, prompt: list[int]) -> int | None:
    """Returns how many of the prompt's tokens were not computed, or None if it never ran."""
    name = f"extra{next(_serial)}"
    engine.erase_free_blocks()
    engine.add(name, prompt, None)
    cluster.run_to_rest()
    return engine.calls[engine.request_id(name)].computed_from


def _store_and_load(cluster: Cluster, engine: Engine, lengths: Iterable[int]) -> None:
    prompts = [prompt_for(f"new {n} of {length}", length) for n, length in enumerate(lengths)]
    for prompt in prompts:
        serve(cluster, engine, prompt)
    for prompt in prompts:
        expect_load(cluster, engine, prompt)
