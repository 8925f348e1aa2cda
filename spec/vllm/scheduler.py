"""vllm/v1/core/sched/scheduler.py, as far as KV transfer goes. The token budget never binds."""

from model import say, signal
from spec.frame.sizes import CHUNKS, NAMES, prompt_of
from spec.vllm import kv_cache_manager, request_queue
from spec.vllm.block_pool import Block
from spec.vllm.components import SCHEDULER
from spec.vllm.engine import Cluster, Engine, Match, Report, Request, Role, Status
from spec.vllm.switches import (
    ABORT_DROPS_REPORT,
    ABORT_HOLDS_LOAD,
    ABORT_HOLDS_LOADED,
    ABORT_NEEDS_QUEUED,
    ABORT_SKIPS_FINISHED,
    ASSERTS_SENT_IS_KNOWN,
    FAILED_LOAD_IGNORES_HITS,
    FAILED_SYNC_LOAD_PREEMPTS,
    FINISHES_UNALLOCATED,
    HELD_BLOCKS_KEEP_STEPPING,
    STEADY_TRAFFIC,
)


def has_requests(engine: Engine) -> bool:
    counts_held = HELD_BLOCKS_KEEP_STEPPING or STEADY_TRAFFIC
    has_own = engine.finished_req_ids or any(
        r.status is not Status.UNKNOWN if counts_held else r.is_live for r in engine.requests
    )
    return has_own or engine.has_other_traffic


def has_tokens_to_run(engine: Engine, r: int) -> bool:
    """_needs_no_more_steps leaves out a request whose last token is in flight."""
    is_sampling = any(batch.work[r].samples for batch in engine.batch_queue)
    return engine.requests[r].status is Status.RUNNING and not is_sampling


def is_deferred(engine: Engine, r: int) -> bool:
    return any(batch.deferred_loads[r] for batch in engine.batch_queue)


def awaits_lookup(s: Cluster, role: Role, r: int) -> bool:
    return role.connector.awaits_lookup(s, r) and not role.engine(s).requests[r].has_failed_kv_load


def can_schedule(s: Cluster, role: Role) -> bool:
    engine = role.engine(s)
    for r in engine.waiting[: len(role.ids)]:
        if r is not None and not awaits_lookup(s, role, r):
            if kv_cache_manager.can_allocate(engine, engine.requests[r]):
                return True
            break
    return any(
        has_tokens_to_run(engine, r) or engine.requests[r].finished_recving for r in role.ids
    )


def add_request(s: Cluster, role: Role, r: int) -> None:
    engine = role.engine(s)
    role.connector.on_new_request(s, r)
    engine.requests[r].status = Status.WAITING
    request_queue.append(engine.waiting, r)


def schedule(s: Cluster, role: Role) -> None:
    """The batch is every request that then has tokens to run."""
    engine = role.engine(s)
    engine.finished_req_ids = False
    if role.max_tokens > 1 and _grow_or_preempt(s, role):
        return
    for r in _in_order(role, engine):
        if r is not None and engine.requests[r].finished_recving:
            _update_waiting_for_remote_kv(role, engine, r)
            role.connector.update_state_after_load(s, r)
    for head in list(engine.waiting[: len(role.ids)]):
        if head is None:
            break
        match = role.connector.get_num_new_matched_tokens(s, head)
        if engine.requests[head].has_failed_kv_load:
            match = Match.MISS
        if match is Match.ASK_AGAIN:
            continue
        if not kv_cache_manager.can_allocate(engine, engine.requests[head]):
            break
        _allocate(s, role, head, match)


def _in_order(role: Role, engine: Engine) -> list[int | None]:
    return list(engine.admitted if role.max_tokens > 1 else role.ids)


def _grow_or_preempt(s: Cluster, role: Role) -> bool:
    """A running request needs one more block. With none free, the newest one gives up its own."""
    engine, has_preempted = role.engine(s), False
    for r in _in_order(role, engine):
        if r is None or engine.requests[r].status is not Status.RUNNING:
            continue
        for victim in reversed(_in_order(role, engine)):
            if victim is None or engine.requests[victim].status is not Status.RUNNING:
                continue
            if not kv_cache_manager.can_allocate(engine, engine.requests[r]):
                _preempt_request(s, role, victim)
                has_preempted = True
            break
        if engine.requests[r].status is Status.RUNNING:
            kv_cache_manager.allocate_slots(engine, engine.requests[r])
    return has_preempted


