"""What lockstep compares with the real engines after each step."""

from model import view
from spec.connectors.nixl_pull.decode import D, p_is_gone
from spec.connectors.nixl_pull.prefill import P
from spec.connectors.nixl_pull.settings import PREFIX_HIT
from spec.connectors.nixl_pull.state import HANDLES, Handshake, Peers, State, Transfer
from spec.frame.outside import View, engine_view
from spec.frame.sizes import NAMES


@view
def engines_and_network(s: State) -> View:
    seen: View = {
        "network.handshaking": s.handshake is Handshake.PENDING,
        "network.reads": sorted(
            name + f"/{handle}" * (len(HANDLES) > 1)
            for name, pull in zip(NAMES, s.pulls, strict=False)
            for handle, state in enumerate(pull.transfers)
            if state in (Transfer.PROC, Transfer.HALF)
        ),
    }
    if not p_is_gone(s):
        seen |= _doubled(engine_view(s, P)) if PREFIX_HIT == "partial" else engine_view(s, P)
    if s.peers is not Peers.D_IS_GONE:
        seen |= engine_view(s, D) if PREFIX_HIT == "none" else _with_prefix(engine_view(s, D))
    return seen


def _doubled(seen: View) -> View:
    """P caches nothing, so a block of the model is two there: the prefix and the rest."""
    return {key: 2 * value if type(value) is int else value for key, value in seen.items()}


def _with_prefix(seen: View) -> View:
    """D's cached prefix is one more block, which all share. It is free while none uses it."""
    users = [key for key, value in seen.items() if key.endswith(".blocks") and value]
    free = seen["decode.free_blocks"]
    assert isinstance(free, int)
    return seen | dict.fromkeys(users, 2) | {"decode.free_blocks": free + (not users)}
