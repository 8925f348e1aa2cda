"""The worker that copies. Jobs end in any order, which includes the stock worker's."""

from model import cover, drive, require, say, signal
from spec.connectors.offloading.phases import phase_of
from spec.connectors.offloading.settings import COPIES_FAIL, SURVIVES_FAILED_COPY
from spec.connectors.offloading.state import Offloads, Stage
from spec.frame.protocol import View
from spec.frame.sizes import NAMES, prompt_of
from spec.vllm.block_pool import Block
from spec.vllm.engine import Engine


def view(s: Offloads) -> View:
    return {
        "copier.jobs": sorted(
            f"{'store' if job.is_store else 'load'} {NAMES[r]}"
            for r, job in enumerate(s.offloading.jobs)
            if job.stage is Stage.SUBMITTED
        ),
        "tier.busy_chunks": sum(chunk.is_busy for chunk in s.offloading.tier),
    }


def copy(s: Offloads, engine: Engine, r: int) -> None:
    """A store may read a freed block, until another request writes there."""
    job, chunk = s.offloading.jobs[r], s.offloading.tier[prompt_of(r)]
    assert job.block is not None
    if job.is_store:
        chunk.is_right = engine.pool.blocks[job.block].kv == prompt_of(r)
        say("copier", "stores " + "another request's KV as " * (not chunk.is_right) + NAMES[r])
        signal(f"copier stores {NAMES[r]}")
        s.history.wrong_kv |= not chunk.is_right
        s.history.use_after_free |= not chunk.is_right
    else:
        say("copier", f"loads {NAMES[r]}")
        signal(f"copier loads {NAMES[r]}")
        s.history.use_after_free |= engine.requests[r].block != job.block
        engine.pool.blocks[job.block] = Block(kv=prompt_of(r) if chunk.is_right else None)
    job.stage, job.block = Stage.ENDED, None


def run(s: Offloads, engine: Engine, r: int) -> None:
    require(s.offloading.jobs[r].stage is Stage.SUBMITTED)
    cover("the copy ends", phase_of(s, engine, r))
    drive("copier.run", NAMES[r])
    copy(s, engine, r)


def fail(s: Offloads, engine: Engine, r: int) -> None:
    job = s.offloading.jobs[r]
    require(COPIES_FAIL and SURVIVES_FAILED_COPY and job.stage is Stage.SUBMITTED)
    cover("the copy fails", phase_of(s, engine, r))
    drive("copier.fail", NAMES[r])
    say("copier", f"fails the {'store' if job.is_store else 'load'} of {NAMES[r]}")
    job.stage, job.block, job.has_failed = Stage.ENDED, None, True
    s.history.record_fault()
