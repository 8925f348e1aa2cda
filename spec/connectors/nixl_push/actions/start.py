"""The initial states."""

from model import choose, drive, initial
from spec.connectors.nixl_push.settings import D_BLOCKS, ROUTING, WARM
from spec.connectors.nixl_push.state import Handshake, State
from spec.frame.sizes import BLOCKS, CHUNKS


@initial
def start(s: State) -> None:
    """Both engines are idle, and may have met already."""
    s.prefill.pool.fill(BLOCKS)
    s.decode.pool.fill(D_BLOCKS)
    drive("start", prefill_blocks=BLOCKS, decode_blocks=D_BLOCKS, chunks=CHUNKS, routing=ROUTING)
    if WARM or choose((False, True)):
        drive("warm_up")
        s.p_worker.handshake = s.d_worker.handshake = Handshake.DONE
