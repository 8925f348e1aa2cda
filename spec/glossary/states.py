"""Reads the blocks' owners and the faults from a saved trace of any protocol."""

import re
from typing import Any

from model.glossary import Block
from model.traces.itf import Trace

_STATUSES = {
    "WAITING": "waiting",
    "WAITING_FOR_REMOTE_KVS": "loading",
    "RUNNING": "running",
    "FINISHED": "finished",
}
# History.fault shows only the first.
_FAULTY_ACTION = re.compile(r"\w+_(fails|get_lost|disappears|retries|misses_request)\b")


def _engines(state: dict[str, Any]) -> dict[str, Any]:
    if "engines" in state:  # P comes last.
        state = dict(zip(("decode", "prefill"), state["engines"], strict=False))
        state = state if "prefill" in state else {"engine": state["decode"]}
    fields = {"P": "prefill", "D": "decode", "engine": "engine"}
    return {name: state[field] for name, field in fields.items() if field in state}


def blocks(trace: Trace, index: int) -> list[Block]:
    names = [*"abcd"[: int(trace.config["REQUESTS"])], "a2"]
    at_first = _engines(trace.steps[0].state)
    return [
        Block(pool, number, _owner(engine, number, names), _contents(block, names))
        for pool, engine in _engines(trace.steps[index].state).items()
        for number, block in enumerate(engine.pool.blocks)
        if number in at_first[pool].pool.free_queue  # A pool may be smaller than its array.
    ]


def _owner(engine: Any, number: int, names: list[str]) -> str | None:
    for name, request in zip(names, engine.requests, strict=False):
        if number in (request.block, *request.output_blocks):
            return f"{name}, {_STATUSES[request.status]}"
    if number in engine.pool.free_queue:
        return "other requests" if engine.has_other_traffic and engine.in_forward_pass else None
    is_deferred = any(batch.deferred_frees[number] for batch in engine.batch_queue)
    return "the pass in flight" if is_deferred else "nobody"


def _contents(block: Any, names: list[str]) -> str:
    kv = "other KV" if block.kv == "None" else f"{names[block.kv]}'s KV"
    if block.dangling:
        return f"{kv}, copied from a block that had been freed"
    return "" if block.kv == "None" else kv


def fault(trace: Trace, index: int) -> str | None:
    step, before = trace.steps[index], trace.steps[max(index - 1, 0)]
    is_first = step.state["history"].fault and not before.state["history"].fault
    if not (is_first or _FAULTY_ACTION.match(step.action or "")):
        return None
    if step.action == "time_passes":
        return "delays in the router, the network or an engine's steps add up to half a timeout"
    # A post fails in the middle of a step.
    sentences = [each for each in step.sentences if "refuse" in each.text] or step.sentences
    return f"{sentences[0].actor} {sentences[0].text}" if sentences else step.action
