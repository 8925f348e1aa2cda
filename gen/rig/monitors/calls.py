"""What passed between the scheduler and its connector, request by request."""

import enum
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


class Mark(enum.IntEnum):
    """What the contract's rig writes beside a request's KV, and when."""

    PREEMPTED = -2000
    FINISHED = -2001
    RELEASED = -2002  # just before the adapter lets its transfers go


@dataclass
class Calls:
    """What the scheduler and its connector have said of one request on one engine."""

    answers: list[tuple[int | None, bool]] = field(default_factory=list)  # to its lookups
    unallocated: int = 0  # how many of the latest have led to no allocation yet
    was_hit_twice: bool = False  # before one allocation
    sync_loads: int = 0
    async_loads: int = 0
    first_block: int | None = None
    has_reloaded_elsewhere: bool = False
    was_allocated_after_load: bool = False
    has_unused_hit: bool = False  # It was then allocated with no external tokens.
    received: int = 0
    sent: int = 0
    has_finish_begun: bool = False
    holds: bool | None = None  # as request_finished answered
    finished_mid_load: bool = False
    awaited: set[str] = field(default_factory=set)  # the reports: "received" and "sent"
    # The rest is the rig's own knowledge.
    computed_from: int | None = None  # where its first forward pass began
    was_preempted: bool = False
    was_made_to_fail: bool = False
    sync_load_fails: bool = False
    has_wrong_kv: bool = False
    landed: int = 0  # the loads that were seen to bring their KV
    unlanded: int = 0  # and those that were not, into blocks that lacked it
    was_polled_unlanded: bool = False
    was_flagged: bool = False  # as failed, by its connector
    marks: set[Mark] = field(default_factory=set)  # that its loads brought
    is_handed_off: bool = False  # to this engine, with P's parameters
    source: "Calls | None" = None  # the request that computed what this one may load
    has_outlived_timeouts: bool = False  # on P, with no reader

    @property
    def loads(self) -> int:
        return self.sync_loads + self.async_loads

    @property
    def has_failed_load(self) -> bool:
        """Whether a load that the test had fail was seen to."""
        was_asked = self.was_made_to_fail or self.sync_load_fails
        return was_asked and bool(self.unlanded or self.was_flagged)

    @property
    def is_loading(self) -> bool:
        return self.async_loads > self.received


def watch(connector: Any, hook: str, before: Any = None, after: Any = None) -> None:
    """`before` gets the hook's arguments, and `after` its result and then those."""
    real: Any = getattr(connector, hook, None)

    def watched(*args: Any, **keywords: Any) -> Any:
        if before:
            before(*args, *keywords.values())
        result = real(*args, **keywords)
        if after:
            after(result, *args, *keywords.values())
        return result

    if real:
        setattr(connector, hook, watched)


class Ledger:
    """Watches the scheduler half's hooks. `on_output` is given each KVConnectorOutput."""

    def __init__(self, connector: Any, on_output: Callable[[Any], None]) -> None:
        self.calls: dict[str, Calls] = defaultdict(Calls)
        self._on_output = on_output
        watch(connector, "get_num_new_matched_tokens", after=self._looked_up)
        watch(connector, "update_state_after_alloc", before=self._allocating)
        watch(connector, "build_connector_meta", before=self._building)
        for hook in ("request_finished", "request_finished_all_groups"):
            watch(connector, hook, before=self._finishing, after=self._finished)
        # Some connectors rewrite the sets in this hook, so they are read after it.
        watch(connector, "update_connector_output", after=self._reported)

    def _looked_up(self, answer: Any, request: Any, *_: Any) -> None:
        if _is_pair(answer):
            calls = self.calls[request.request_id]
            calls.was_hit_twice |= bool(calls.unallocated and calls.answers[-1][0])
            calls.answers.append(tuple(answer))
            calls.unallocated += 1

    def _allocating(self, request: Any, blocks: Any, tokens: int, *_: Any) -> None:
        calls, first = self.calls[request.request_id], next(iter(blocks.get_block_ids()[0]), None)
        if tokens and calls.answers[-1][1]:
            calls.async_loads += 1
            calls.awaited.add("received")
        elif tokens:
            calls.sync_loads += 1
        calls.has_reloaded_elsewhere |= bool(tokens) and calls.first_block not in (None, first)
        calls.was_allocated_after_load |= not tokens and calls.received > 0
        calls.has_unused_hit |= bool(not tokens and calls.unallocated and calls.answers[-1][0])
        calls.first_block, calls.unallocated = calls.first_block or first, 0

    def _building(self, scheduled: Any, *_: Any) -> None:
        for request_id in getattr(scheduled, "preempted_req_ids", None) or ():
            self.calls[request_id].was_preempted = True

    def _finishing(self, request: Any, *_: Any) -> None:
        calls = self.calls[request.request_id]
        calls.has_finish_begun, calls.finished_mid_load = True, calls.is_loading

    def _finished(self, answer: Any, request: Any, *_: Any) -> None:
        calls = self.calls[request.request_id]
        calls.holds = _is_pair(answer) and bool(answer[0])
        if calls.holds:
            calls.awaited.add("sent")

    def _reported(self, _: None, output: Any) -> None:
        self._on_output(output)
        for request_id in output.finished_recving or ():
            self.calls[request_id].received += 1
            self.calls[request_id].awaited.discard("received")
        for request_id in output.finished_sending or ():
            self.calls[request_id].sent += 1
            self.calls[request_id].awaited.discard("sent")


def _is_pair(answer: object) -> bool:
    """Any other answer is passed on, so that vLLM raises and names the hook."""
    return isinstance(answer, tuple | list) and len(answer) == 2
