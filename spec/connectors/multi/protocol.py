"""MultiConnector's handlers for the frame, from those of its children."""

from model import require
from spec.connectors.multi.connector import OFFLOADING, D
from spec.connectors.multi.settings import HANDSHAKE_BEATS_IDLENESS
from spec.connectors.multi.state import Child, State
from spec.connectors.nixl_pull import network
from spec.connectors.nixl_pull.prefill import P
from spec.connectors.nixl_pull.state import Handshake, Recv
from spec.connectors.offloading import copier, steps
from spec.frame.protocol import Protocol, View
from spec.vllm import engine_core
from spec.vllm.engine import Role


class Multi(Protocol):
    roles = (P, D)
    skips_idle_steps = False
    keeps_kv = True

    def peers_are_idle(self, s: State) -> bool:
        return not OFFLOADING.has_pending_push_work(s)

    def is_clean(self, s: State) -> bool:
        is_unchosen = all(child is Child.NONE for child in s.chosen)
        return s.is_clean and s.offloading.is_clean and is_unchosen

    def has_wasted_kv(self, s: State) -> bool:
        return steps.has_wasted_kv(s, s.decode)

    def begin_step(self, s: State, role: Role) -> None:
        steps.begin_step(s, role, OFFLOADING)
        # This only orders the two: the handshake can end now, and D's step can then be taken.
        require(not (HANDSHAKE_BEATS_IDLENESS and is_idle_in_handshake(s)))

    def end_step(self, s: State, role: Role) -> None:
        steps.end_step(s, role, OFFLOADING)

    def view(self, s: State) -> View:
        return super().view(s) | network.view(s) | copier.view(s)


PROTOCOL = Multi()


def is_idle_in_handshake(s: State) -> bool:
    """Whether D has run out of work while a release waits for a handshake that is under way."""
    is_unsent = any(pull.ready is Recv.RELEASE for pull in s.pulls)
    return is_unsent and s.handshake is Handshake.PENDING and not engine_core.has_work(s, D)
