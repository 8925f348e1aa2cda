"""What passed between the scheduler and its connector, request by request."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from gen.rig.monitors import is_pair


@dataclass
class Calls:
    """Of one request on one engine."""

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
    # The rest is the rig's own knowledge.
    was_preempted: bool = False
    was_made_to_fail: bool = False
    sync_load_fails: bool = False
    has_wrong_kv: bool = False
    is_handed_off: bool = False  # to this engine, with P's parameters
    source: "Calls | None" = None  # the request that computed what this one may load
    has_outlived_timeouts: bool = False  # on P, with no reader

    @property
    def loads(self) -> int:
        return self.sync_loads + self.async_loads

    @property
    def is_loading(self) -> bool:
        return self.async_loads > self.received


class Recorder:
    def __init__(self, connector: Any) -> None:
        self.calls: dict[str, Calls] = defaultdict(Calls)
        self._connector = connector
        self._around("get_num_new_matched_tokens", self._look_up)
        self._around("update_state_after_alloc", self._allocate)
        self._around("build_connector_meta", self._build)
        self._around("request_finished", self._finish)
        self._around("request_finished_all_groups", self._finish)
        self._around("update_connector_output", self._report)

    def _around(self, hook: str, record: Any) -> None:
        if real := getattr(self._connector, hook, None):
            setattr(self._connector, hook, lambda *a, **k: record(real, *a, *k.values()))

    def _look_up(self, real: Any, request: Any, computed: int) -> Any:
        calls, answer = self.calls[request.request_id], real(request, computed)
        if not is_pair(answer):
            return answer
        calls.was_hit_twice |= bool(calls.unallocated and calls.answers[-1][0])
        calls.answers.append(tuple(answer))
        calls.unallocated += 1
        return answer

    def _allocate(self, real: Any, request: Any, blocks: Any, tokens: int) -> None:
        calls, first = self.calls[request.request_id], next(iter(blocks.get_block_ids()[0]), None)
        if tokens:
            calls.async_loads += calls.answers[-1][1]
            calls.sync_loads += not calls.answers[-1][1]
            calls.has_reloaded_elsewhere |= calls.first_block not in (None, first)
        calls.was_allocated_after_load |= not tokens and calls.received > 0
        calls.has_unused_hit |= bool(not tokens and calls.unallocated and calls.answers[-1][0])
        calls.first_block, calls.unallocated = calls.first_block or first, 0
        real(request, blocks, tokens)

    def _build(self, real: Any, scheduled: Any) -> Any:
        for request_id in scheduled.preempted_req_ids or ():
            self.calls[request_id].was_preempted = True
        return real(scheduled)

    def _finish(self, real: Any, request: Any, blocks: Any) -> Any:
        calls = self.calls[request.request_id]
        calls.has_finish_begun, calls.finished_mid_load = True, calls.is_loading
        answer = real(request, blocks)
        calls.holds = is_pair(answer) and bool(answer[0])
        return answer

    def _report(self, real: Any, output: Any) -> None:
        real(output)  # Some connectors rewrite the sets.
        for request_id in output.finished_recving or ():
            self.calls[request_id].received += 1
        for request_id in output.finished_sending or ():
            self.calls[request_id].sent += 1
