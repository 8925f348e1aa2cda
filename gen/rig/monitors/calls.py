"""What passed between the scheduler and its connector, request by request."""

import enum
from collections import defaultdict
from dataclasses import dataclass, field

from gen.events.hooks import Event, Sink, watch

__all__ = ["Calls", "Ledger", "Mark", "watch"]


class Mark(enum.IntEnum):
    """What the contract's rig writes beside a request's KV, and when."""

    PREEMPTED = -2000
    FINISHED = -2001
    RELEASED = -2002  # just before the adapter lets its transfers go


@dataclass
class Calls:
    """What the scheduler and its connector have said of one request on one engine."""

    answers: list[tuple[int | None, bool]] = field(default_factory=list)  # to its lookups
    local_hit: int = 0  # in tokens, as the latest was told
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


class Ledger:
    """Keeps `calls` from the events of one scheduler."""

    def __init__(self) -> None:
        self.calls: dict[str, Calls] = defaultdict(Calls)
        self.handlers: dict[str, Sink] = {
            "lookup": self._looked_up,
            "alloc": self._allocating,
            "preempt": self._preempted,
            "finish": self._finishing,
            "answer": self._finished,
            "report": self._reported,
        }

    def _looked_up(self, event: Event) -> None:
        calls = self.calls[event["request"]]
        calls.was_hit_twice |= bool(calls.unallocated and calls.answers[-1][0])
        calls.answers.append((event["hit"], event["is_async"]))
        calls.local_hit = event["computed"]
        calls.unallocated += 1

    def _allocating(self, event: Event) -> None:
        calls, tokens = self.calls[event["request"]], event["external"]
        first = next(iter(event["blocks"]), None)
        if tokens and calls.answers and calls.answers[-1][1]:
            calls.async_loads += 1
            calls.awaited.add("received")
        elif tokens:
            calls.sync_loads += 1
        calls.has_reloaded_elsewhere |= bool(tokens) and calls.first_block not in (None, first)
        calls.was_allocated_after_load |= not tokens and calls.received > 0
        calls.has_unused_hit |= bool(not tokens and calls.unallocated and calls.answers[-1][0])
        calls.first_block, calls.unallocated = calls.first_block or first, 0

    def _preempted(self, event: Event) -> None:
        self.calls[event["request"]].was_preempted = True

    def _finishing(self, event: Event) -> None:
        calls = self.calls[event["request"]]
        calls.has_finish_begun, calls.finished_mid_load = True, calls.is_loading

    def _finished(self, event: Event) -> None:
        calls = self.calls[event["request"]]
        calls.holds = event["holds"]
        if calls.holds:
            calls.awaited.add("sent")

    def _reported(self, event: Event) -> None:
        for request_id in event["received"]:
            self.calls[request_id].received += 1
            self.calls[request_id].awaited.discard("received")
        for request_id in event["sent"]:
            self.calls[request_id].sent += 1
            self.calls[request_id].awaited.discard("sent")
