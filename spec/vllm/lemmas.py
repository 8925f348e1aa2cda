"""What every protocol's lemmas say of an engine. Inference is slow at counts and ids."""

from spec.frame.sizes import BLOCKS, IDS, prompt_of
from spec.vllm.block_pool import Block
from spec.vllm.engine import Engine, Status, Work


def implies(premise: bool, conclusion: bool) -> bool:
    return not premise or conclusion


def is_compact(queue: list[int | None]) -> bool:
    return all(
        implies(queue[i] is not None, queue[i - 1] is not None) for i in range(1, len(queue))
    )


def queue_holds_the_waiting(engine: Engine) -> bool:
    return is_compact(engine.waiting) and all(
        engine.waiting.count(r) == (engine.requests[r].status is Status.WAITING) for r in IDS
    )


def queue_holds_the_admitted(engine: Engine) -> bool:
    admitted = (Status.WAITING_FOR_REMOTE_KVS, Status.RUNNING)
    return is_compact(engine.admitted) and all(
        engine.admitted.count(r) == (engine.requests[r].status in admitted) for r in IDS
    )


def blocks_have_one_place(engine: Engine, pool_size: int) -> bool:
    return is_compact(engine.pool.free_queue) and all(
        _places(engine, block) == (block < pool_size) for block in range(BLOCKS)
    )


def _places(engine: Engine, block: int) -> int:
    held = sum([each.block, *each.output_blocks].count(block) for each in engine.requests)
    deferred = sum(batch.deferred_frees[block] for batch in engine.batch_queue)
    return engine.pool.free_queue.count(block) + held + deferred


def has_own_kv(engine: Engine, r: int) -> bool:
    block = engine.requests[r].block
    return block is not None and engine.pool.blocks[block] == Block(kv=prompt_of(r))


def has_computed(engine: Engine, r: int) -> bool:
    """Whether the next pass to run this request attends to KV that must be there already."""
    for batch in engine.batch_queue:
        if _is_live(batch.work[r]):
            return batch.work[r].start > 0
    return engine.requests[r].status is Status.RUNNING and engine.requests[r].computed_chunks > 0


def work_harms_nobody(engine: Engine, r: int, defers_frees: bool) -> bool:
    """With async scheduling: a batch writes this request's own block, or one that is not in use."""
    return all(
        implies(_is_live(batch.work[r]), batch.work[r].block == engine.requests[r].block)
        and implies(
            batch.work[r].is_stale, _is_unused(engine, place, batch.work[r].block, defers_frees)
        )
        for place, batch in enumerate(engine.batch_queue)
    )


def _is_unused(engine: Engine, place: int, block: int | None, defers_frees: bool) -> bool:
    if block is None:
        return False
    if defers_frees:
        return any(batch.deferred_frees[block] for batch in engine.batch_queue[place:])
    oldest, newest = engine.batch_queue
    return all(
        place == 0
        and not _is_live(oldest.work[r])
        and _is_live(newest.work[r])
        and newest.work[r].start == 0
        for r in IDS
        if engine.requests[r].block == block
    )


def _is_live(work: Work) -> bool:
    return work.block is not None and not work.is_stale
