"""multi_connector.py. Neither child holds D's blocks, so there are no extra saves to count off."""

from spec.connectors.multi.settings import (
    COUNTS_OWN_RESERVATION,
    FIRST,
    SENDS_RELEASES,
    UNCHOSEN_REPORTS,
)
from spec.connectors.multi.state import Child, State
from spec.connectors.nixl_pull import state as nixl
from spec.connectors.nixl_pull.decode import Consumer
from spec.connectors.offloading.connector import OffloadingConnector
from spec.frame.failure_policy import RECOMPUTES
from spec.frame.pair import decode_of
from spec.frame.sizes import REQUESTS
from spec.vllm.engine import Connector, Match, Role, Status


class NixlChild(Consumer):
    def signal_heartbeat(self, r: int) -> None:
        """This protocol's rig does not signal them."""

    def _read_blocks_for_req(self, s: nixl.State, r: int) -> None:
        if not SENDS_RELEASES and s.pulls[r].ready is nixl.Recv.RELEASE:
            return
        is_known = s.decode.requests[r].status is not Status.UNKNOWN
        if UNCHOSEN_REPORTS and is_known and s.pulls[r].ready is nixl.Recv.RELEASE:
            s.pulls[r].transfers[0] = nixl.Transfer.DONE
        Consumer._read_blocks_for_req(self, s, r)


NIXL, OFFLOADING = NixlChild(), OffloadingConnector("D", decode_of)
_CHILDREN: list[tuple[Child, Connector]] = [(Child.NIXL, NIXL), (Child.OFFLOADING, OFFLOADING)]
if FIRST == "offloading":
    _CHILDREN.reverse()


class MultiConnector(Connector):
    def on_new_request(self, s: State, r: int) -> None:
        for _, child in _CHILDREN:
            child.on_new_request(s, r)

    def get_num_new_matched_tokens(self, s: State, r: int) -> Match:
        """Every child is asked, and the first hit wins.

        So it does with range_aware: neither child takes a load range, and their hits are as long.
        """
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
        for _, child in _CHILDREN:
            child.update_connector_output(s, r)

    def update_state_after_alloc(self, s: State, r: int) -> None:
        """The others are told of an allocation with no external tokens."""
        s.offloading.admit(r)
        is_loading = s.decode.requests[r].status is Status.WAITING_FOR_REMOTE_KVS
        NIXL.use_params(s, r, has_external_tokens=is_loading and s.chosen[r] is Child.NIXL)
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

    def has_pending_push_work(self, s: State) -> bool:
        return any(child.has_pending_push_work(s) for _, child in _CHILDREN)

    def start_load_kv(self, s: State) -> None:
        for _, child in _CHILDREN:
            child.start_load_kv(s)

    def get_transfer_results(self, s: State) -> None:
        """The union of the children's reports, whichever was chosen."""
        OFFLOADING.poll(s, any(pull.has_ended_handle for pull in s.pulls))
        NIXL.get_transfer_results(s)

    def has_news(self, s: State) -> bool:
        return any(child.has_news(s) for _, child in _CHILDREN)


D = Role("D", "decode", decode_of, REQUESTS, MultiConnector(), RECOMPUTES)
