"""What lockstep compares with the real engines after each step."""

from model import view
from spec.connectors.ascend_mooncake.decode import D
from spec.connectors.ascend_mooncake.prefill import P
from spec.connectors.ascend_mooncake.state import State
from spec.frame.outside import View, engine_view
from spec.frame.sizes import NAMES


@view
def engines_and_receiver(s: State) -> View:
    seen = engine_view(s, P) | engine_view(s, D)
    if (r := s.receiver.jobs[0]) is not None:
        seen["network.done" if s.receiver.is_sending_done else "network.read"] = NAMES[r]
    return seen
