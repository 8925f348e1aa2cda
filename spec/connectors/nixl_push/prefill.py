"""P's scheduler half, and its worker's main thread: push_scheduler.py and push_worker.py."""

from model import cover, say
from spec.connectors.nixl_pull.components import BASE_WORKER
from spec.connectors.nixl_push.components import PUSH_SCHEDULER, PUSH_WORKER
from spec.connectors.nixl_push.phases import phase_of
from spec.connectors.nixl_push.settings import (
    BEATS_MATCH_BASE_ID,
    CANCEL_RELEASES_HANDLE,
    CANCELS,
    EXPIRES_LEASES,
    EXPIRY_SCANS_ALL,
    FAILED_WRITE_IS_A_RECV,
    IS_CONCURRENT,
    LACKS_TRANSFER_ID,
    NOTIFS_BEFORE_EXPIRY,
    REFUSES_FAILED_WRITES,
    RENEWS_LEASE,
    REPORTS_EVERY_WRITE,
    REPORTS_WRITES,
    TRACKS_PUSHES,
)
from spec.connectors.nixl_push.state import (
    LEASE,
    LEASE_EXTENSION,
    TICK_SECONDS,
    Changes,
    Push,
    Queued,
    State,
    Transfer,
)
from spec.frame.children import source_of
from spec.frame.pair import prefill_of
from spec.frame.sizes import NAMES, REQUESTS
from spec.vllm import metadata
from spec.vllm.components import ITS_SCHEDULER, ITS_WORKER
from spec.vllm.engine import Connector, Role


def writer_is_awake(s: State) -> bool:
    """P's writer polls while it has blocks that await a registration, and always for cancels."""
    return (
        CANCELS or s.p_worker.is_woken or any(push.queued is Queued.UNMATCHED for push in s.pushes)
    )


def has_unread(s: State) -> bool:
    return any(
        each.heartbeat or each.registration is not None or (CANCELS and each.cancel)
        for each in s.unread
    )


