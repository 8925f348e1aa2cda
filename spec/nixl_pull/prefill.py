"""NixlConnector on P: nixl/pull_scheduler.py, pull_worker.py and base_worker.py."""

from model import say
from spec.engine import Engine, Role
from spec.nixl_pull.settings import ABORT_WITHDRAWS_ID, NOTIFS_BEFORE_EXPIRY
from spec.nixl_pull.state import LEASE, LEASE_EXTENSION, TICK_SECONDS, Notifs, State
from spec.sizes import NAMES, REQUESTS


class Producer:
    def on_new_request(self, s: State, r: int) -> None:
        pass

    def loads_async(self, s: State, r: int) -> bool:
        return False

    def update_state_after_alloc(self, s: State, r: int) -> None:
        s.holds[r].in_batch = True

    def request_finished(self, s: State, r: int, normally: bool) -> bool:
        if not normally:
            s.holds[r].not_processed = ABORT_WITHDRAWS_ID
            return False
        say("P", f"pins {NAMES[r]}'s block for {LEASE * TICK_SECONDS} s")
        s.holds[r].need_send = True
        s.remote_leases[r].deadline = LEASE
        s.routes[r].receive_params(s.prefill.requests[r].block)
        return True

    def update_connector_output(self, s: State, r: int) -> None:
        pass

    def start_load_kv(self, s: State) -> None:
        for r, hold in enumerate(s.holds):
            hold.to_process = (hold.to_process or hold.in_batch) and not hold.not_processed
            if hold.not_processed and hold.lease is not None:
                say("P", f"asserts: {NAMES[r]} is aborted, but has a lease")
                s.history.crashed = True
                return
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
            if s.unread[r].release and hold.to_process:
                say("P", f"reads the release of {NAMES[r]}")
                self._report_sent(s, r)
            s.unread[r] = Notifs()

    def _report_sent(self, s: State, r: int) -> None:
        s.holds[r].to_process = False
        s.holds[r].lease = None
        s.prefill.output[r].finished_sending = True

    def has_news(self, s: State) -> bool:
        return any(s.holds[r].lease == 0 or s.unread[r] != Notifs() for r in REQUESTS)


def _engine(s: State) -> Engine:
    return s.prefill


P = Role("P", "prefill", _engine, REQUESTS, Producer())
