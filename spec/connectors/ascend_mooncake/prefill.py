"""MooncakeConnector on P: its scheduler half, KVCacheSendingThread and KVCacheTaskTracker."""

from model import cover, say
from spec.connectors.ascend_mooncake.components import SCHEDULER_HALF, TRACKER
from spec.connectors.ascend_mooncake.phases import phase_of
from spec.connectors.ascend_mooncake.settings import (
    DONE_NEEDS_HOLD,
    KEEPS_BLOCKS,
    RECORDS_EARLY_DONE,
    RECORDS_FORCE_FREED,
    TRACKS_IDS,
)
from spec.connectors.ascend_mooncake.state import TICK_SECONDS, TIMEOUT, State
from spec.frame.pair import prefill_of
from spec.frame.reports import report_sent
from spec.frame.sizes import NAMES, REQUESTS
from spec.vllm.components import ITS_SCHEDULER
from spec.vllm.engine import Connector, Role


class Producer(Connector):
    supports_transfer_polling = False

    def update_state_after_alloc(self, s: State, r: int) -> None:
        s.holds[r].in_batch = TRACKS_IDS

    def request_finished(self, s: State, r: int, normally: bool) -> bool:
        """The answer leaves now, but the worker hears of the hold only in the next step."""
        if normally:
            say(
                "P",
                f"keeps {NAMES[r]}'s block, and answers",
                at=SCHEDULER_HALF.request_finished,
                to="router",
            )
            s.holds[r].need_send = True
            s.routes[r].receive_params(s.prefill.requests[r].block)
        return normally and KEEPS_BLOCKS

    def start_load_kv(self, s: State) -> None:
        for r, hold in enumerate(s.holds):
            hold.to_process |= hold.in_batch
            if hold.need_send:
                self._add_delayed_request(s, r)
            hold.in_batch = hold.need_send = False

    def _add_delayed_request(self, s: State, r: int) -> None:
        hold = s.holds[r]
        if hold.recorded:
            hold.recorded = False
        elif hold.to_process or not TRACKS_IDS:
            say(
                "P",
                f"puts {NAMES[r]} on hold for {TIMEOUT * TICK_SECONDS} s",
                at=TRACKER.add_delayed_request,
            )
            hold.ticks_left = TIMEOUT  # No time has passed: a finish makes P step at once.

    def get_transfer_results(self, s: State) -> None:
        for r, hold in enumerate(s.holds):
            if hold.finished:
                report_sent("P", s.prefill, r, TRACKER.get_and_clear_finished_requests)
                hold.finished = False
            if hold.ticks_left == 0:
                cover("the hold runs out", phase_of(s, r))
                say(
                    "P",
                    f"force-frees {NAMES[r]}",
                    at=TRACKER._retrieve_expired_requests,
                    to=ITS_SCHEDULER,
                )
                hold.ticks_left, hold.to_process = None, False
                hold.force_freed = RECORDS_FORCE_FREED
                s.prefill.output[r].finished_sending = True

    def has_news(self, s: State) -> bool:
        return any(hold.finished or hold.ticks_left == 0 for hold in s.holds)


def receive_done(s: State, r: int) -> None:
    """update_done_task_count, on the sending thread. It does not wake an idle engine."""
    hold = s.holds[r]
    is_held = hold.ticks_left is not None
    if (
        hold.force_freed
        or (TRACKS_IDS and not hold.to_process)
        or (DONE_NEEDS_HOLD and not is_held)
    ):
        say("P", "ignores it", at=TRACKER.update_done_task_count)
        hold.force_freed = False
    else:
        hold.finished = True
        hold.recorded |= RECORDS_EARLY_DONE and not is_held
        hold.ticks_left, hold.to_process = None, False


P = Role("P", "prefill", prefill_of, REQUESTS, Producer())
