"""vllm/v1/engine/core.py and the model runner: the busy loop, with synchronous scheduling.

A step is split around its forward pass, since that is where time goes by. One that schedules no
tokens is atomic. Between steps the input queue is handled at once. During a pass only aborts are
queued: a new request cannot be scheduled before the next step, so here it arrives after the pass.
With worker processes, the loop may take both at once.
"""

from model import drive, require, say, signal
from spec.frame.sizes import CHUNKS, NAMES
from spec.vllm import forward_pass, scheduler
from spec.vllm.components import CORE, GPU_WORKER, ITS_SCHEDULER, ITS_WORKER, SCHEDULER
from spec.vllm.engine import Cluster, Engine, Report, Role, Status
from spec.vllm.switches import ABORTS_BEFORE_OUTPUT, WORKER_PROCESSES


def has_work(s: Cluster, role: Role) -> bool:
    """Scheduler.has_requests, with the connector's say."""
    return role.connector.has_pending_push_work(s) or scheduler.has_requests(role.engine(s))


def has_news(s: Cluster, role: Role) -> bool:
    """Whether the busy loop is about to change something. An idle engine does not step."""
    engine = role.engine(s)
    if engine.in_forward_pass or not has_work(s, role):
        return False
    if role.has_worker_processes and role.polls_after_forward:
        holds_results = any(report != Report() for report in engine.output)
        if holds_results or (has_pending_kv_transfers(engine) and not engine.polls):
            return True  # The step takes them, or lets the worker poll again.
    return engine.finished_req_ids or scheduler.can_schedule(s, role) or role.connector.has_news(s)


def has_pending_kv_transfers(engine: Engine) -> bool:
    return any(
        request.awaits_sending or request.awaits_recving or scheduler.is_deferred(engine, r)
        for r, request in enumerate(engine.requests)
    )


def is_in_last_pass(s: Cluster, role: Role, r: int) -> bool:
    engine = role.engine(s)
    if role.is_async:
        return any(batch.work[r].samples for batch in engine.batch_queue)
    is_batched = engine.in_forward_pass and engine.requests[r].status is Status.RUNNING
    return is_batched and engine.requests[r].computed_chunks == CHUNKS


def abort(s: Cluster, role: Role, r: int) -> None:
    if role.engine(s).in_forward_pass:
        role.engine(s).aborts_queue[r] = True
    else:
        scheduler.finish_request(s, role, r)


def accepts_requests(engine: Engine) -> bool:
    return not engine.in_forward_pass or (WORKER_PROCESSES and engine.takes_input)


def take_input(s: Cluster, role: Role) -> None:
    """_handle_inputs_while_waiting. Call it once a request is sent, and before that is added."""
    if WORKER_PROCESSES and role.engine(s).takes_input:
        drive(f"{role.rig}.take_inputs")
        say(role.name, "takes its input while it waits", at=CORE._handle_inputs_while_waiting)
        process_aborts_queue(s, role)


def poll(s: Cluster, role: Role) -> None:
    """A worker process between two calls. It holds the results for the next output."""
    engine = role.engine(s)
    require(engine.polls and (role.is_async or not engine.in_forward_pass))
    drive(f"{role.rig}.poll")
    say(role.name, "polls its connector between two calls", at=GPU_WORKER.poll_kv_transfers)
    role.connector.get_transfer_results(s)


def admit_other_traffic(s: Cluster, role: Role) -> None:
    """Requests with no KV transfer fill the free blocks, and are gone after the next step."""
    engine = role.engine(s)
    require(not engine.in_forward_pass)
    require(engine.pool.has_free_block and engine.waiting[0] is None)
    drive(f"{role.rig}.submit_other_traffic")
    engine.has_other_traffic = True


def begin_step(s: Cluster, role: Role) -> None:
    """EngineCore.step, up to where it waits for the device."""
    engine = role.engine(s)
    scheduler.schedule(s, role)
    role.connector.build_connector_meta(s, 0)
    role.connector.pre_forward(s)
    if s.history.crashed:
        drive(f"{role.rig}.step")
        return
    for r in role.ids:
        if engine.requests[r].status is Status.RUNNING:
            signal(f"{role.rig} runs {NAMES[r]}")
            forward_pass.compute(s, role, r, forward_pass.schedule_work(engine.requests[r]))
            engine.in_forward_pass = True
    if engine.has_other_traffic:
        say(
            role.name,
            "begins a step that gives its free blocks to other requests",
            at=SCHEDULER.schedule,
            to=ITS_WORKER,
        )
        engine.pool.overwrite_free_blocks()
        engine.in_forward_pass = True
    role.connector.start_load_kv(s)
    role.connector.wait_for_save(s)
    drive(f"{role.rig}.{'begin_step' if engine.in_forward_pass else 'step'}")
    if not s.history.crashed:
        role.connector.get_transfer_results(s)
    if s.history.crashed:
        return
    if engine.in_forward_pass or role.has_worker_processes:
        engine.polls = role.polls_after_forward and has_pending_kv_transfers(engine)
    if engine.in_forward_pass:
        engine.takes_input = role.has_worker_processes
    else:
        scheduler.take_reports(s, role, engine.output)


def end_step(s: Cluster, role: Role) -> None:
    drive(f"{role.rig}.end_step")
    finish_step(s, role)


def finish_step(s: Cluster, role: Role) -> None:
    """The rest of EngineCore.step, and the input queue after it."""
    engine = role.engine(s)
    require(engine.in_forward_pass)
    if engine.has_other_traffic:
        say(role.name, "ends that step", at=CORE.step, by=ITS_WORKER, to=ITS_SCHEDULER)
    if engine.polls:
        role.connector.get_transfer_results(s)  # ActiveKVConnector._take_transfer_results
    if ABORTS_BEFORE_OUTPUT:
        process_aborts_queue(s, role)
    for r in role.ids:
        if is_in_last_pass(s, role, r) and not engine.output[r].failed_sync_load:
            scheduler.take_token(s, role, r)
    scheduler.take_reports(s, role, engine.output)
    if not ABORTS_BEFORE_OUTPUT:
        process_aborts_queue(s, role)
    engine.finished_req_ids |= engine.has_other_traffic
    engine.in_forward_pass = engine.has_other_traffic = engine.polls = engine.takes_input = False


def process_aborts_queue(s: Cluster, role: Role) -> None:
    """An abort also goes through the input queue, where the second copy finds nothing to do."""
    engine = role.engine(s)
    for r in role.ids:
        if engine.aborts_queue[r]:
            engine.aborts_queue[r] = False
            scheduler.finish_request(s, role, r)
