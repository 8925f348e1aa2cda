"""NixlConnector on P: nixl/pull_scheduler.py, pull_worker.py and base_worker.py."""

from model import cover, say
from spec.connectors.nixl_pull.components import BASE_WORKER, PULL_SCHEDULER, PULL_WORKER
from spec.connectors.nixl_pull.phases import phase_of
from spec.connectors.nixl_pull.settings import (
    ABORT_WITHDRAWS_ID,
    AWAITS_RELEASE,
    CHECKS_LEASE,
    EXPIRY,
    EXPIRY_SCANS_ALL,
    LEASE_SECONDS,
    MARKS_RENEWALS,
    NOTIFS_BEFORE_EXPIRY,
    P_RANKS,
    RENEWS_LEASE,
    TRACKS_IDS,
    WITHDRAWN_LEASE,
)
from spec.connectors.nixl_pull.state import (
    LEASE,
    LEASE_EXTENSION,
    Changes,
    Hold,
    Notifs,
    State,
    Tracking,
    handles_of,
)
from spec.frame.pair import prefill_of
from spec.frame.sizes import NAMES, REQUESTS
from spec.vllm import metadata
from spec.vllm.components import ITS_SCHEDULER
from spec.vllm.engine import Connector, Role

_RANKS = [f"P rank {rank}" for rank in range(P_RANKS)] if P_RANKS > 1 else ["P"]


class Producer(Connector):
    queues_metadata = True

    def update_state_after_alloc(self, s: State, r: int) -> None:
        s.holds[r].changes[-1].in_batch = TRACKS_IDS

    def request_finished(self, s: State, r: int, normally: bool) -> bool:
        if not normally and EXPIRY == "scheduler":
            s.holds[r] = Hold()  # With one owner of the id, there is nobody else to tell.
        elif not normally:
            s.holds[r].changes[-1].not_processed = ABORT_WITHDRAWS_ID
        else:
            say(
                "P",
                f"pins {NAMES[r]}'s block" + f" for {LEASE_SECONDS} s" * (EXPIRY != "never"),
                at=PULL_SCHEDULER.request_finished,
                to="router",
            )
            s.holds[r].changes[-1].need_send = EXPIRY != "never"
            s.remote_leases[r].deadline = LEASE if CHECKS_LEASE else 0
            s.routes[r].receive_params(s.prefill.requests[r].block)
        return normally

    def build_connector_meta(self, s: State, place: int) -> None:
        for hold in s.holds:
            metadata.send(hold.changes, place, Changes())

    def start_load_kv(self, s: State) -> None:
        for r, hold in enumerate(s.holds):
            for tracking in hold.ranks:
                self._apply(s, r, hold.changes[0], tracking)
            if s.history.crashed:
                return
            metadata.consume(hold.changes, Changes())
        if NOTIFS_BEFORE_EXPIRY:
            self.get_transfer_results(s)
        self._reap_expired_send_leases(s)

    def _apply(self, s: State, r: int, changes: Changes, tracking: Tracking) -> None:
        tracking.to_process = (
            tracking.to_process or changes.in_batch
        ) and not changes.not_processed
        if changes.not_processed and WITHDRAWN_LEASE == "asserts" and tracking.lease is not None:
            say(
                "P",
                f"asserts: {NAMES[r]} is aborted, but has a lease",
                at=PULL_WORKER.start_load_kv,
            )
            s.history.crashed = True
        if changes.not_processed and WITHDRAWN_LEASE == "goes":
            tracking.lease = None
        if changes.need_send and tracking.to_process:
            # The next step is scheduled at once, and a worker counts from when it gets that.
            tracking.lease = LEASE

    def _has_expired(self, s: State, r: int, rank: int) -> bool:
        """Requests finish in the order of their names, which is so that of _reqs_to_send."""
        is_behind = any(s.holds[older].ranks[rank].lease for older in range(r))
        return s.holds[r].ranks[rank].lease == 0 and (EXPIRY_SCANS_ALL or not is_behind)

    def _reap_expired_send_leases(self, s: State) -> None:
        for r in REQUESTS:
            for rank, tracking in enumerate(s.holds[r].ranks):
                if self._has_expired(s, r, rank):
                    cover("the lease expires", phase_of(s, r))
                    if tracking.renewals:
                        cover("a renewed lease expires", phase_of(s, r))
                    unread = s.unread[r].heartbeat
                    say(
                        _RANKS[rank],
                        f"expires {NAMES[r]}'s lease" + " with a heartbeat unread" * unread,
                        at=BASE_WORKER._reap_expired_send_leases,
                        to=ITS_SCHEDULER,
                    )
                    self._report_sent(s, r, tracking)

    def get_transfer_results(self, s: State) -> None:
        """_get_new_notifs. One for a request that the worker does not know is only logged."""
        for r, hold in enumerate(s.holds):
            for rank, tracking in enumerate(hold.ranks):
                if s.unread[r].heartbeat and tracking.lease is not None and RENEWS_LEASE:
                    say(
                        _RANKS[rank], f"renews {NAMES[r]}'s lease", at=BASE_WORKER._handle_heartbeat
                    )
                    if MARKS_RENEWALS and tracking.lease < LEASE_EXTENSION:
                        tracking.renewals = 1
                    tracking.lease = max(tracking.lease, LEASE_EXTENSION)
                for handle in handles_of(rank, P_RANKS):
                    if s.unread[r].releases[handle] and (tracking.is_tracked or not TRACKS_IDS):
                        self._count_release(s, r, rank)
                if not AWAITS_RELEASE and tracking.lease is not None:
                    self._report_sent(s, r, tracking)
            s.unread[r] = Notifs()

    def _count_release(self, s: State, r: int, rank: int) -> None:
        tracking = s.holds[r].ranks[rank]
        if tracking.releases + 1 < len(handles_of(rank, P_RANKS)):
            say(
                _RANKS[rank],
                f"reads the first of two releases of {NAMES[r]}",
                at=PULL_WORKER._get_new_notifs,
            )
            tracking.releases += 1
        else:
            say(
                _RANKS[rank],
                f"reads the release of {NAMES[r]}",
                at=PULL_WORKER._get_new_notifs,
                to=ITS_SCHEDULER,
            )
            self._report_sent(s, r, tracking)

    def _report_sent(self, s: State, r: int, tracking: Tracking) -> None:
        if TRACKS_IDS and not tracking.to_process:
            say(
                "P",
                f"raises KeyError: {NAMES[r]} is not in _reqs_to_process",
                at=PULL_WORKER._get_new_notifs,
            )
            s.history.crashed = True
            return
        tracking.to_process, tracking.lease = False, None
        tracking.releases = tracking.renewals = 0
        s.holds[r].reports = (s.holds[r].reports + 1) % P_RANKS
        s.prefill.output[r].finished_sending |= s.holds[r].reports == 0

    def has_news(self, s: State) -> bool:
        return any(
            s.unread[r] != Notifs() or self._has_expired(s, r, rank)
            for r in REQUESTS
            for rank in range(P_RANKS)
        )


P = Role("P", "prefill", prefill_of, REQUESTS, Producer())
