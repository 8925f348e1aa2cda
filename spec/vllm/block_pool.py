"""vLLM's BlockPool without prefix caching: a freed block keeps its KV until it is reused."""

from typing import Annotated

from model import Record, Size
from spec.frame.sizes import BLOCKS, BlockId, RequestId
from spec.vllm.switches import FREED_BLOCKS_FIRST


class Block(Record):
    kv: RequestId | None = None  # whose prompt it holds; None for anyone else's, or nobody's
    dangling: bool = False  # copied from a block that its request had lost


class BlockPool(Record):
    blocks: Annotated[list[Block], Size(BLOCKS)]
    free_queue: Annotated[list[BlockId | None], Size(BLOCKS)]

    def fill(self, count: int) -> None:
        for block in range(count):
            self.free_queue[block] = block

    @property
    def has_free_block(self) -> bool:
        return self.free_queue[0] is not None

    def has_free_blocks(self, count: int) -> bool:
        return count == 0 or (count <= BLOCKS and self.free_queue[count - 1] is not None)

    def get_new_block(self) -> int | None:
        block = self.free_queue[0]
        self.free_queue = [*self.free_queue[1:], None]
        return block

    def free_block(self, block: int | None) -> None:
        if block is not None and FREED_BLOCKS_FIRST:
            self.free_queue = [block, *self.free_queue[:-1]]
        elif block is not None:
            self.free_queue[min(BLOCKS - self.free_queue.count(None), BLOCKS - 1)] = block

    def overwrite_free_blocks(self) -> None:
        for block in range(BLOCKS):
            if block in self.free_queue:
                self.blocks[block] = Block()
