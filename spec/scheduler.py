"""vllm/v1/core/sched/scheduler.py, as far as KV transfer goes.

Every request samples one token and ends. None is preempted, and the token budget never binds.
"""

from model import say
from spec.engine import Cluster, Engine, Match, Report, Request, Role, Status
from spec.sizes import CHUNKS, IDS, NAMES
from spec.vllm_releases import (
    ABORT_HOLDS_LOAD,
    ABORT_NEEDS_QUEUED,
    ABORT_SKIPS_FINISHED,
    ASSERTS_SENT_IS_KNOWN,
    FINISHES_UNALLOCATED,
    HELD_BLOCKS_KEEP_STEPPING,
    STEADY_TRAFFIC,
)


def has_requests(engine: Engine) -> bool:
    counts_held = HELD_BLOCKS_KEEP_STEPPING or STEADY_TRAFFIC
    return engine.finished_req_ids or any(
        r.status is not Status.UNKNOWN if counts_held else r.is_live for r in engine.requests
    )


def can_schedule(s: Cluster, role: Role) -> bool:
    engine = role.engine(s)
    if engine.pool.has_free_block and any(
        r is not None and not role.connector.awaits_lookup(s, r) for r in engine.waiting
    ):
        return True
    return any(r.status is Status.RUNNING or r.finished_recving for r in engine.requests)


def add_request(s: Cluster, role: Role, r: int) -> None:
    engine = role.engine(s)
    role.connector.on_new_request(s, r)
    engine.requests[r].status = Status.WAITING
    engine.waiting[sum(other is not None for other in engine.waiting)] = r


def schedule(s: Cluster, role: Role) -> None:
    """Every request that this leaves RUNNING is in the batch."""
    engine = role.engine(s)
    engine.finished_req_ids = False
    for r in role.ids:
        if engine.requests[r].finished_recving:
            _update_waiting_for_remote_kv(role, engine.requests[r], r)
    for head in list(engine.waiting[: len(role.ids)]):
        if head is None:
            break
        match = role.connector.get_num_new_matched_tokens(s, head)
        if match is Match.ASK_AGAIN:
            continue
        if not engine.pool.has_free_block:
            break
        _allocate(s, role, head, match)


def _update_waiting_for_remote_kv(role: Role, request: Request, r: int) -> None:
    if request.failed_recving:
        # It frees its block, and gets the same one back at once.
        say(role.name, f"recomputes {NAMES[r]}")
        request.computed_chunks = 0
    request.finished_recving = request.failed_recving = False
    request.status = Status.RUNNING


def _allocate(s: Cluster, role: Role, r: int, match: Match) -> None:
    engine = role.engine(s)
    request = engine.requests[r]
    _leave_waiting(engine, r)
    request.block = engine.pool.get_new_block()
    if match is Match.ASYNC_HIT:
        request.status = Status.WAITING_FOR_REMOTE_KVS
        request.computed_chunks = CHUNKS
        request.awaits_recving = True
    else:
        request.status = Status.RUNNING
    role.connector.update_state_after_alloc(s, r)


def finish_request(s: Cluster, role: Role, r: int) -> None:
    """finish_requests, for an abort or an error."""
    engine = role.engine(s)
    request = engine.requests[r]
    if request.status is Status.UNKNOWN:
        return
    if request.status is Status.FINISHED:
        if ABORT_SKIPS_FINISHED:
            say(role.name, f"ignores the abort: {NAMES[r]} has finished")
            return
        if ABORT_NEEDS_QUEUED:
            say(role.name, f"raises: {NAMES[r]} has finished, and is in neither queue")
            s.history.crashed = True
            return
        say(role.name, f"finishes {NAMES[r]} a second time")
    if request.block is None and not FINISHES_UNALLOCATED:
        say(role.name, f"asserts in get_block_ids: {NAMES[r]} has no blocks yet")
        s.history.crashed = True
        return
    _leave_waiting(engine, r)
    is_loading = request.status is Status.WAITING_FOR_REMOTE_KVS and not request.finished_recving
    request.finished_recving = request.failed_recving = False
    _free_request(s, role, r, normally=False, delay_free_blocks=is_loading and ABORT_HOLDS_LOAD)


def _leave_waiting(engine: Engine, r: int) -> None:
    behind = False
    for place in IDS:
        behind |= engine.waiting[place] == r
        if behind:
            engine.waiting[place] = engine.waiting[place + 1] if place + 1 in IDS else None


def _free_request(s: Cluster, role: Role, r: int, normally: bool, delay_free_blocks: bool) -> None:
    engine = role.engine(s)
    request = engine.requests[r]
    request.status = Status.FINISHED
    request.awaits_sending = role.connector.request_finished(s, r, normally)
    engine.finished_req_ids = True
    if not (delay_free_blocks or request.awaits_sending):
        _free_blocks(role, engine, r, silently=normally)


def _free_blocks(role: Role, engine: Engine, r: int, silently: bool = False) -> None:
    if engine.requests[r].block is not None and not silently:
        say(role.name, f"frees {NAMES[r]}'s block")
    engine.pool.free_block(engine.requests[r].block)
    engine.requests[r] = Request()


def update_from_output(s: Cluster, role: Role, had_batch: bool) -> None:
    engine = role.engine(s)
    for r in role.ids:
        request = engine.requests[r]
        if had_batch and request.status is Status.RUNNING and request.computed_chunks == CHUNKS:
            _free_request(s, role, r, normally=True, delay_free_blocks=False)
    for r in role.ids:
        if engine.output[r].failed_recving:
            _handle_failed_recving(s, role, r)
        _update_from_kv_xfer_finished(s, role, r)
        engine.output[r] = Report()


def _handle_failed_recving(s: Cluster, role: Role, r: int) -> None:
    request = role.engine(s).requests[r]
    if request.status is Status.WAITING_FOR_REMOTE_KVS:
        s.history.record_failure()
        if role.recomputes_failed_loads:
            request.failed_recving = True
        else:
            say(role.name, f"ends {NAMES[r]} with an error")
            finish_request(s, role, r)


def _update_from_kv_xfer_finished(s: Cluster, role: Role, r: int) -> None:
    engine = role.engine(s)
    request, report = engine.requests[r], engine.output[r]
    role.connector.update_connector_output(s, r)
    if report.finished_recving:
        s.history.unawaited_report |= not request.awaits_recving
        request.awaits_recving = False
        if request.status is Status.WAITING_FOR_REMOTE_KVS:
            request.finished_recving = True
        elif ABORT_HOLDS_LOAD:
            _free_reported(s, role, r)
    if report.finished_sending:
        s.history.unawaited_report |= not request.awaits_sending
        if ASSERTS_SENT_IS_KNOWN or request.status is not Status.UNKNOWN:
            _free_reported(s, role, r)


def _free_reported(s: Cluster, role: Role, r: int) -> None:
    engine = role.engine(s)
    if engine.requests[r].status is Status.FINISHED:
        _free_blocks(role, engine, r)
    else:
        say(role.name, f"asserts: {NAMES[r]} is reported, but is not a finished request")
        s.history.crashed = True
