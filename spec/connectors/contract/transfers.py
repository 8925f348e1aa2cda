"""What a load and a save do to the KV, at the moment when their bytes move."""

from model import say
from spec.connectors.contract.settings import PAIR
from spec.connectors.contract.state import Copy, Hold, State
from spec.frame.sizes import NAMES
from spec.vllm.block_pool import Block


def release(s: State, r: int) -> None:
    """The connector gives back what a hit had reserved: a lock in the cache, or P's blocks."""
    if PAIR:
        if s.holds[r] is Hold.HELD:
            s.holds[r] = Hold.RELEASED
    elif s.entries[r].locks:
        s.entries[r].locks -= 1


def load(s: State, r: int) -> None:
    task, engine = s.tasks[r], s.engines[0]
    assert task.target is not None
    if not (PAIR or s.entries[r].is_stored):
        say("transfer", f"finds nothing to load for {NAMES[r]}")
        task.load = Copy.FAILED
    else:
        is_owner = engine.requests[r].block == task.target
        say(
            "transfer", f"loads {NAMES[r]}" + ("" if is_owner else " into a block that it has lost")
        )
        s.history.use_after_free |= not is_owner
        engine.pool.blocks[task.target] = _source(s, r)
        task.load = Copy.DONE
    release(s, r)


def fail(s: State, r: int) -> None:
    say("transfer", f"fails to load {NAMES[r]}")
    s.tasks[r].load = Copy.FAILED
    s.history.record_fault(r)
    release(s, r)


def _source(s: State, r: int) -> Block:
    if not PAIR:
        return Block(kv=r)
    block = s.routes[r].remote_block
    assert block is not None
    return Block(kv=s.engines[-1].pool.blocks[block].kv)


def save(s: State, r: int) -> None:
    """Reading a free block does no harm, until a forward pass has written it."""
    task = s.tasks[r]
    assert task.source is not None
    is_right = s.engines[0].pool.blocks[task.source].kv == r
    say("transfer", f"saves {NAMES[r]}" if is_right else f"saves other KV under {NAMES[r]}'s key")
    s.history.wrong_kv |= not is_right
    s.entries[r].is_stored, task.source = True, None
