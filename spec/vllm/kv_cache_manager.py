"""vllm/v1/core/kv_cache_manager.py, and the scheduler's deferred frees."""

from spec.frame.sizes import BLOCKS, NAMES
from spec.vllm.engine import Batch, Engine, Request, Role


def num_blocks(request: Request) -> int:
    return sum(block is not None for block in [request.block, *request.output_blocks])


def can_allocate(engine: Engine, request: Request) -> bool:
    return engine.pool.has_free_blocks(1 + request.num_output_tokens - num_blocks(request))


def allocate_slots(engine: Engine, request: Request) -> None:
    if request.block is None:
        request.block = engine.pool.get_new_block()
    if request.num_output_tokens:
        request.output_blocks[0] = engine.pool.get_new_block()


def fence(engine: Engine) -> Batch:
    """The newest batch with tokens, if any has them."""
    return engine.batch_queue[int(engine.batch_queue[1].has_tokens)]


def free(role: Role, engine: Engine, r: int) -> None:
    """_free_request_blocks. A load is not ordered after a pass that may still write the block."""
    request, is_in_flight = engine.requests[r], False
    for batch in engine.batch_queue if role.is_async else ():
        work = batch.work[r]
        is_in_flight |= (work.block is not None and not work.is_stale) or batch.deferred_loads[r]
        work.is_stale = work.block is not None
        work.samples = batch.deferred_loads[r] = False
    for place, block in enumerate(request.output_blocks):
        engine.pool.free_block(block)
        request.output_blocks[place] = None
    if role.defers_frees and is_in_flight and request.block is not None:
        fence(engine).deferred_frees[request.block] = True
    else:
        engine.pool.free_block(request.block)
    request.block = None


def drain_deferred_frees(engine: Engine, batch: Batch) -> None:
    for block in range(BLOCKS):
        if batch.deferred_frees[block]:
            engine.pool.free_block(block)


def owners(role: Role, engine: Engine) -> list[str]:
    """Who has each block of the pool, for a view. Sorted, so numbering plays no part."""
    found = []
    for block in range(BLOCKS):
        holders = [
            f"{NAMES[r]}[{index}]"
            for r in role.ids
            for index, each in enumerate(
                [engine.requests[r].block, *engine.requests[r].output_blocks]
            )
            if each == block
        ]
        if block in engine.pool.free_queue:
            holders.append("other" if engine.has_other_traffic else "free")
        if any(batch.deferred_frees[block] for batch in engine.batch_queue):
            holders.append("nobody")
        found += [" ".join(sorted(holders))] if holders else []
    return sorted(found)
