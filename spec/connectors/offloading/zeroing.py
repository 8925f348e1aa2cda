"""The model runner's zeroing of the blocks that a step has allocated."""

from model import say
from spec.frame.sizes import BLOCKS
from spec.vllm.block_pool import Block
from spec.vllm.components import GPU_WORKER
from spec.vllm.engine import Engine, Status


def is_new(engine: Engine, block: int | None) -> bool:
    """Whether new_block_ids_to_zero has it. The scheduler leaves out the block of a load."""
    return block is not None and any(
        block in each.output_blocks or (block == each.block and not each.computed_chunks)
        for each in engine.requests
        if each.status is Status.RUNNING
    )


def zero_new_blocks(name: str, engine: Engine) -> None:
    for block in range(BLOCKS):
        if is_new(engine, block):
            say(name, "zeroes a new block", at=GPU_WORKER.execute_model)
            engine.pool.blocks[block] = Block()
