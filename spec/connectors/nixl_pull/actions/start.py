"""The initial states."""

from model import choose, drive, initial
from spec.connectors.nixl_pull.settings import (
    D_BLOCKS,
    D_RANKS,
    DEFERS_LOADS,
    FAILURE_POLICY,
    P_RANKS,
    PREFIX_HIT,
)
from spec.connectors.nixl_pull.state import Handshake, State
from spec.frame.sizes import ASYNC, BLOCKS, CHUNKS, MAX_TOKENS

# A test names only those that are on.
_MECHANISMS: dict[str, bool | int | str] = {
    keyword: value
    for keyword, value, off in (
        ("prefill_ranks", P_RANKS, 1),
        ("decode_ranks", D_RANKS, 1),
        ("async_scheduling", ASYNC, "none"),
        ("defer_loads", DEFERS_LOADS, False),
        ("prefix_hit", PREFIX_HIT, "none"),
        ("decode_tokens", MAX_TOKENS, 1),
    )
    if value != off
}


@initial
def start(s: State) -> None:
    """Both engines are idle. D may have met P already, and has if it has a prefix from P."""
    s.prefill.pool.fill(BLOCKS)
    s.decode.pool.fill(D_BLOCKS)
    drive(
        "start",
        prefill_blocks=BLOCKS,
        decode_blocks=D_BLOCKS,
        chunks=CHUNKS,
        failure_policy=FAILURE_POLICY,
        **_MECHANISMS,
    )
    if PREFIX_HIT != "none" or choose((False, True)):
        drive("warm_up")
        s.handshake = Handshake.DONE
