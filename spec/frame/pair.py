"""What the protocols with a P and a D share."""

from typing import Protocol

from model import drive, param
from spec.frame.sizes import ASYNC, BLOCKS
from spec.vllm.engine import Cluster, Engine, Status

D_BLOCKS = param("D_BLOCKS", 1, range(1, BLOCKS + 1), "blocks in D's pool; BLOCKS is P's")


class Pair(Cluster, Protocol):
    prefill: Engine
    decode: Engine


def prefill_of(s: Pair) -> Engine:
    return s.prefill


def decode_of(s: Pair) -> Engine:
    return s.decode


def start(s: Pair, prefill_blocks: int = BLOCKS, /, **settings: bool | int | str) -> None:
    """Start both engines, idle. `settings` go to the rig's `start`."""
    s.prefill.pool.fill(prefill_blocks)
    s.decode.pool.fill(D_BLOCKS)
    if ASYNC != "none":
        settings["async_scheduling"] = ASYNC
    drive("start", prefill_blocks=prefill_blocks, decode_blocks=D_BLOCKS, **settings)


def DecodesFromLoadedKV(s: Pair) -> bool:
    """A witness, for `sometimes`."""
    is_running = any(request.status is Status.RUNNING for request in s.decode.requests)
    return is_running and s.decode.in_forward_pass and not s.history.fault
