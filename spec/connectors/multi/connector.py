"""multi_connector.py. Neither child holds D's blocks, so there are no extra saves to count off."""

from spec.connectors.multi.nixl import Consumer, Producer
from spec.connectors.multi.settings import COUNTS_OWN_RESERVATION, FIRST
from spec.connectors.multi.state import Child, Recv, State
from spec.connectors.offloading.connector.connector import OffloadingConnector
from spec.connectors.offloading.connector.settings import FAILURE_POLICY
from spec.frame.sizes import REQUESTS
from spec.vllm.engine import Connector, Engine, Match, Role, Status


def _prefill(s: State) -> Engine:
    return s.prefill


def _decode(s: State) -> Engine:
    return s.decode


NIXL, OFFLOADING = Consumer(), OffloadingConnector("D", _decode)
_CHILDREN: list[tuple[Child, Connector]] = [(Child.NIXL, NIXL), (Child.OFFLOADING, OFFLOADING)]
if FIRST == "offloading":
    _CHILDREN.reverse()


class MultiConnector(Connector):
    def on_new_request(self, s: State, r: int) -> None:
        for _, child in _CHILDREN:
            child.on_new_request(s, r)

    def get_num_new_matched_tokens(self, s: State, r: int) -> Match:
        """Every child is asked, and the first hit wins."""
        answer = Match.MISS
        for kind, child in _CHILDREN:
            match = child.get_num_new_matched_tokens(s, r)
            if match is Match.ASK_AGAIN:
                return match
            if answer is Match.MISS and match is not Match.MISS:
                s.chosen[r], answer = kind, match
        if COUNTS_OWN_RESERVATION and s.is_reserved[r] and answer is Match.ASYNC_HIT:
            # This is the scheduler's doing. With one request, its `break` is the same as a skip.
            return answer if s.decode.pool.has_free_blocks(2) else Match.ASK_AGAIN
        return answer

    def update_connector_output(self, s: State, r: int) -> None:
        s.is_reserved[r] |= s.decode.requests[r].failed_recving

    def update_state_after_alloc(self, s: State, r: int) -> None:
        """The others are told of an allocation with no external tokens."""
        s.offloading.admit(r)
        is_loading = s.decode.requests[r].status is Status.WAITING_FOR_REMOTE_KVS
        NIXL.allocated(
            s, r, Recv.READ if is_loading and s.chosen[r] is Child.NIXL else Recv.RELEASE
        )
        if s.chosen[r] is Child.OFFLOADING:
            OFFLOADING.update_state_after_alloc(s, r)

    def request_finished(self, s: State, r: int, normally: bool) -> bool:
        holds_blocks = False
        for _, child in _CHILDREN:
            holds_blocks |= child.request_finished(s, r, normally)
        s.chosen[r], s.is_reserved[r] = Child.NONE, False
        return holds_blocks

    def build_connector_meta(self, s: State, place: int) -> None:
        for _, child in _CHILDREN:
            child.build_connector_meta(s, place)

    def start_load_kv(self, s: State) -> None:
        for _, child in _CHILDREN:
            child.start_load_kv(s)

    def get_transfer_results(self, s: State) -> None:
        """The union of the children's reports, whichever was chosen."""
        OFFLOADING.poll(s, NIXL.has_results(s))
        NIXL.get_transfer_results(s)


P = Role("P", "prefill", _prefill, REQUESTS, Producer())
D = Role("D", "decode", _decode, REQUESTS, MultiConnector(), FAILURE_POLICY == "recompute")
