"""NixlConnector on D: both schedulers and both workers of vLLM's nixl package.

D's ranks get the same metadata at the same moment, so only their handles tell them apart.
"""

from model import cover, say, signal
from spec.connectors.nixl_pull.components import BASE_WORKER, PULL_WORKER
from spec.connectors.nixl_pull.phases import phase_of
from spec.connectors.nixl_pull.settings import (
    ABORT_RELEASES_HANDLE,
    ABORT_SENDS_RELEASE,
    ASSERTS_METADATA,
    BACKGROUND_HANDSHAKE,
    BEATS_ON_ARRIVAL,
    CHECKS_LEASE,
    D_RANKS,
    DEFERS_LOADS,
    FAILURE_AWAITS_HANDLES,
    FORGETS_DEAD_PEER,
    HANDLES_STICK,
    HEARTBEATS,
    MARKS_RENEWALS,
    NAMES_REMOTE_REQUEST,
    NOTIFS_FAIL,
    PARAMS_SERVE_ONCE,
    PEERS_DIE,
    POSTS_FAIL,
    PREFIX_HIT,
    RELEASE_KEEPS_METADATA,
    REPEATS_HEARTBEATS,
    STEPS_UNTIL_RELEASED,
    SURVIVES_FAILED_NOTIF,
    SURVIVES_FAILED_READ,
)
from spec.connectors.nixl_pull.state import (
    HANDLES,
    LEASE,
    LEASE_EXTENSION,
    LEASE_SAFETY_MARGIN,
    Handshake,
    Peers,
    Recv,
    State,
    Transfer,
    handles_of,
)
from spec.frame import router
from spec.frame.children import source_of
from spec.frame.failure_policy import RECOMPUTES
from spec.frame.pair import decode_of
from spec.frame.sizes import IDS, MAX_TOKENS, NAMES, REQUESTS, prompt_of
from spec.vllm import metadata
from spec.vllm.components import ITS_SCHEDULER, ITS_WORKER, SCHEDULER
from spec.vllm.engine import Connector, Match, Report, Role
from spec.vllm.switches import FINISHES_UNALLOCATED

_RANKS = [f"D rank {rank}" for rank in range(D_RANKS)] if D_RANKS > 1 else ["D"]


def p_is_gone(s: State) -> bool:
    return PEERS_DIE and s.peers in (Peers.P_IS_GONE, Peers.P_IS_FORGOTTEN)


def AbortInDecodeQueue(s: State) -> bool:
    """A witness, for `sometimes` in a spec that has this connector. So is the next."""
    return any(
        (pull.need_recv[-1] is Recv.RELEASE and not s.decode.requests[r].is_live)
        or (pull.do_remote_prefill and s.decode.aborts_queue[r])
        or (not ABORT_SENDS_RELEASE and _has_left_no_trace(s, r))
        for r, pull in enumerate(s.pulls)
    )


def _has_left_no_trace(s: State, r: int) -> bool:
    """Whether D has ended the request with no read and no release, or has died in the attempt."""
    if s.history.crashed:
        return not FINISHES_UNALLOCATED and s.pulls[r].do_remote_prefill
    source = source_of(r)
    is_released = any(s.in_flight[source].releases) or any(s.unread[source].releases)
    is_over = s.routes[source].stage is router.Stage.AT_DECODE and not s.decode.knows(r)
    was_sent = r in REQUESTS or s.routes[source].retried
    is_held = s.prefill.requests[source].awaits_sending
    is_released |= s.prefill.output[source].finished_sending
    return was_sent and is_over and is_held and not (is_released or s.pulls[r].is_reading)


def AbortBeforeHandshake(s: State) -> bool:
    return AbortInDecodeQueue(s) and s.handshake is not Handshake.DONE


def send_release(s: State, r: int, handle: int) -> None:
    named = source_of(r) if NAMES_REMOTE_REQUEST else prompt_of(r)
    signal(f"decode sends release {NAMES[named]}")
    s.in_flight[named].releases[handle] = not p_is_gone(s)


