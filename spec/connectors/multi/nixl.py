"""NixlConnector with one rank and no clock. Leases and heartbeats are nixl-pull's subject."""

from model import say, signal
from spec.connectors.multi.settings import RELEASE_KEEPS_METADATA, UNCHOSEN_REPORTS
from spec.connectors.multi.state import Handshake, Read, Recv, Release, State
from spec.frame.sizes import NAMES, REQUESTS
from spec.vllm.engine import Connector, Match, Status


def send_release(s: State, r: int) -> None:
    signal(f"decode sends release {NAMES[r]}")
    s.releases[r] = Release.IN_FLIGHT


class Producer(Connector):
    def request_finished(self, s: State, r: int, normally: bool) -> bool:
        s.routes[r].receive_params(s.prefill.requests[r].block)
        return True

    def get_transfer_results(self, s: State) -> None:
        """A release that comes after the lease has ended is not in _reqs_to_process."""
        for r in REQUESTS:
            if s.releases[r] is Release.UNREAD:
                s.prefill.output[r].finished_sending = s.prefill.requests[r].awaits_sending
                s.releases[r] = Release.NONE

    def has_news(self, s: State) -> bool:
        return Release.UNREAD in s.releases


class Consumer(Connector):
    def on_new_request(self, s: State, r: int) -> None:
        s.pulls[r].do_remote_prefill = True

    def get_num_new_matched_tokens(self, s: State, r: int) -> Match:
        return Match.ASYNC_HIT if s.pulls[r].do_remote_prefill else Match.MISS

    def allocated(self, s: State, r: int, recv: Recv) -> None:
        """update_state_after_alloc uses the parameters up, with external tokens or without."""
        if s.pulls[r].do_remote_prefill:
            s.pulls[r].queued, s.pulls[r].do_remote_prefill = recv, False

    def request_finished(self, s: State, r: int, normally: bool) -> bool:
        self.allocated(s, r, Recv.RELEASE)
        return False

    def start_load_kv(self, s: State) -> None:
        for r, pull in enumerate(s.pulls):
            pull.is_stranded |= RELEASE_KEEPS_METADATA and pull.queued is Recv.RELEASE
            if pull.queued is not Recv.NONE and s.handshake is Handshake.NONE:
                say("D", "starts a handshake with P")
                s.handshake = Handshake.PENDING
            if s.handshake is not Handshake.DONE:
                continue
            if pull.queued is Recv.READ:
                say("D", f"posts the read of {NAMES[r]}")
                pull.read = Read.POSTED
            elif pull.queued is Recv.RELEASE:
                say("D", f"sends the release of {NAMES[r]}")
                send_release(s, r)
                if UNCHOSEN_REPORTS and s.decode.requests[r].status is not Status.UNKNOWN:
                    pull.read = Read.DONE
            pull.queued = Recv.NONE

    def has_results(self, s: State) -> bool:
        return any(pull.read in (Read.DONE, Read.FAILED) for pull in s.pulls)

    def get_transfer_results(self, s: State) -> None:
        for r, pull in enumerate(s.pulls):
            if pull.read in (Read.DONE, Read.FAILED):
                has_failed = pull.read is Read.FAILED
                say("D", f"reports {NAMES[r]} as {'failed' if has_failed else 'received'}")
                s.decode.output[r].finished_recving = True
                s.decode.output[r].failed_recving |= has_failed
                pull.read = Read.NONE
