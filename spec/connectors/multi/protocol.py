"""MultiConnector's handlers for the frame, from those of its children."""

from spec.connectors.multi.connector import OFFLOADING, D
from spec.connectors.multi.state import Child, State
from spec.connectors.nixl_pull import network
from spec.connectors.nixl_pull.prefill import P
from spec.connectors.offloading import copier, steps
from spec.frame.protocol import Protocol, View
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

    def end_step(self, s: State, role: Role) -> None:
        steps.end_step(s, role, OFFLOADING)

    def view(self, s: State) -> View:
        return super().view(s) | network.view(s) | copier.view(s)


PROTOCOL = Multi()