def preempt_running(s: Cluster, role: Role) -> None:
    """reset_prefix_cache(reset_running_requests=True)."""
    engine = role.engine(s)
    for r in reversed(_in_order(role, engine)):
        if r is not None and engine.requests[r].status is Status.RUNNING:
            _preempt_request(s, role, r)


def _preempt_request(s: Cluster, role: Role, r: int) -> None:
    """It does not call request_finished."""
    engine = role.engine(s)
    role.connector.on_preempted(s, r)
    say(role.name, f"preempts {NAMES[r]}", at=SCHEDULER._preempt_request)
    kv_cache_manager.free(role, engine, r)
    engine.requests[r].status, engine.requests[r].computed_chunks = Status.WAITING, 0
    request_queue.remove(engine.admitted, r)
    request_queue.prepend(engine.waiting, r)


def _update_waiting_for_remote_kv(role: Role, engine: Engine, r: int) -> None:
    request = engine.requests[r]
    if request.failed_recving:
        # It frees its block, and gets the same one back at once.
        say(role.name, f"recomputes {NAMES[r]}", at=SCHEDULER._update_waiting_for_remote_kv)
        request.computed_chunks = 0
    request.finished_recving = request.failed_recving = False
    request.status = Status.RUNNING
    request_queue.remove(engine.admitted, r)
    request_queue.append(engine.admitted, r)


def _allocate(s: Cluster, role: Role, r: int, match: Match) -> None:
    engine = role.engine(s)
    request = engine.requests[r]
    request_queue.remove(engine.waiting, r)
    request_queue.append(engine.admitted, r)
    kv_cache_manager.allocate_slots(engine, request)
    request.status = Status.WAITING_FOR_REMOTE_KVS if match is Match.ASYNC_HIT else Status.RUNNING
    if match is not Match.MISS:
        request.computed_chunks = CHUNKS
    if match is Match.CACHED:
        assert request.block is not None
        engine.pool.blocks[request.block] = Block(kv=prompt_of(r))
    if match is not Match.ASYNC_HIT:
        role.connector.update_state_after_alloc(s, r)
    elif role.defers_loads and kv_cache_manager.fence(engine).has_tokens:
        say(
            role.name,
            f"defers the load of {NAMES[r]} until the pass in flight has ended",
            at=SCHEDULER.schedule,
        )
        kv_cache_manager.fence(engine).deferred_loads[r] = True
    else:
        start_load(s, role, r)


def start_load(s: Cluster, role: Role, r: int) -> None:
    role.engine(s).requests[r].awaits_recving = True
    role.connector.update_state_after_alloc(s, r)


def finish_request(s: Cluster, role: Role, r: int) -> None:
    """finish_requests, for an abort or an error."""
    engine = role.engine(s)
    request = engine.requests[r]
    if request.status is Status.UNKNOWN:
        return
    if request.status is Status.FINISHED:
        if ABORT_SKIPS_FINISHED:
            say(
                role.name,
                f"ignores the abort: {NAMES[r]} has finished",
                at=SCHEDULER.finish_requests,
            )
            return
        if ABORT_NEEDS_QUEUED:
            say(
                role.name,
                f"raises: {NAMES[r]} has finished, and is in neither queue",
                at=SCHEDULER.finish_requests,
            )
            s.history.crashed = True
            return
        say(role.name, f"finishes {NAMES[r]} a second time", at=SCHEDULER.finish_requests)
    if request.block is None and not FINISHES_UNALLOCATED:
        say(
            role.name,
            f"asserts in get_block_ids: {NAMES[r]} has no blocks yet",
            at=SCHEDULER._connector_finished,
        )
        s.history.crashed = True
        return
    request_queue.remove(engine.waiting, r)
    is_loading = (
        request.status is Status.WAITING_FOR_REMOTE_KVS
        and (ABORT_HOLDS_LOADED or not request.finished_recving)
        and not is_deferred(engine, r)
    )
    engine.keeps_stale_report |= request.finished_recving and not ABORT_DROPS_REPORT
    request.finished_recving = request.failed_recving = False
    _free_request(s, role, r, normally=False, delay_free_blocks=is_loading and ABORT_HOLDS_LOAD)


