"""MooncakeConnector on D: its scheduler half, and the worker's receiver loop."""

from model import cover, say, signal
from spec.connectors.mooncake.components import WORKER
from spec.connectors.mooncake.phases import prefill_phase
from spec.connectors.mooncake.settings import (
    LAYERWISE,
    RECOMPUTES,
    REPORTS_EMPTY_PULL,
    REPORTS_FAILED_PULL,
)
from spec.connectors.mooncake.state import RECEIVE_TIMEOUT, Ack, Stage, State
from spec.frame.pair import decode_of
from spec.frame.reports import report_received
from spec.frame.sizes import NAMES, REQUESTS
from spec.vllm import metadata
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
        s.pulls[r].need_recv[-1] |= s.decode.requests[r].block is None
        return False

    def build_connector_meta(self, s: State, place: int) -> None:
        for pull in s.pulls:
            metadata.send(pull.need_recv, place, False)

    def start_load_kv(self, s: State) -> None:
        first = next((r for r in REQUESTS if s.pulls[r].need_recv[0]), 0)
        for r, pull in enumerate(s.pulls):
            if pull.need_recv[0]:
                kind = "release" if pull.target is None else "pull"
                say(
                    "D",
                    f"sends P a {kind} for {NAMES[r]}",
                    at=WORKER.receive_kv_from_single_worker,
                    to="P worker",
                )
                signal(f"decode sends {kind} {NAMES[r]}")
                pull.message, pull.stage, pull.patience = first, Stage.QUEUED, RECEIVE_TIMEOUT
            metadata.consume(pull.need_recv, False)

    def get_transfer_results(self, s: State) -> None:
        for r, pull in enumerate(s.pulls):
            if pull.finished:
                report_received("D", s.decode, r, pull.failed, WORKER.get_transfer_results)
                pull.finished = pull.failed = False

    def has_news(self, s: State) -> bool:
        return any(pull.finished for pull in s.pulls)


def receive_result(s: State, r: int, is_ok: bool) -> None:
    """process_pulling_result and _handle_failed_recv."""
    pull = s.pulls[r]
    if pull.patience is None:
        return
    pull.patience = None
    if is_ok:
        pull.finished = pull.target is not None or REPORTS_EMPTY_PULL
    elif REPORTS_FAILED_PULL:
        pull.finished = pull.failed = pull.target is not None
    else:
        say("D", f"only logs that the pull of {NAMES[r]} failed", at=WORKER.process_pulling_result)
    clear_if_over(s, r)


def clear_if_over(s: State, r: int) -> None:
    """Reset a pull that neither side has. An ack for a socket that D has closed goes nowhere."""
    pull = s.pulls[r]
    if pull.patience is None and pull.stage is Stage.ABSENT:
        pull.message, pull.target, pull.ack = 0, None, None


def is_awaited(s: State, r: int, message: int) -> bool:
    return s.pulls[r].message == message and s.pulls[r].patience is not None


def fail_message(s: State, message: int) -> None:
    """D closes the message's socket. P is not told."""
    for r in REQUESTS:
        if is_awaited(s, r, message):
            say("D", f"stops waiting for {NAMES[r]}", at=WORKER.receive_kv_from_single_worker)
            receive_result(s, r, is_ok=False)


def restart_timeout(s: State, message: int) -> None:
    for r in REQUESTS:
        if is_awaited(s, r, message):
            s.pulls[r].patience = RECEIVE_TIMEOUT


def receive_acks(s: State) -> None:
    """A release's ack comes before that of any write in its message."""
    for r, pull in enumerate(s.pulls):
        if pull.ack is Ack.OK and pull.target is None:
            say(
                "D",
                f"raises at the ack of {NAMES[r]}'s release, which names no blocks",
                at=WORKER._check_layerwise_coverage,
            )
            fail_message(s, pull.message)
    for r, pull in enumerate(s.pulls):
        if pull.ack is not None:
            say("D", f"gets the ack of {NAMES[r]}", at=WORKER.process_pulling_result)
            restart_timeout(s, pull.message)
            receive_result(s, r, is_ok=pull.ack is Ack.OK)


def tick(s: State) -> None:
    """The socket's receive timeout. P is not told."""
    for r, pull in enumerate(s.pulls):
        if pull.patience == 1:
            cover("D stops waiting", prefill_phase(s, r))
            say("D", f"stops waiting for {NAMES[r]}", at=WORKER.receive_kv_from_single_worker)
            receive_result(s, r, is_ok=False)
        elif pull.patience is not None:
            pull.patience -= 1


D = Role("D", "decode", decode_of, REQUESTS, Consumer(), recomputes_failed_loads=RECOMPUTES)
