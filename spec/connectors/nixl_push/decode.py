"""D's scheduler half, and its worker's main thread: push_scheduler.py and push_worker.py.

As shipped, the watchdog of push_registration_timeout only logs, so it has no deadline here.
"""

from model import say, signal
from spec.connectors.nixl_pull.components import BASE_WORKER
from spec.connectors.nixl_push.components import PUSH_SCHEDULER
from spec.connectors.nixl_push.settings import (
    ABORT_CANCELS,
    BEATS_ON_ARRIVAL,
    CANCELS,
    IS_CONCURRENT,
    LACKS_TRANSFER_ID,
    NOTIFS_FAIL,
    REFUSES,
    REPEATS_HEARTBEATS,
    WATCHDOG,
)
from spec.connectors.nixl_push.state import (
    REGISTRATION_TIMEOUT,
    Handshake,
    Orders,
    Queued,
    State,
    Worker,
)
from spec.frame import router
from spec.frame.children import source_of
from spec.frame.pair import decode_of
from spec.frame.reports import report_received
from spec.frame.sizes import NAMES, REQUESTS
from spec.vllm import metadata
from spec.vllm.components import SCHEDULER
from spec.vllm.engine import Connector, Match, Role


def ensure_handshake(worker: Worker, actor: str) -> bool:
    """Start a handshake unless there is one, and return whether it is done."""
    if worker.handshake is Handshake.NONE:
        say(actor, "starts a handshake", at=BASE_WORKER._ensure_handshake, to="nixl")
        worker.handshake = Handshake.PENDING
    return worker.handshake is Handshake.DONE


def has_unread(s: State) -> bool:
    return any(each.completion or (REFUSES and each.refusal) for each in s.unread)


class Consumer(Connector):
    queues_metadata = True

    # The scheduler half

    def on_new_request(self, s: State, r: int) -> None:
        if LACKS_TRANSFER_ID and not IS_CONCURRENT:
            return  # P's answer had no kv_transfer_params to pass on.
        load = s.loads[r]
        load.do_remote_prefill = load.heartbeats = True
        load.orders[-1].beats = BEATS_ON_ARRIVAL

    def get_num_new_matched_tokens(self, s: State, r: int) -> Match:
        if LACKS_TRANSFER_ID and s.loads[r].do_remote_prefill:
            say(
                "D",
                f"will not load {NAMES[r]}, which has no transfer_id",
                at=PUSH_SCHEDULER.get_num_new_matched_tokens,
            )
            s.loads[r].do_remote_prefill = False
            self._stop_heartbeat(s, r)
        return Match.ASYNC_HIT if s.loads[r].do_remote_prefill else Match.MISS

    def update_state_after_alloc(self, s: State, r: int) -> None:
        load = s.loads[r]
        if load.do_remote_prefill:
            say(
                "D",
                f"gives {NAMES[r]} a block, to be registered with P",
                at=PUSH_SCHEDULER.update_state_after_alloc,
            )
            load.registration = s.decode.requests[r].block
            load.do_remote_prefill, load.orders[-1].need_recv = False, True
            if WATCHDOG != "logs":
                load.deadline = REGISTRATION_TIMEOUT
        elif LACKS_TRANSFER_ID and IS_CONCURRENT:
            s.history.record_failure(r)  # The router asked for a load.

    def request_finished(self, s: State, r: int, normally: bool) -> bool:
        load = s.loads[r]
        self._stop_heartbeat(s, r)
        load.deadline = None
        router.end_on_decode(s, r, normally)
        if normally:
            say("D", f"finishes {NAMES[r]} with no error", at=SCHEDULER.update_from_output)
        if ABORT_CANCELS and (load.do_remote_prefill or s.decode.requests[r].awaits_recving):
            load.do_remote_prefill, load.orders[-1].need_cancel = False, True
        if load.do_remote_prefill:
            say(
                "D",
                f"queues an empty receive for {NAMES[r]}, of which P hears nothing",
                at=PUSH_SCHEDULER.request_finished,
            )
            load.do_remote_prefill, load.orders[-1].need_recv = False, True
        return False

    def update_connector_output(self, s: State, r: int) -> None:
        self._stop_heartbeat(s, r)
        s.loads[r].deadline = None

    def _stop_heartbeat(self, s: State, r: int) -> None:
        """The children of a request have one remote_request_id, so they have one heartbeat."""
        for other, load in enumerate(s.loads):
            if source_of(other) == source_of(r):
                load.heartbeats = load.orders[-1].beats = False

    def build_connector_meta(self, s: State, place: int) -> None:
        is_round = s.heartbeat_is_due and any(load.heartbeats for load in s.loads)
        s.heartbeat_is_due &= not is_round
        for r, load in enumerate(s.loads):
            load.orders[-1].beats |= is_round and load.heartbeats and REPEATS_HEARTBEATS
            if WATCHDOG != "logs" and load.deadline == 0:
                say(
                    "D",
                    f"gives up on the registration of {NAMES[r]}",
                    at=PUSH_SCHEDULER.build_connector_meta,
                )
                load.deadline = None
                load.orders[-1].need_cancel |= WATCHDOG == "cancels"
                load.orders[-1].timed_out |= WATCHDOG == "fails"
            metadata.send(load.orders, place, Orders())

    # The worker half

    def start_load_kv(self, s: State) -> None:
        self._send_heartbeats(s)
        for load in s.loads:
            orders = load.orders[0]
            if orders.need_recv and load.registration is not None:
                load.queued = Queued.IN_INBOX
            if CANCELS and orders.need_cancel:
                load.cancel = Queued.IN_INBOX
            load.is_recving |= orders.need_recv
            load.has_failed |= orders.timed_out
            load.keeps_rejection |= orders.rejection
            metadata.consume(load.orders, Orders())

    def _send_heartbeats(self, s: State) -> None:
        """One notification names them all."""
        named, refused = [load.orders[0].beats for load in s.loads], s.refused_notif
        if not (any(named) and ensure_handshake(s.d_worker, "D")):
            return
        is_refused = NOTIFS_FAIL and refused is not None and named[refused]
        if is_refused:
            say(
                "nixl",
                "refuses a heartbeat",
                at=BASE_WORKER._send_heartbeats,
                by="nixl",
                to="D worker",
            )
            s.refused_notif = None
        for r in REQUESTS:
            if named[r] and is_refused:
                s.history.record_fault(r)
            elif named[r]:
                signal(f"decode sends heartbeat {NAMES[r]}")
                s.in_flight[r].heartbeat = True

    def get_transfer_results(self, s: State) -> None:
        s.d_worker.is_woken = True
        for r, load in enumerate(s.loads):
            if load.is_recving and (s.forwarded[r].completion or load.has_failed):
                report_received("D", s.decode, r, load.has_failed, BASE_WORKER.get_transfer_results)
                load.is_recving = False
            s.forwarded[r].completion = load.has_failed = False

    def has_news(self, s: State) -> bool:
        return (has_unread(s) and not s.d_worker.is_woken) or any(
            load.orders[-1].beats
            or (load.heartbeats and s.heartbeat_is_due)
            or load.has_failed
            or (WATCHDOG != "logs" and load.deadline == 0)
            or s.forwarded[r].completion
            for r, load in enumerate(s.loads)
        )


D = Role("D", "decode", decode_of, REQUESTS, Consumer())
