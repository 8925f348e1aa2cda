"""MooncakeConnector on P in request mode: its scheduler half, and the worker's transfers."""

from model import cover, say
from spec.connectors.mooncake import sender
from spec.connectors.mooncake.components import SCHEDULER_HALF, WORKER
from spec.connectors.mooncake.layerwise import LayerwiseProducer
from spec.connectors.mooncake.phases import decode_phase
from spec.connectors.mooncake.settings import (
    ABORT_NEEDS_ENTRY,
    HOLD_NEEDS_ENTRY,
    HOLDS_EXPIRE,
    KEEPS_PLACEHOLDER,
    LAYERWISE,
    REMEMBERS_ABORTED,
    REMEMBERS_EXPIRED,
    SWEEPS_ON_A_TIMER,
    WRITES_KEEP_THE_HOLD,
)
from spec.connectors.mooncake.state import TICK_SECONDS, TIMEOUT, Changes, Stage, State
from spec.frame.pair import prefill_of
from spec.frame.reports import report_sent
from spec.frame.sizes import NAMES, REQUESTS
from spec.vllm import metadata
from spec.vllm.engine import Connector, Role


class Producer(Connector):
    queues_metadata = True

    def update_state_after_alloc(self, s: State, r: int) -> None:
        s.holds[r].changes[-1].is_allocated = True

    def request_finished(self, s: State, r: int, normally: bool) -> bool:
        is_length_capped = normally and not s.routes[r].stops
        if is_length_capped:
            say("P", f"keeps {NAMES[r]}'s block", at=SCHEDULER_HALF.request_finished)
        elif normally:
            say(
                "P",
                f"samples a stop token for {NAMES[r]}, and frees its block",
                at=SCHEDULER_HALF.request_finished,
            )
        changes = s.holds[r].changes[-1]
        changes.need_send, changes.not_processed = is_length_capped, not is_length_capped
        return is_length_capped

    def build_connector_meta(self, s: State, place: int) -> None:
        for hold in s.holds:
            metadata.send(hold.changes, place, Changes())

    def start_load_kv(self, s: State) -> None:
        _record_send_reqs(s)
        for hold in s.holds:
            metadata.consume(hold.changes, Changes())
        sender.wake(s)

    def get_transfer_results(self, s: State) -> None:
        if not SWEEPS_ON_A_TIMER:
            _expire_sends(s)
        for r, hold in enumerate(s.holds):
            if hold.finished:
                report_sent("P", s.prefill, r, WORKER.get_transfer_results)
                hold.finished = False

    def has_news(self, s: State) -> bool:
        is_due = any(_is_overdue(s, t) or s.sends[t].expired_ticks_left == 0 for t in REQUESTS)
        return any(hold.finished for hold in s.holds) or (is_due and not SWEEPS_ON_A_TIMER)


def _record_send_reqs(s: State) -> None:
    """Nobody reads this coroutine's result, so an exception only drops the rest of its work."""
    for r, hold in enumerate(s.holds):
        send = s.sends[s.transfer_of(r)]
        if HOLD_NEEDS_ENTRY and hold.changes[0].need_send and not send.has_entry:
            say(
                "P",
                f"finds no entry for {NAMES[r]}, and drops the rest of the step's metadata",
                at=WORKER.record_send_reqs,
            )
            return
        if hold.changes[0].need_send:
            if send.owner is not None:
                say("P", f"overwrites the hold of {NAMES[send.owner]}", at=WORKER.record_send_reqs)
            say(
                "P",
                f"puts {NAMES[r]} on hold for {TIMEOUT * TICK_SECONDS} s",
                at=WORKER.record_send_reqs,
            )
            send.has_entry, send.owner, send.ticks_left = True, r, TIMEOUT
    for r, hold in enumerate(s.holds):
        if hold.changes[0].is_allocated and not KEEPS_PLACEHOLDER:
            sender.remove_entry(s, s.transfer_of(r))
        s.sends[s.transfer_of(r)].has_entry |= hold.changes[0].is_allocated
    # These are in a set. The rig's router picks transfer ids that come out in this order.
    for r in reversed(REQUESTS):
        if s.holds[r].changes[0].not_processed:
            if ABORT_NEEDS_ENTRY and not s.sends[s.transfer_of(r)].has_entry:
                say(
                    "P",
                    f"finds no entry for {NAMES[r]}, and drops the step's other aborts",
                    at=WORKER.record_send_reqs,
                )
                return
            verb = "drops the transfer of" if REMEMBERS_ABORTED else "forgets"
            say("P", f"{verb} {NAMES[r]}", at=WORKER.record_send_reqs)
            sender.remove_entry(s, s.transfer_of(r))
            if REMEMBERS_ABORTED:
                s.sends[s.transfer_of(r)].expired_ticks_left = TIMEOUT


def _is_overdue(s: State, transfer: int) -> bool:
    """Only a ready entry has a deadline, and a write puts it off."""
    send = s.sends[transfer]
    is_sending = any(
        pull.stage is Stage.WRITING and not pull.has_lost_entry
        for p, pull in enumerate(s.pulls)
        if s.transfer_of(p) == transfer
    )
    is_due = HOLDS_EXPIRE and send.owner is not None and send.ticks_left == 0
    return is_due and not (WRITES_KEEP_THE_HOLD and is_sending)


def _expire_sends(s: State) -> None:
    for transfer, send in enumerate(s.sends):
        if send.expired_ticks_left == 0:
            send.expired_ticks_left = None
        owner = send.owner
        if owner is not None and _is_overdue(s, transfer):
            cover("the hold runs out", decode_phase(s, transfer))
            say("P", f"lets the hold of {NAMES[owner]} run out", at=WORKER._expire_sends)
            s.holds[owner].finished = True
            sender.remove_entry(s, transfer)
            send.expired_ticks_left = TIMEOUT if REMEMBERS_EXPIRED else None


def tick(s: State) -> None:
    for send in s.sends:
        send.ticks_left = max(send.ticks_left - 1, 0)
        if send.expired_ticks_left:
            send.expired_ticks_left -= 1


def sweep(s: State) -> None:
    if SWEEPS_ON_A_TIMER and not LAYERWISE:
        _expire_sends(s)


P = Role("P", "prefill", prefill_of, REQUESTS, LayerwiseProducer() if LAYERWISE else Producer())
