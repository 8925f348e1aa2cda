"""MooncakeConnector on D: its scheduler half, and the worker's receiver loop."""

from model import cover, drive, say, signal
from spec.connectors.mooncake.components import WORKER
from spec.connectors.mooncake.phases import prefill_phase
from spec.connectors.mooncake.settings import (
    FAILS_OMITTED_PULL,
    LAYERWISE,
    PULL_NAMES,
    PULLS,
    QUEUED_ABORT_RELEASES,
    RECOMPUTES,
    REJECTIONS,
    REPORTS_EMPTY_PULL,
    REPORTS_FAILED_PULL,
    request_of,
)
from spec.connectors.mooncake.state import RECEIVE_TIMEOUT, Ack, Stage, State
from spec.frame import router
from spec.frame.pair import decode_of
from spec.frame.reports import report_received
from spec.frame.sizes import REQUESTS
from spec.vllm import metadata, request_queue
from spec.vllm.components import SCHEDULER
from spec.vllm.engine import Connector, Match, Role


class Consumer(Connector):
    queues_metadata = True
    supports_transfer_polling = not LAYERWISE

    def get_num_new_matched_tokens(self, s: State, r: int) -> Match:
        return Match.ASYNC_HIT

    def update_state_after_alloc(self, s: State, r: int) -> None:
        s.pulls[r].need_recv[-1] = True
        s.pulls[r].target = s.decode.requests[r].block

    def request_finished(self, s: State, r: int, normally: bool) -> bool:
        """A request that never had a block still pulls, so that P lets go of its own."""
        s.pulls[r].need_recv[-1] |= QUEUED_ABORT_RELEASES and s.decode.requests[r].block is None
        router.end_on_decode(s, r, normally)
        return False

    def build_connector_meta(self, s: State, place: int) -> None:
        for pull in s.pulls:
            metadata.send(pull.need_recv, place, False)

    def start_load_kv(self, s: State) -> None:
        first = next((p for p in PULLS if s.pulls[p].need_recv[0]), 0)
        if s.pulls[first].need_recv[0]:
            request_queue.append(s.messages, first)
        for p, pull in enumerate(s.pulls):
            if pull.need_recv[0]:
                say(
                    "D",
                    f"sends P a {kind_of(s, p)} for {PULL_NAMES[p]}",
                    at=WORKER.receive_kv_from_single_worker,
                    to="P worker",
                )
                signal(f"decode sends {kind_of(s, p)} {PULL_NAMES[p]}")
                pull.message, pull.stage, pull.patience = first, Stage.QUEUED, RECEIVE_TIMEOUT
            metadata.consume(pull.need_recv, False)

    def get_transfer_results(self, s: State) -> None:
        for r in REQUESTS:
            pull = s.pulls[r]
            if pull.finished:
                report_received("D", s.decode, r, pull.failed, WORKER.get_transfer_results)
                pull.finished = pull.failed = False
        if any(s.pulls[p].finished for p in REJECTIONS):
            _report_rejections(s)

    def has_news(self, s: State) -> bool:
        return any(pull.finished for pull in s.pulls)


def _report_rejections(s: State) -> None:
    """The scheduler has forgotten these requests, and finds that out as the step ends."""
    if s.decode.in_forward_pass:
        drive("decode.end_step")
    say("D", "asserts: a rejection is reported", at=SCHEDULER._update_from_kv_xfer_finished)
    s.history.unawaited_report = s.history.crashed = True


def kind_of(s: State, p: int) -> str:
    return "release" if s.pulls[p].target is None else "pull"


def receive_result(s: State, p: int, is_ok: bool) -> None:
    """process_pulling_result and _handle_failed_recv."""
    pull = s.pulls[p]
    if pull.patience is None:
        return
    pull.patience = None
    if is_ok:
        pull.finished = pull.target is not None or REPORTS_EMPTY_PULL
    elif REPORTS_FAILED_PULL:
        pull.finished = pull.failed = pull.target is not None
    else:
        say(
            "D",
            f"only logs that the pull of {PULL_NAMES[p]} failed",
            at=WORKER.process_pulling_result,
        )
    clear_if_over(s, p)


def clear_if_over(s: State, p: int) -> None:
    """Reset a pull that neither side has. An ack for a socket that D has closed goes nowhere."""
    pull = s.pulls[p]
    if pull.patience is None and pull.stage is Stage.ABSENT:
        pull.message, pull.target, pull.ack = 0, None, None


def is_awaited(s: State, p: int, message: int) -> bool:
    return s.pulls[p].message == message and s.pulls[p].patience is not None


def fail_message(s: State, message: int) -> None:
    """D closes the message's socket. P is not told."""
    for p in PULLS:
        if is_awaited(s, p, message):
            say("D", f"stops waiting for {PULL_NAMES[p]}", at=WORKER.receive_kv_from_single_worker)
            receive_result(s, p, is_ok=False)


def receive_finish(s: State, message: int) -> None:
    """P's last answer to the message. D closes the socket, even if a pull is still open."""
    if FAILS_OMITTED_PULL:
        fail_message(s, message)
    for p in PULLS:
        if is_awaited(s, p, message):
            s.pulls[p].patience = None
            clear_if_over(s, p)


def restart_timeout(s: State, message: int) -> None:
    for p in PULLS:
        if is_awaited(s, p, message):
            s.pulls[p].patience = RECEIVE_TIMEOUT


def receive_acks(s: State) -> None:
    """A release's ack comes before that of any write in its message."""
    for p, pull in enumerate(s.pulls):
        if pull.ack is Ack.OK and pull.target is None:
            say(
                "D",
                f"raises at the ack of {PULL_NAMES[p]}'s release, which names no blocks",
                at=WORKER._check_layerwise_coverage,
            )
            fail_message(s, pull.message)
    for p, pull in enumerate(s.pulls):
        if pull.ack is not None:
            say("D", f"gets the ack of {PULL_NAMES[p]}", at=WORKER.process_pulling_result)
            restart_timeout(s, pull.message)
            receive_result(s, p, is_ok=pull.ack is Ack.OK)


def tick(s: State) -> None:
    """The socket's receive timeout. P is not told."""
    for p, pull in enumerate(s.pulls):
        if pull.patience == 1:
            cover("D stops waiting", prefill_phase(s, request_of(p)))
            say("D", f"stops waiting for {PULL_NAMES[p]}", at=WORKER.receive_kv_from_single_worker)
            receive_result(s, p, is_ok=False)
        elif pull.patience is not None:
            pull.patience -= 1


D = Role("D", "decode", decode_of, REQUESTS, Consumer(), recomputes_failed_loads=RECOMPUTES)
