"""What the scheduler asks of a forward pass, and what the device then does to the KV cache."""

from model import say
from spec.frame.sizes import CHUNKS, NAMES, prompt_of
from spec.vllm.block_pool import Block
from spec.vllm.components import GPU_WORKER
from spec.vllm.engine import Cluster, Engine, Request, Role, Status, Work


def schedule_work(request: Request) -> Work:
    """_update_after_schedule counts the tokens as computed before they are."""
    start = request.computed_chunks
    request.computed_chunks = min(start + 1, CHUNKS)
    return Work(block=request.block, start=start, samples=request.computed_chunks == CHUNKS)


def compute(s: Cluster, role: Role, r: int, work: Work) -> None:
    assert work.block is not None
    pool = role.engine(s).pool
    is_right = pool.blocks[work.block].kv == prompt_of(r)
    is_dropped = work.is_stale or role.engine(s).output[r].failed_sync_load
    if is_dropped:
        say(
            role.name,
            f"writes {NAMES[r]}'s block, though the result will be dropped",
            at=GPU_WORKER.execute_model,
        )
    elif work.start == CHUNKS:
        say(
            role.name,
            f"decodes {NAMES[r]}" + ("" if is_right else " from another request's KV"),
            at=GPU_WORKER.execute_model,
        )
    elif CHUNKS > 1:
        say(
            role.name, f"prefills chunk {work.start + 1} of {NAMES[r]}", at=GPU_WORKER.execute_model
        )
    else:
        say(role.name, f"prefills {NAMES[r]}", at=GPU_WORKER.execute_model)
    if work.start and not is_dropped:
        s.history.wrong_kv |= not is_right
        s.history.use_after_free |= pool.blocks[work.block].dangling
    pool.blocks[work.block] = Block(kv=prompt_of(r))


def write_output_blocks(engine: Engine) -> None:
    """The KV of a second token. Only a store that reads a reused block can tell."""
    for request in engine.requests:
        for block in request.output_blocks:
            if block is not None and request.status is Status.RUNNING:
                engine.pool.blocks[block] = Block()