def _free_request(s: Cluster, role: Role, r: int, normally: bool, delay_free_blocks: bool) -> None:
    engine = role.engine(s)
    request = engine.requests[r]
    request.status = Status.FINISHED
    request_queue.remove(engine.admitted, r)
    request.awaits_sending = role.connector.request_finished(s, r, normally)
    engine.finished_req_ids = True
    if not (delay_free_blocks or request.awaits_sending):
        _free_blocks(role, engine, r, silently=normally)


def _free_blocks(role: Role, engine: Engine, r: int, silently: bool = False) -> None:
    if engine.requests[r].block is not None and not silently:
        say(role.name, f"frees {NAMES[r]}'s block", at=SCHEDULER._free_blocks)
    kv_cache_manager.free(role, engine, r)
    engine.requests[r] = Request()


def take_token(s: Cluster, role: Role, r: int) -> None:
    """The part of update_from_output that is about a request that has sampled."""
    request = role.engine(s).requests[r]
    if request.num_output_tokens + 1 < role.max_tokens:
        request.num_output_tokens += 1
    else:
        signal(f"{role.rig} answers {NAMES[r]}")
        _free_request(s, role, r, normally=True, delay_free_blocks=False)


def take_reports(s: Cluster, role: Role, output: list[Report]) -> None:
    """The rest of update_from_output."""
    for r in role.ids:
        if output[r].failed_recving:
            _handle_failed_recving(s, role, r)
        if output[r].failed_sync_load:
            _handle_invalid_blocks(s, role, r)
        _update_from_kv_xfer_finished(s, role, r, output[r])
        output[r] = Report()


def _handle_failed_recving(s: Cluster, role: Role, r: int) -> None:
    request = role.engine(s).requests[r]
    if request.status is Status.WAITING_FOR_REMOTE_KVS:
        _fail_load(s, role, r)
        request.failed_recving = request.is_live


def _handle_invalid_blocks(s: Cluster, role: Role, r: int) -> None:
    """A synchronous load has failed, and the token that its step sampled is dropped."""
    request = role.engine(s).requests[r]
    if request.status is Status.RUNNING:
        _fail_load(s, role, r)
        if request.is_live and FAILED_SYNC_LOAD_PREEMPTS:
            _preempt_request(s, role, r)
        elif request.is_live:
            say(role.name, f"recomputes {NAMES[r]} in place", at=SCHEDULER._handle_invalid_blocks)
            request.computed_chunks = 0


def _fail_load(s: Cluster, role: Role, r: int) -> None:
    s.history.record_failure(r)
    if role.recomputes_failed_loads:
        role.engine(s).requests[r].has_failed_kv_load = FAILED_LOAD_IGNORES_HITS
    else:
        say(role.name, f"ends {NAMES[r]} with an error", at=SCHEDULER.update_from_output)
        signal(f"{role.rig} fails {NAMES[r]}")
        finish_request(s, role, r)


def _update_from_kv_xfer_finished(s: Cluster, role: Role, r: int, report: Report) -> None:
    request = role.engine(s).requests[r]
    if report.finished_recving:
        signal(f"{role.rig} hears {NAMES[r]} received")
        role.connector.update_connector_output(s, r)
        s.history.unawaited_report |= not request.awaits_recving
        request.awaits_recving = False
        if request.status is Status.WAITING_FOR_REMOTE_KVS:
            request.finished_recving = True
        elif ABORT_HOLDS_LOAD:
            _free_reported(s, role, r)
        else:
            role.engine(s).keeps_stale_report = True
    if report.finished_sending:
        signal(f"{role.rig} hears {NAMES[r]} sent")
        s.history.unawaited_report |= not request.awaits_sending
        if ASSERTS_SENT_IS_KNOWN or request.status is not Status.UNKNOWN:
            _free_reported(s, role, r)


def _free_reported(s: Cluster, role: Role, r: int) -> None:
    engine = role.engine(s)
    if engine.requests[r].status is Status.FINISHED:
        _free_blocks(role, engine, r)
    else:
        say(
            role.name,
            f"asserts: {NAMES[r]} is reported, but is not a finished request",
            at=SCHEDULER._update_from_kv_xfer_finished,
        )
        s.history.crashed = True
