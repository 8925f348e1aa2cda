"""Reads the blocks' owners and the faults from a saved trace of any protocol."""

from typing import Any

from model.glossary import Block
from model.traces.itf import Trace
from spec.frame.protocol import STATUSES
from spec.vllm.engine import Status

# History.fault shows only the first, so a later one is known by the end of its action's name.
_FAULTS = ("_fails", "_get_lost", "_disappears", "_retries", "_misses_request")


def _engines(state: dict[str, Any]) -> dict[str, Any]:
    if "engines" in state:  # The contract's, where P comes last.
        fields = ("decode", "prefill") if state["engines"][1:] else ("engine",)
        state = dict(reversed(list(zip(fields, state["engines"], strict=True))))
    names = {"prefill": "P", "decode": "D"}
    return {names.get(field, field): each for field, each in state.items() if hasattr(each, "pool")}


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
            return f"{name}, {STATUSES[Status[request.status]]}"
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
    if not (is_first or (step.action or "").partition("(")[0].endswith(_FAULTS)):
        return None
    if step.action == "time_passes":
        return "delays in the router, the network or an engine's steps add up to half a timeout"
    # A post or a synchronous load fails in the middle of a step.
    sentences = [
        each for each in step.sentences if "refuse" in each.text or "fails" in each.text
    ] or step.sentences
    return f"{sentences[0].actor} {sentences[0].text}" if sentences else step.action
