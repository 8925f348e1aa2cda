"""What every protocol's lemmas say of an engine. Inference is slow at counts and ids."""

from spec.block_pool import Block
from spec.engine import Engine, Status
from spec.sizes import BLOCKS, IDS, prompt_of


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