class Producer(Connector):
    queues_metadata = True

    def update_state_after_alloc(self, s: State, r: int) -> None:
        s.holds[r].changes[-1].in_batch = True

    def request_finished(self, s: State, r: int, normally: bool) -> bool:
        pins = normally and not LACKS_TRANSFER_ID
        if pins:
            say(
                "P",
                f"pins {NAMES[r]}'s block for {LEASE * TICK_SECONDS} s",
                at=PUSH_SCHEDULER.request_finished,
                to="router",
            )
            s.holds[r].changes[-1].need_send = True
        else:
            s.holds[r].changes[-1].not_processed = True
        if normally and not pins:
            say(
                "P",
                f"drops the KV of {NAMES[r]}, which has no transfer_id",
                at=PUSH_SCHEDULER.request_finished,
                to="router",
            )
        if normally:
            s.routes[r].receive_params(None)  # D has no use for P's block ids.
        return pins

    def build_connector_meta(self, s: State, place: int) -> None:
        for hold in s.holds:
            metadata.send(hold.changes, place, Changes())

    def start_load_kv(self, s: State) -> None:
        for r, hold in enumerate(s.holds):
            changes = hold.changes[0]
            hold.to_process = (hold.to_process or changes.in_batch) and not changes.not_processed
            if changes.need_send:
                hold.lease = LEASE
                s.pushes[r] = Push(queued=Queued.IN_INBOX, source=s.prefill.requests[r].block)
            metadata.consume(hold.changes, Changes())
        if not NOTIFS_BEFORE_EXPIRY:
            self._reap_expired_send_leases(s)

    def get_transfer_results(self, s: State) -> None:
        s.p_worker.is_woken = True
        for r in REQUESTS:
            if s.forwarded[r].heartbeat:
                s.forwarded[r].heartbeat = False
                self._handle_heartbeat(s, r)
            if CANCELS and s.forwarded[r].cancel:
                s.forwarded[r].cancel = False
                self._handle_cancel(s, r)
        if FAILED_WRITE_IS_A_RECV and s.has_failed_recv:
            say(
                "P",
                "asserts: the request whose write failed is not in _recving_metadata",
                at=BASE_WORKER.get_transfer_results,
            )
            s.history.crashed = True
            return
        if NOTIFS_BEFORE_EXPIRY:
            self._reap_expired_send_leases(s)
        for r, push in enumerate(s.pushes):
            if push.transfer in (Transfer.DONE, Transfer.ERR):
                self._end_write(s, r)

    def _handle_cancel(self, s: State, r: int) -> None:
        push = s.pushes[r]
        if CANCEL_RELEASES_HANDLE and push.transfer is Transfer.PROC:
            say("P", f"releases the handle of {NAMES[r]}'s write", by=ITS_WORKER)
            push.transfer, s.holds[r].refusal = Transfer.ABANDONED, Queued.DEFERRED
        if s.holds[r].lease is not None and push.transfer in (Transfer.NONE, Transfer.ABANDONED):
            say("P", f"ends {NAMES[r]}'s lease, since D has cancelled it", by=ITS_WORKER)
            self._report_sent(s, r)

    def _handle_heartbeat(self, s: State, r: int) -> None:
        hold = s.holds[r]
        if hold.lease is None:
            return
        if IS_CONCURRENT and not BEATS_MATCH_BASE_ID:
            say(
                "P",
                f"ignores a heartbeat, which has the router's id for {NAMES[r]}",
                at=BASE_WORKER._handle_heartbeat,
            )
            s.ignored_heartbeat[r] |= 0 < hold.lease < LEASE_EXTENSION
        elif RENEWS_LEASE and source_of(r) == r:
            say("P", f"renews {NAMES[r]}'s lease", at=BASE_WORKER._handle_heartbeat)
            hold.lease = max(hold.lease, LEASE_EXTENSION)

    def _has_expired(self, s: State, r: int) -> bool:
        """Requests finish, and so enter _reqs_to_send, in the order of their names."""
        is_behind = not EXPIRY_SCANS_ALL and any(s.holds[older].lease for older in range(r))
        is_held = TRACKS_PUSHES and s.pushes[r].transfer is not Transfer.NONE
        return EXPIRES_LEASES and s.holds[r].lease == 0 and not (is_behind or is_held)

    def _reap_expired_send_leases(self, s: State) -> None:
        for r in REQUESTS:
            if self._has_expired(s, r):
                cover("the lease expires", phase_of(s, r))
                say(
                    "P",
                    f"expires {NAMES[r]}'s lease, and does not tell D",
                    at=PUSH_WORKER._reap_expired_send_leases,
                    to=ITS_SCHEDULER,
                )
                self._report_sent(s, r)

    def _end_write(self, s: State, r: int) -> None:
        has_failed = s.pushes[r].transfer is Transfer.ERR
        say(
            "P",
            f"sees that the write of {NAMES[r]} has {'failed' if has_failed else 'ended'}",
            at=PUSH_WORKER.get_transfer_results,
        )
        reader = s.pushes[r].reader
        if REFUSES_FAILED_WRITES and has_failed and reader is not None:
            s.holds[reader].refusal = Queued.DEFERRED
        s.pushes[r] = Push()
        s.has_failed_recv |= FAILED_WRITE_IS_A_RECV and has_failed
        is_wanted = (
            REPORTS_WRITES and s.holds[r].to_process and (REFUSES_FAILED_WRITES or not has_failed)
        )
        if is_wanted or REPORTS_EVERY_WRITE:
            self._report_sent(s, r)

    def _report_sent(self, s: State, r: int) -> None:
        s.holds[r].to_process, s.holds[r].lease, s.holds[r].evicts = False, None, True
        s.prefill.output[r].finished_sending, s.ignored_heartbeat[r] = True, False

    def has_news(self, s: State) -> bool:
        return (
            s.has_failed_recv
            or (has_unread(s) and not writer_is_awake(s))
            or any(
                s.forwarded[r].heartbeat
                or (CANCELS and s.forwarded[r].cancel)
                or s.pushes[r].transfer in (Transfer.DONE, Transfer.ERR)
                or self._has_expired(s, r)
                for r in REQUESTS
            )
        )


P = Role("P", "prefill", prefill_of, REQUESTS, Producer())
