"""A step of an engine whose requests can load more than once: after a preemption or a failure."""

from dataclasses import dataclass

from spec.connectors.offloading.connector import OffloadingConnector
from spec.connectors.offloading.settings import (
    RESERVES_FOR_LOADS,
    SKIPPED_GO_FIRST,
    SMALL_TIER,
    STORES_ON_PREEMPTION,
)
from spec.connectors.offloading.state import Offloads, Presence
from spec.frame.sizes import IDS, MAX_TOKENS, prompt_of
from spec.vllm import engine_core, forward_pass, kv_cache_manager, request_queue, scheduler
from spec.vllm.engine import Engine, Match, Role, Status
from spec.vllm.switches import FREED_BLOCKS_FIRST


def begin_step(s: Offloads, role: Role, connector: OffloadingConnector) -> None:
    engine = role.engine(s)
    engine.polls = False  # The step's own look at the transfers is no poll.
    is_stopped = SKIPPED_GO_FIRST and _scan_stops_at_skipped(s, role)
    unseen = [
        is_stopped and engine.requests[r].finished_recving and tracker.has_overtaken
        for r, tracker in enumerate(s.offloading.trackers)
    ]
    for r in IDS:
        engine.requests[r].finished_recving &= not unseen[r]
    _order_queue(s, role)
    is_stuck = not RESERVES_FOR_LOADS and _scan_stops_at_loaded(engine)
    behind = [is_stuck and each.finished_recving for each in engine.requests]
    for r in IDS:
        engine.requests[r].finished_recving &= not is_stuck
    is_due = [_can_load(s, engine, r) for r in IDS]
    engine_core.begin_step(s, role)
    for r in IDS:
        s.offloading.has_recomputed |= is_due[r] and engine.requests[r].status is Status.RUNNING
    for r in IDS:
        engine.requests[r].finished_recving |= unseen[r] or behind[r]
    forward_pass.write_output_blocks(engine)
    if not (engine.in_forward_pass or s.history.crashed):
        connector.take_worker_meta(s)


def end_step(s: Offloads, role: Role, connector: OffloadingConnector) -> None:
    """Requests finish in the order of the batch, which leaves the shared step none to finish."""
    engine_core.process_aborts_queue(s, role)
    for r in list(s.offloading.admitted):
        if r is not None and engine_core.is_in_last_pass(s, role, r):
            scheduler.take_token(s, role, r)
    engine_core.end_step(s, role)
    connector.take_worker_meta(s)


def has_wasted_kv(s: Offloads, engine: Engine) -> bool:
    """A request in a forward pass has had its chunk offered. Only a small tier runs out of room."""
    is_unstored = engine.in_forward_pass and any(
        request.status is Status.RUNNING and _presence(s, r) is Presence.ABSENT
        for r, request in enumerate(engine.requests)
    )
    return s.offloading.has_recomputed or (is_unstored and not (SMALL_TIER or STORES_ON_PREEMPTION))


def _can_load(s: Offloads, engine: Engine, r: int) -> bool:
    request = engine.requests[r]
    is_new = request.status is Status.WAITING and request.block is None
    return is_new and _presence(s, r) is Presence.READY and not s.history.fault


def _presence(s: Offloads, r: int) -> Presence:
    return s.offloading.tier[prompt_of(r)].presence


def _is_skipped(s: Offloads, engine: Engine, r: int) -> bool:
    return s.offloading.trackers[r].was_skipped and engine.requests[r].status is Status.WAITING


def _scan_stops_at_skipped(s: Offloads, role: Role) -> bool:
    """Loading requests are in skipped_waiting too, so one behind that request is not looked at."""
    engine = role.engine(s)
    return any(
        _is_skipped(s, engine, r)
        and not role.connector.awaits_lookup(s, r)
        and not kv_cache_manager.can_allocate(engine, engine.requests[r])
        for r in IDS
    )


def _scan_stops_at_loaded(engine: Engine) -> bool:
    """A resumed request is first in the queue. Once it has loaded, it needs one more block."""
    return any(
        each.status is Status.WAITING
        and each.block is not None
        and not kv_cache_manager.can_allocate(engine, each)
        for each in engine.requests
    )


def _order_queue(s: Offloads, role: Role) -> None:
    """A failed load is looked up again, and a resumed request has a block to get after its load."""
    engine = role.engine(s)
    for queued in list(reversed(engine.waiting)) if SKIPPED_GO_FIRST else []:
        if queued is not None and s.offloading.trackers[queued].was_skipped:
            _put_first(engine, queued)
    if _will_preempt(engine):
        return
    for r in reversed(IDS):
        request = engine.requests[r]
        if request.finished_recving and (request.failed_recving or request.num_output_tokens):
            if request.failed_recving:
                kv_cache_manager.free(role, engine, r)
                request.computed_chunks = 0
            request.finished_recving = request.failed_recving = False
            request.status = Status.WAITING
            request_queue.remove(engine.admitted, r)
            _put_first(engine, r)
        elif request.status is Status.WAITING and request.block is not None:
            _put_first(engine, r)


def _put_first(engine: Engine, r: int) -> None:
    request_queue.remove(engine.waiting, r)
    request_queue.prepend(engine.waiting, r)


def _will_preempt(engine: Engine) -> bool:
    growing = sum(request.status is Status.RUNNING for request in engine.requests)
    return MAX_TOKENS > 1 and not engine.pool.has_free_blocks(growing)


@dataclass(frozen=True)
class Resuming(OffloadingConnector):
    """The connector, with what the scheduler does around its hooks for a preempted request."""

    def get_num_new_matched_tokens(self, s: Offloads, r: int) -> Match:
        engine = self.engine(s)
        if engine.requests[r].block is not None:
            return Match.MISS  # It has been loaded, and keeps its computed tokens.
        match = OffloadingConnector.get_num_new_matched_tokens(self, s, r)
        s.offloading.trackers[r].was_skipped |= match is Match.ASK_AGAIN
        # A load may not take the block that a resumed request will need after its own.
        is_reserved = RESERVES_FOR_LOADS and any(
            each.is_live and each.status is not Status.RUNNING and each.block is not None
            for each in engine.requests
            if each.num_output_tokens
        )
        has_spare = engine.pool.has_free_blocks(2 + engine.requests[r].num_output_tokens)
        is_put_off = match is Match.ASYNC_HIT and is_reserved and not has_spare
        return Match.ASK_AGAIN if is_put_off else match

    def update_state_after_alloc(self, s: Offloads, r: int) -> None:
        """A load is given blocks only for what it loads."""
        engine = self.engine(s)
        request = engine.requests[r]
        s.offloading.admit(r)
        s.offloading.trackers[r].was_skipped = False
        is_load = request.status is Status.WAITING_FOR_REMOTE_KVS
        s.offloading.trackers[r].has_overtaken = is_load and any(
            _is_skipped(s, engine, other) for other in IDS
        )
        if MAX_TOKENS > 1 and request.status is Status.WAITING_FOR_REMOTE_KVS:
            engine.pool.free_block(request.output_blocks[0])
            request.output_blocks[0] = None
        OffloadingConnector.update_state_after_alloc(self, s, r)

    def request_finished(self, s: Offloads, r: int, normally: bool) -> bool:
        """The last block is the first to be reused, and here it shows: a store reads the other."""
        request = self.engine(s).requests[r]
        if MAX_TOKENS > 1 and FREED_BLOCKS_FIRST and request.output_blocks[0] is not None:
            request.block, request.output_blocks[0] = request.output_blocks[0], request.block
        return OffloadingConnector.request_finished(self, s, r, normally)
