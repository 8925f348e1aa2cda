"""NixlConnector on D: both schedulers and both workers of vLLM's nixl package."""

from model import say
from spec.engine import Connector, Engine, Match, Role
from spec.nixl_pull.settings import (
    ABORT_SENDS_RELEASE,
    BACKGROUND_HANDSHAKE,
    FAILURE_POLICY,
    HEARTBEATS,
    RELEASE_KEEPS_METADATA,
    SURVIVES_FAILED_READ,
)
from spec.nixl_pull.state import (
    LEASE_EXTENSION,
    LEASE_SAFETY_MARGIN,
    Handshake,
    Recv,
    State,
    Transfer,
)
from spec.sizes import IDS, NAMES, prompt_of


class Consumer(Connector):
    def on_new_request(self, s: State, r: int) -> None:
        lease = s.remote_leases[prompt_of(r)]
        s.pulls[r].do_remote_prefill = True
        s.pulls[r].heartbeats = lease.in_heartbeat = lease.is_new = HEARTBEATS

    def _stop_heartbeat(self, s: State, r: int) -> None:
        """This stops them for P's id, even if another request on D has the same one."""
        if s.pulls[r].heartbeats:
            lease = s.remote_leases[prompt_of(r)]
            s.pulls[r].heartbeats = lease.in_heartbeat = lease.is_new = False

    def get_num_new_matched_tokens(self, s: State, r: int) -> Match:
        return Match.ASYNC_HIT  # No request is looked up after its parameters have been used.

    def update_state_after_alloc(self, s: State, r: int) -> None:
        s.pulls[r].need_recv = Recv.READ
        s.pulls[r].do_remote_prefill = False

    def request_finished(self, s: State, r: int, normally: bool) -> bool:
        self._stop_heartbeat(s, r)
        if normally:
            say("D", f"finishes {NAMES[r]} with no error")
        if s.pulls[r].do_remote_prefill:
            s.pulls[r].need_recv = Recv.RELEASE if ABORT_SENDS_RELEASE else Recv.NONE
            s.pulls[r].do_remote_prefill = False
        return False

    def update_connector_output(self, s: State, r: int) -> None:
        if s.decode.output[r].finished_recving:
            self._stop_heartbeat(s, r)

    def start_load_kv(self, s: State) -> None:
        self._send_heartbeats(s)
        for r, pull in enumerate(s.pulls):
            if pull.need_recv is Recv.READ:
                pull.local_block = s.decode.requests[r].block
            pull.is_stranded |= RELEASE_KEEPS_METADATA and pull.need_recv is Recv.RELEASE
            if pull.need_recv is not Recv.NONE:
                self._ensure_handshake(s)
                if pull.need_recv is Recv.RELEASE and s.handshake is not Handshake.DONE:
                    say("D", f"queues the release of {NAMES[r]} behind the handshake")
                pull.ready, pull.need_recv = pull.need_recv, Recv.NONE
            if s.handshake is Handshake.DONE:
                self._read_blocks_for_req(s, r)

    def _ensure_handshake(self, s: State) -> None:
        if s.handshake is Handshake.NONE:
            say("D", "starts a handshake with P")
            s.handshake = Handshake.PENDING if BACKGROUND_HANDSHAKE else Handshake.DONE

    def _send_heartbeats(self, s: State) -> None:
        """A round covers every request. Between rounds, only a new request gets one."""
        is_round = s.heartbeat_is_due and any(lease.in_heartbeat for lease in s.remote_leases)
        for r, lease in enumerate(s.remote_leases):
            if lease.is_new or (is_round and lease.in_heartbeat):
                self._ensure_handshake(s)
                if s.handshake is Handshake.DONE:
                    s.in_flight[r].heartbeat = True
                    self._record_heartbeat_sent(s, r)
            lease.is_new = False
        s.heartbeat_is_due &= not is_round

    def _record_heartbeat_sent(self, s: State, r: int) -> None:
        lease = s.remote_leases[r]
        if LEASE_SAFETY_MARGIN <= lease.deadline < LEASE_EXTENSION:
            say("D", f"sends a heartbeat, and counts {NAMES[r]}'s lease as renewed")
            lease.deadline = LEASE_EXTENSION

    def _is_remote_read_expired(self, s: State, r: int) -> bool:
        return HEARTBEATS and s.remote_leases[prompt_of(r)].deadline <= LEASE_SAFETY_MARGIN

    def _read_blocks_for_req(self, s: State, r: int) -> None:
        pull = s.pulls[r]
        if pull.ready is Recv.RELEASE:
            say("D", f"sends the release of {NAMES[r]}")
            s.in_flight[prompt_of(r)].release = True
        elif pull.ready is Recv.READ and self._is_remote_read_expired(s, r):
            say("D", f"declines to read {NAMES[r]}: the lease is nearly over")
            pull.transfer = Transfer.ERR
        elif pull.ready is Recv.READ:
            say("D", f"posts the read of {NAMES[r]}")
            pull.transfer = Transfer.PROC
        pull.ready = Recv.NONE

    def get_transfer_results(self, s: State) -> None:
        for r, pull in enumerate(s.pulls):
            if pull.transfer is Transfer.ERR and not SURVIVES_FAILED_READ:
                say("D", f"raises: the read of {NAMES[r]} has failed")
                s.history.crashed = True
            elif pull.transfer in (Transfer.DONE, Transfer.ERR):
                failed = pull.transfer is Transfer.ERR or self._is_remote_read_expired(s, r)
                say("D", f"reports {NAMES[r]} as {'failed' if failed else 'received'}")
                s.decode.output[r].finished_recving = True
                s.decode.output[r].failed_recving = failed
                pull.transfer, pull.local_block = Transfer.NONE, None

    def has_news(self, s: State) -> bool:
        return any(
            lease.is_new or (lease.in_heartbeat and s.heartbeat_is_due) for lease in s.remote_leases
        ) or any(
            pull.transfer in (Transfer.DONE, Transfer.ERR)
            or (pull.ready is not Recv.NONE and s.handshake is Handshake.DONE)
            for pull in s.pulls
        )


def _engine(s: State) -> Engine:
    return s.decode


D = Role("D", "decode", _engine, IDS, Consumer(), FAILURE_POLICY == "recompute")
