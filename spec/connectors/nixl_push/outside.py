"""What lockstep compares with the real engines after each step."""

from model import view
from spec.connectors.nixl_push.decode import D
from spec.connectors.nixl_push.prefill import P
from spec.connectors.nixl_push.state import Handshake, State, Transfer
from spec.frame.outside import View, engine_view
from spec.frame.sizes import NAMES


@view
def engines_and_network(s: State) -> View:
    readers = [push.reader for push in s.pushes if push.transfer is Transfer.PROC]
    network: View = {
        "network.handshaking": Handshake.PENDING in (s.p_worker.handshake, s.d_worker.handshake),
        "network.writes": sorted(NAMES[r] for r in readers if r is not None),
    }
    return network | engine_view(s, P) | engine_view(s, D)
