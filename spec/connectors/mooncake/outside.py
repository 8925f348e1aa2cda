"""What lockstep compares with the real engines after each step."""

from model import view
from spec.connectors.mooncake.decode import D
from spec.connectors.mooncake.prefill import P
from spec.connectors.mooncake.state import Stage, State
from spec.frame.outside import View, engine_view
from spec.frame.sizes import NAMES


@view
def engines_and_network(s: State) -> View:
    seen = engine_view(s, P) | engine_view(s, D)
    seen["network.pulls"] = [NAMES[r] for r, p in enumerate(s.pulls) if p.stage is Stage.QUEUED]
    seen["network.writes"] = sorted(
        NAMES[pull.source]
        for pull in s.pulls
        if pull.source is not None and pull.target is not None
    )
    seen["prefill.transfers"] = [
        NAMES[transfer]
        for transfer, send in enumerate(s.sends)
        if send.has_entry or send.expired_ticks_left is not None
    ]
    return seen
