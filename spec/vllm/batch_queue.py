"""EngineCore.step_with_batch_queue: the busy loop, with async scheduling.

A batch is scheduled, then launched by the worker, and only then run by the device. A loop that only
holds blocks keeps one empty batch in flight; a turn that would just replace it is left out.
"""

from model import drive, require, say, signal
from spec.frame.sizes import NAMES
from spec.vllm import engine_core, forward_pass, kv_cache_manager, scheduler
from spec.vllm.components import ITS_WORKER, SCHEDULER
from spec.vllm.engine import Batch, Cluster, Engine, Progress, Report, Role


def is_empty(engine: Engine) -> bool:
    return all(batch.progress is Progress.ABSENT for batch in engine.batch_queue)


def has_news(s: Cluster, role: Role) -> bool:
    """Whether a turn of the loop is about to change something."""
    engine = role.engine(s)
    oldest, has_requests = engine.batch_queue[0], engine_core.has_work(s, role)
    if engine.in_forward_pass:
        return False
    if oldest.progress is Progress.ABSENT:
        return has_requests
    has_results = oldest.has_tokens or any(report != Report() for report in oldest.output)
    return has_results or not has_requests or engine_core.has_news(s, role)


def lets_time_pass(s: Cluster, role: Role) -> bool:
    """Only the device takes time, though the worker may wait for it before the next launch."""
    engine = role.engine(s)
    oldest = engine.batch_queue[0]
    if oldest.progress is Progress.SCHEDULED or has_news(s, role):
        return False
    return oldest.has_tokens or not engine.in_forward_pass


def schedule(s: Cluster, role: Role) -> None:
    """A turn of the loop, until it returns or waits for the oldest output."""
    engine = role.engine(s)
    drive(f"{role.rig}.schedule")
    was_empty = is_empty(engine)
    if engine_core.has_work(s, role):
        scheduler.schedule(s, role)
        unlaunched = int(engine.batch_queue[0].progress is Progress.SCHEDULED)
        role.connector.build_connector_meta(s, unlaunched)
        batch = Batch(progress=Progress.SCHEDULED)
        batch.has_pending_kv_transfers = engine_core.has_pending_kv_transfers(engine)
        for r in role.ids:
            if scheduler.has_tokens_to_run(engine, r):
                say(role.name, f"schedules {NAMES[r]}", at=SCHEDULER.schedule, to=ITS_WORKER)
                batch.work[r] = forward_pass.schedule_work(engine.requests[r])
        engine.batch_queue[int(not was_empty)] = batch
    goes_on = was_empty and (engine.batch_queue[0].has_tokens or engine_core.has_work(s, role))
    engine.in_forward_pass = not goes_on
    engine.takes_input = role.has_worker_processes and not goes_on


def launch(s: Cluster, role: Role) -> None:
    """The worker's execute_model, for the oldest batch that it has not seen."""
    engine = role.engine(s)
    oldest = engine.batch_queue[0]
    batch = engine.batch_queue[int(oldest.progress is Progress.LAUNCHED)]
    require(batch.progress is Progress.SCHEDULED)
    drive(f"{role.rig}.launch")
    role.connector.pre_forward(s)
    if s.history.crashed:
        return
    for r in role.ids:
        if batch.work[r].block is not None:
            signal(f"{role.rig} runs {NAMES[r]}")
    role.connector.start_load_kv(s)
    role.connector.wait_for_save(s)
    if not s.history.crashed:
        role.connector.get_transfer_results(s)
    batch.progress = Progress.LAUNCHED
    engine.polls = role.polls_after_forward and batch.has_pending_kv_transfers
    batch.has_pending_kv_transfers = False
    # ActiveKVConnector holds results for the first pass to end, even one that was launched before.
    if not (role.polls_after_forward and (oldest.has_tokens or batch.has_tokens)):
        _take_transfer_results(engine, batch)
    engine.polls &= oldest.has_tokens or batch.has_tokens or role.has_worker_processes


def _take_transfer_results(engine: Engine, batch: Batch) -> None:
    batch.output = engine.output
    engine.output = [Report() for _ in engine.output]


def end_step(s: Cluster, role: Role) -> None:
    """The device runs the oldest batch, and the turn that waits for it ends."""
    engine = role.engine(s)
    batch = engine.batch_queue[0]
    require(engine.in_forward_pass and batch.progress is Progress.LAUNCHED)
    drive(f"{role.rig}.end_step")
    for r in role.ids:
        if batch.work[r].block is not None:
            forward_pass.compute(s, role, r, batch.work[r])
    if batch.has_tokens and role.polls_after_forward:
        if engine.polls:
            role.connector.get_transfer_results(s)
        engine.polls = False  # _polls_paused, until the next launch
        _take_transfer_results(engine, batch)
    engine_core.process_aborts_queue(s, role)
    ended = Batch(work=batch.work, output=batch.output, deferred_loads=batch.deferred_loads)
    kv_cache_manager.drain_deferred_frees(engine, batch)
    engine.batch_queue = [engine.batch_queue[1], Batch()]
    for r in role.ids:
        if ended.deferred_loads[r]:
            scheduler.start_load(s, role, r)
        if ended.work[r].samples:
            scheduler.take_token(s, role, r)
    scheduler.take_reports(s, role, ended.output)
    engine.in_forward_pass = engine.takes_input = False