def _send_notif_raises(s: State, named: list[bool]) -> bool:
    """`named` says which of P's requests the notification is about."""
    refused = s.refused_notif
    is_refused = NOTIFS_FAIL and refused is not None and named[refused]
    if is_refused:
        s.refused_notif = None
        for r in IDS:
            s.history.record_fault(r, r in REQUESTS and named[source_of(r)])
    return is_refused or (PEERS_DIE and s.is_reset and any(named))


class Consumer(Connector):
    queues_metadata = True

    # The scheduler half

    def on_new_request(self, s: State, r: int) -> None:
        lease = s.remote_leases[source_of(r)]
        if PARAMS_SERVE_ONCE and (lease.in_heartbeat or lease.served > 0):
            say(
                "D",
                f"has seen these parameters, and will prefill {NAMES[r]} itself",
                by=ITS_SCHEDULER,
            )
            return
        s.pulls[r].do_remote_prefill = True
        s.pulls[r].heartbeats = lease.in_heartbeat = HEARTBEATS
        lease.beats[-1] = HEARTBEATS and BEATS_ON_ARRIVAL

    def _stop_heartbeat(self, s: State, r: int) -> None:
        """This stops them for P's id, even if another request on D has the same one."""
        if s.pulls[r].heartbeats:
            lease = s.remote_leases[source_of(r)]
            s.pulls[r].heartbeats = lease.in_heartbeat = lease.beats[-1] = False
            if PARAMS_SERVE_ONCE:
                lease.served = LEASE

    def get_num_new_matched_tokens(self, s: State, r: int) -> Match:
        """The parameters are used once, so a preempted request is recomputed."""
        if not s.pulls[r].do_remote_prefill:
            return Match.MISS
        return Match.CACHED if PREFIX_HIT == "full" else Match.ASYNC_HIT

    def update_state_after_alloc(self, s: State, r: int) -> None:
        self.use_params(s, r, has_external_tokens=PREFIX_HIT != "full")

    def use_params(self, s: State, r: int, has_external_tokens: bool) -> None:
        if s.pulls[r].do_remote_prefill:
            s.pulls[r].need_recv[-1] = Recv.READ if has_external_tokens else Recv.RELEASE
            s.pulls[r].do_remote_prefill = False

    def request_finished(self, s: State, r: int, normally: bool) -> bool:
        self._stop_heartbeat(s, r)
        router.end_on_decode(s, r, normally)
        if normally:
            say("D", f"finishes {NAMES[r]} with no error", at=SCHEDULER.update_from_output)
        if s.pulls[r].do_remote_prefill:
            s.pulls[r].need_recv[-1] = Recv.RELEASE if ABORT_SENDS_RELEASE else Recv.NONE
            s.pulls[r].do_remote_prefill = False
        return False

    def update_connector_output(self, s: State, r: int) -> None:
        self._stop_heartbeat(s, r)

    def build_connector_meta(self, s: State, place: int) -> None:
        """A round of heartbeats covers every request. Between rounds, only a new one gets one."""
        is_round = s.heartbeat_is_due and any(lease.in_heartbeat for lease in s.remote_leases)
        s.heartbeat_is_due &= not is_round
        for r, lease in enumerate(s.remote_leases):
            lease.beats[-1] |= is_round and lease.in_heartbeat and REPEATS_HEARTBEATS
            if MARKS_RENEWALS and lease.beats[-1] and s.handshake is Handshake.DONE:
                self._cover_heartbeat(s, r, is_round)
            metadata.send(lease.beats, place, False)
        for pull in s.pulls:
            metadata.send(pull.need_recv, place, Recv.NONE)
            pull.was_rejected = False
        for rejection in s.rejections:
            metadata.send(rejection.need_recv, place, False)

    def has_pending_push_work(self, s: State) -> bool:
        return STEPS_UNTIL_RELEASED and (
            any(pull.ready is Recv.RELEASE for pull in s.pulls)
            or any(rejection.is_ready for rejection in s.rejections)
        )

    def _cover_heartbeat(self, s: State, r: int, is_round: bool) -> None:
        """At the margin, it alone decides whether D trusts a read in this same step."""
        deadline = s.remote_leases[r].deadline
        if deadline == LEASE_SAFETY_MARGIN and is_round:
            cover("a round of heartbeats comes just in time", phase_of(s, r))
        elif deadline == LEASE_SAFETY_MARGIN:
            cover("a first heartbeat comes just in time", phase_of(s, r))
        elif deadline < LEASE_SAFETY_MARGIN:
            cover("a heartbeat comes too late", phase_of(s, r))

    # The worker half

    def start_load_kv(self, s: State) -> None:
        self._send_heartbeats(s)
        for r, pull in enumerate(s.pulls):
            recv = pull.need_recv[0]
            metadata.consume(pull.need_recv, Recv.NONE)
            if recv is Recv.READ:
                pull.local_block = s.decode.requests[r].block
            pull.is_stranded |= RELEASE_KEEPS_METADATA and recv is Recv.RELEASE
            if recv is not Recv.NONE:
                if PEERS_DIE and s.peers is Peers.P_IS_FORGOTTEN:
                    cover("D needs the P that it has forgotten", phase_of(s, r))
                self._ensure_handshake(s)
                if recv is Recv.RELEASE and s.handshake is not Handshake.DONE:
                    say(
                        "D",
                        f"queues the release of {NAMES[r]} behind the handshake",
                        at=BASE_WORKER._background_nixl_handshake,
                    )
                pull.ready = recv
            if s.handshake is Handshake.DONE:
                self._read_blocks_for_req(s, r)
        for r, rejection in enumerate(s.rejections):
            if rejection.need_recv[0]:
                self._ensure_handshake(s)
                rejection.is_ready = True
                s.pulls[r].is_stranded |= RELEASE_KEEPS_METADATA
            metadata.consume(rejection.need_recv, False)
            if rejection.is_ready and s.handshake is Handshake.DONE:
                rejection.is_ready = False
                self._send_bare_release(s, r)
        if PEERS_DIE and FORGETS_DEAD_PEER:
            self._cleanup_remote_engines(s)

    def _ensure_handshake(self, s: State) -> None:
        if s.handshake is Handshake.NONE:
            say("D", "starts a handshake with P", at=BASE_WORKER._ensure_handshake, to="nixl")
            s.handshake = Handshake.PENDING if BACKGROUND_HANDSHAKE else Handshake.DONE

    def _send_heartbeats(self, s: State) -> None:
        """One notification names them all. D does not count it if nixl refuses it."""
        named = [lease.beats[0] for lease in s.remote_leases]
        if any(named):
            self._ensure_handshake(s)
        is_sent = s.handshake is Handshake.DONE
        if is_sent and _send_notif_raises(s, named):
            say(
                "nixl",
                "refuses a heartbeat",
                at=BASE_WORKER._send_heartbeats,
                by="nixl",
                to="D worker",
            )
            is_sent = False
        for r, lease in enumerate(s.remote_leases):
            if lease.beats[0] and is_sent:
                self.signal_heartbeat(r)
                s.in_flight[r].heartbeat = not p_is_gone(s)
                self._record_heartbeat_sent(s, r)
            metadata.consume(lease.beats, False)

    def signal_heartbeat(self, r: int) -> None:
        signal(f"decode sends heartbeat {NAMES[r]}")

    def _record_heartbeat_sent(self, s: State, r: int) -> None:
        lease = s.remote_leases[r]
        if LEASE_SAFETY_MARGIN <= lease.deadline < LEASE_EXTENSION:
            say(
                "D",
                f"sends a heartbeat, and counts {NAMES[r]}'s lease as renewed",
                at=BASE_WORKER._send_heartbeats,
                to="nixl",
            )
            lease.deadline = LEASE_EXTENSION

    def _is_remote_read_expired(self, s: State, r: int) -> bool:
        return CHECKS_LEASE and s.remote_leases[source_of(r)].deadline <= LEASE_SAFETY_MARGIN

    def _send_bare_release(self, s: State, r: int) -> None:
        if _send_notif_raises(s, [each == source_of(r) for each in REQUESTS]):
            cover("nixl refuses the release", phase_of(s, r))
            say(
                "nixl",
                f"refuses the release of {NAMES[r]}"
                + ", and D raises" * (not SURVIVES_FAILED_NOTIF),
                at=PULL_WORKER._read_blocks,
                by="nixl",
                to="D worker",
            )
            s.history.crashed |= not SURVIVES_FAILED_NOTIF
        else:
            say("D", f"sends the release of {NAMES[r]}", at=PULL_WORKER._read_blocks, to="nixl")
            for handle in HANDLES:
                send_release(s, r, handle)

    def _read_blocks_for_req(self, s: State, r: int) -> None:
        pull = s.pulls[r]
        if pull.ready is not Recv.NONE and PEERS_DIE and s.is_invalid:
            say(
                "D",
                f"gives up on {NAMES[r]}: P has disconnected",
                at=PULL_WORKER._read_blocks_for_req,
            )
            if pull.ready is Recv.READ:
                pull.transfers = [Transfer.ERR for _ in HANDLES]
        elif pull.ready is Recv.RELEASE:
            self._send_bare_release(s, r)
        elif pull.ready is Recv.READ and self._is_remote_read_expired(s, r):
            cover("D declines the read", phase_of(s, r))
            say(
                "D",
                f"declines to read {NAMES[r]}: the lease is nearly over",
                at=PULL_WORKER._is_remote_read_expired,
            )
            pull.transfers = [Transfer.ERR for _ in HANDLES]
        elif pull.ready is Recv.READ and PEERS_DIE and s.is_reset:
            cover("the read finds the connection reset", phase_of(s, r))
            say(
                "nixl",
                f"refuses the read of {NAMES[r]}: P has disconnected",
                at=PULL_WORKER._read_blocks,
                by="nixl",
                to="D worker",
            )
            pull.transfers = [Transfer.DISCONNECTED for _ in HANDLES]
            s.is_disconnected |= FORGETS_DEAD_PEER
        elif pull.ready is Recv.READ:
            say("D", f"posts the read of {NAMES[r]}", at=PULL_WORKER._read_blocks, to="nixl")
            posted = Transfer.DISCONNECTED if p_is_gone(s) else Transfer.PROC
            pull.transfers = [posted for _ in HANDLES]
            if POSTS_FAIL and s.refuses_post:
                say(
                    "nixl",
                    "refuses the first handle",
                    at=PULL_WORKER._read_blocks,
                    by="nixl",
                    to="D worker",
                )
                s.refuses_post, pull.transfers[0] = False, Transfer.ERR
                s.history.record_fault(r)
                for unposted in handles_of(0, D_RANKS)[1:] if FAILURE_AWAITS_HANDLES else []:
                    pull.transfers[unposted] = Transfer.NONE
        pull.ready = Recv.NONE

    def _cleanup_remote_engines(self, s: State) -> None:
        is_busy = any(Transfer.DISCONNECTED in pull.transfers for pull in s.pulls)
        s.is_invalid = s.is_disconnected and is_busy
        if s.is_disconnected and not is_busy:
            say("D", "forgets its handshake with P", at=BASE_WORKER._cleanup_remote_engines)
            s.handshake, s.is_disconnected, s.peers = Handshake.NONE, False, Peers.P_IS_FORGOTTEN

    def get_transfer_results(self, s: State) -> None:
        for r in IDS:
            if ABORT_RELEASES_HANDLE and not s.decode.requests[r].is_live:
                self._abandon_read(s, r)
            for rank in range(D_RANKS):
                self._pop_done_transfers(s, r, rank)

    def _abandon_read(self, s: State, r: int) -> None:
        if s.pulls[r].transfers[0] is Transfer.PROC:
            say(
                "D",
                f"releases the handle of {NAMES[r]}, and reports it as received",
                by=ITS_WORKER,
                to=ITS_SCHEDULER,
            )
            s.pulls[r].transfers[0], s.decode.output[r].finished_recving = Transfer.ABANDONED, True

    def _pop_done_transfers(self, s: State, r: int, rank: int) -> None:
        pull, handles = s.pulls[r], handles_of(rank, D_RANKS)
        has_ended, has_failed = False, pull.failures > 0
        for handle in handles:
            state = pull.transfers[handle]
            has_failed |= state in (Transfer.ERR, Transfer.DISCONNECTED)
            if PEERS_DIE and FORGETS_DEAD_PEER:
                s.is_disconnected |= state is Transfer.DISCONNECTED
            if state in (Transfer.DONE, Transfer.ERR, Transfer.DISCONNECTED):
                pull.transfers[handle], has_ended = Transfer.NONE, True
            elif HANDLES_STICK and state is Transfer.STUCK:
                say(
                    "D",
                    f"cannot release the handle of {NAMES[r]}, and keeps it for the next poll",
                    at=BASE_WORKER._try_release_xfer_handle,
                )
                pull.transfers[handle] = Transfer.ERR
        is_over = all(pull.transfers[handle] is Transfer.NONE for handle in handles)
        if has_failed and not SURVIVES_FAILED_READ:
            say(
                "D",
                f"raises: the read of {NAMES[r]} has failed",
                at=BASE_WORKER._pop_done_transfers,
            )
            s.history.crashed = True
        elif has_ended and pull.failures and not FAILURE_AWAITS_HANDLES:
            say(
                "D",
                "asserts: " * ASSERTS_METADATA + f"{NAMES[r]} is not in _recving_metadata",
                at=BASE_WORKER.get_transfer_results,
            )
            s.history.crashed |= ASSERTS_METADATA
            pull.failures, pull.local_block, pull.right_parts = 0, None, 0
        elif has_ended and is_over:
            self._report_received(s, r, rank, has_failed or self._is_remote_read_expired(s, r))
        elif len(handles) > 1:
            if has_ended and has_failed and not FAILURE_AWAITS_HANDLES:
                say(
                    "D",
                    f"reports {NAMES[r]} as failed, with its other handle still live",
                    at=BASE_WORKER.get_transfer_results,
                    to=ITS_SCHEDULER,
                )
                s.decode.output[r] = Report(finished_recving=True, failed_recving=True)
            pull.failures = int(has_failed)

    def _report_received(self, s: State, r: int, rank: int, has_failed: bool) -> None:
        """The aggregator waits for every rank's report, but passes on invalid blocks at once."""
        pull, report = s.pulls[r], s.decode.output[r]
        say(
            _RANKS[rank],
            f"reports {NAMES[r]} as {'failed' if has_failed else 'received'}",
            at=BASE_WORKER.get_transfer_results,
            to=ITS_SCHEDULER,
        )
        report.failed_recving |= has_failed
        pull.failures, pull.reports = 0, (pull.reports + 1) % D_RANKS
        if pull.reports == 0:
            report.finished_recving, pull.local_block, pull.right_parts = True, None, 0

    def has_news(self, s: State) -> bool:
        return (
            s.is_disconnected
            or any(
                each.need_recv[-1] or (each.is_ready and s.handshake is Handshake.DONE)
                for each in s.rejections
            )
            or any(
                lease.beats[-1] or (lease.in_heartbeat and s.heartbeat_is_due)
                for lease in s.remote_leases
            )
            or any(
                pull.has_ended_handle
                or pull.need_recv[-1] is not Recv.NONE
                or (pull.ready is not Recv.NONE and s.handshake is Handshake.DONE)
                for pull in s.pulls
            )
        )


D = Role(
    "D",
    "decode",
    decode_of,
    IDS,
    Consumer(),
    recomputes_failed_loads=RECOMPUTES,
    max_tokens=MAX_TOKENS,
    defers_loads=DEFERS_LOADS,
)
