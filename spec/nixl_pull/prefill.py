"""NixlConnector on P: nixl/pull_scheduler.py, pull_worker.py and base_worker.py."""

from model import say
from spec.engine import Connector, Engine, Role
from spec.nixl_pull.settings import (
    ABORT_WITHDRAWS_ID,
    EXPIRY,
    HEARTBEATS,
    LEASE_SECONDS,
    NOTIFS_BEFORE_EXPIRY,
    TRACKS_IDS,
    WITHDRAWN_LEASE,
)
from spec.nixl_pull.state import LEASE, LEASE_EXTENSION, Hold, Notifs, State
from spec.sizes import NAMES, REQUESTS


class Producer(Connector):
    def update_state_after_alloc(self, s: State, r: int) -> None:
        s.holds[r].in_batch = TRACKS_IDS

    def request_finished(self, s: State, r: int, normally: bool) -> bool:
        if not normally and EXPIRY == "scheduler":
            s.holds[r] = Hold()  # With one owner of the id, there is nobody else to tell.
        elif not normally:
            s.holds[r].not_processed = ABORT_WITHDRAWS_ID
        else:
            say("P", f"pins {NAMES[r]}'s block" + f" for {LEASE_SECONDS} s" * (EXPIRY != "never"))
            s.holds[r].need_send = EXPIRY != "never"
            s.remote_leases[r].deadline = LEASE if HEARTBEATS else 0
            s.routes[r].receive_params(s.prefill.requests[r].block)
        return normally

    def start_load_kv(self, s: State) -> None:
        for r, hold in enumerate(s.holds):
            hold.to_process = (hold.to_process or hold.in_batch) and not hold.not_processed
            if hold.not_processed and hold.lease is not None and WITHDRAWN_LEASE == "asserts":
                say("P", f"asserts: {NAMES[r]} is aborted, but has a lease")
                s.history.crashed = True
                return
            if hold.not_processed and WITHDRAWN_LEASE == "goes":
                hold.lease = None
            if hold.need_send and hold.to_process:
                hold.lease = LEASE  # No time has passed: a finished request makes P step at once.
            hold.in_batch = hold.not_processed = hold.need_send = False
        if NOTIFS_BEFORE_EXPIRY:
            self.get_transfer_results(s)
        self._reap_expired_send_leases(s)

    def _reap_expired_send_leases(self, s: State) -> None:
        for r in REQUESTS:
            if s.holds[r].lease == 0:
                say(
                    "P",
                    f"expires {NAMES[r]}'s lease"
                    + " with a heartbeat unread" * s.unread[r].heartbeat,
                )
                self._report_sent(s, r)

    def get_transfer_results(self, s: State) -> None:
        """_get_new_notifs. One for a request that the worker does not know is only logged."""
        for r, hold in enumerate(s.holds):
            if s.unread[r].heartbeat and hold.lease is not None:
                say("P", f"renews {NAMES[r]}'s lease")
                hold.lease = max(hold.lease, LEASE_EXTENSION)
            if s.unread[r].release and (hold.is_tracked or not TRACKS_IDS):
                say("P", f"reads the release of {NAMES[r]}")
                self._report_sent(s, r)
            s.unread[r] = Notifs()

    def _report_sent(self, s: State, r: int) -> None:
        if TRACKS_IDS and not s.holds[r].to_process:
            say("P", f"raises KeyError: {NAMES[r]} is not in _reqs_to_process")
            s.history.crashed = True
            return
        s.holds[r].to_process = False
        s.holds[r].lease = None
        s.prefill.output[r].finished_sending = True

    def has_news(self, s: State) -> bool:
        return any(s.holds[r].lease == 0 or s.unread[r] != Notifs() for r in REQUESTS)


def _engine(s: State) -> Engine:
    return s.prefill


P = Role("P", "prefill", _engine, REQUESTS, Producer())
