"""The worker that copies. Jobs end in any order, which includes the stock worker's."""

from model import cover, drive, require, say, signal
from spec.connectors.offloading.components import COPIER
from spec.connectors.offloading.phases import phase_of
from spec.connectors.offloading.settings import (
    COPIES_FAIL,
    QUARANTINES_CHUNKS,
    STORES_TIME_OUT,
    SUBMITS_FAIL,
    SURVIVES_FAILED_COPY,
    SURVIVES_REFUSED_SUBMIT,
    ZEROES_BLOCKS,
)
from spec.connectors.offloading.state import Job, Offloads, Presence, Stage
from spec.frame.protocol import View
from spec.frame.sizes import IDS, NAMES, prompt_of
from spec.vllm.block_pool import Block
from spec.vllm.engine import Engine, Status


def view(s: Offloads) -> View:
    state = s.offloading
    return {
        "copier.jobs": sorted(
            f"{'store' if job.is_store else 'load'} {NAMES[r]}"
            for r, job in enumerate(state.jobs)
            if job.stage is Stage.SUBMITTED
        ),
        "tier.busy_chunks": state.quarantined + sum(chunk.is_busy for chunk in state.tier),
    }


# What the connector and the device do


def submit(s: Offloads, r: int) -> None:
    """The connector reports a refused job as it does a failed one."""
    state, job = s.offloading, s.offloading.jobs[r]
    if state.refuses_next[r] or (job.is_store and state.refuses_stores):
        _say_of_job("refuses", job, r)
        state.refuses_next[r] = False
        _end(job, has_failed=True)
    else:
        job.stage = Stage.SUBMITTED


def drain_compute_stream(s: Offloads, engine: Engine) -> None:
    """The stores that it waits for end before a forward pass, and before a load of this worker."""
    for r in IDS:
        if s.offloading.jobs[r].blocks_compute:
            store(s, engine, r)


def store(s: Offloads, engine: Engine, r: int) -> None:
    """It may read a freed block, until another request writes there."""
    job, chunk = s.offloading.jobs[r], s.offloading.tier[prompt_of(r)]
    assert job.block is not None
    chunk.is_right = engine.pool.blocks[job.block].kv == prompt_of(r)
    is_zeroed = ZEROES_BLOCKS and engine.pool.blocks[job.block].kv is None
    wrong = "zeros as " if is_zeroed else "another request's KV as "
    say(
        "copier",
        "stores " + wrong * (not chunk.is_right) + NAMES[r],
        at=COPIER.submit_store,
    )
    signal(f"copier stores {NAMES[r]}")
    s.history.wrong_kv |= not chunk.is_right
    s.history.use_after_free |= not chunk.is_right
    _end(job, has_failed=False)


def _load(s: Offloads, engine: Engine, r: int) -> None:
    drain_compute_stream(s, engine)
    job, chunk = s.offloading.jobs[r], s.offloading.tier[prompt_of(r)]
    assert job.block is not None
    say("copier", f"loads {NAMES[r]}", at=COPIER.submit_load)
    signal(f"copier loads {NAMES[r]}")
    s.history.use_after_free |= engine.requests[r].block != job.block
    engine.pool.blocks[job.block] = Block(kv=prompt_of(r) if chunk.is_right else None)
    _end(job, has_failed=False)


def _end(job: Job, has_failed: bool) -> None:
    job.stage, job.block, job.blocks_compute, job.has_failed = Stage.ENDED, None, False, has_failed


def _say_of_job(verb: str, job: Job, r: int) -> None:
    say(
        "copier",
        f"{verb} the {'store' if job.is_store else 'load'} of {NAMES[r]}",
        at=COPIER.submit_store if job.is_store else COPIER.submit_load,
    )


# The bodies of its actions


def run(s: Offloads, engine: Engine, r: int) -> None:
    require(s.offloading.jobs[r].stage is Stage.SUBMITTED)
    cover("the copy ends", phase_of(s, engine, r))
    drive("copier.run", NAMES[r])
    if s.offloading.jobs[r].is_store:
        store(s, engine, r)
    else:
        _load(s, engine, r)


def fail(s: Offloads, engine: Engine, r: int) -> None:
    job = s.offloading.jobs[r]
    require(COPIES_FAIL and SURVIVES_FAILED_COPY and job.stage is Stage.SUBMITTED)
    cover("the copy fails", phase_of(s, engine, r))
    drive("copier.fail", NAMES[r])
    _say_of_job("fails", job, r)
    _end(job, has_failed=True)
    s.history.record_fault(r)


def refuse(s: Offloads, engine: Engine, r: int) -> None:
    """Decide between steps that the worker will refuse a store that is made, or a coming load."""
    state = s.offloading
    require(SUBMITS_FAIL and SURVIVES_REFUSED_SUBMIT)
    require(not engine.in_forward_pass and not state.refuses_next[r])
    is_hit = state.tier[prompt_of(r)].presence is Presence.READY
    may_load = is_hit and engine.requests[r].status is Status.WAITING
    require(may_load or state.jobs[r].stage is Stage.UNSUBMITTED)
    cover("the submit is refused", phase_of(s, engine, r))
    drive("copier.refuse", NAMES[r])
    say("copier", f"will refuse the next job of {NAMES[r]}")
    state.refuses_next[r] = True
    s.history.record_fault(r)


def time_out_stores(s: Offloads, engine: Engine) -> None:
    """An error that is no RuntimeError is fatal for every store under way, and for later ones."""
    jobs = s.offloading.jobs
    require(STORES_TIME_OUT and QUARANTINES_CHUNKS)
    require(any(job.is_store and job.stage is Stage.SUBMITTED for job in jobs))
    drive("copier.time_out_stores")
    for r, job in enumerate(jobs):
        if job.is_store and job.stage is Stage.SUBMITTED:
            cover("the store times out", phase_of(s, engine, r))
            say("copier", f"gives up on the store of {NAMES[r]}", at=COPIER.get_finished)
            _end(job, has_failed=True)
            job.is_fatal = True
            s.history.record_fault(r)
    s.offloading.refuses_stores = True
