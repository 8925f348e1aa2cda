"""MooncakeConnector on D: its scheduler half, KVCacheRecvingThread and KVCacheTaskTracker."""

from model import say
from spec.connectors.ascend_mooncake.settings import (
    RECORDS_RECEIVED,
    REPORTS_BEFORE_DONE,
    TRACKS_BEFORE_READ,
    TRACKS_IDS,
)
from spec.connectors.ascend_mooncake.state import State
from spec.frame.pair import decode_of
from spec.frame.sizes import NAMES, REQUESTS
from spec.vllm.block_pool import Block
from spec.vllm.engine import Connector, Match, Role


class Consumer(Connector):
    """request_finished does nothing here: D tells P nothing of an abort."""

    def get_num_new_matched_tokens(self, s: State, r: int) -> Match:
        return Match.ASYNC_HIT

    def update_state_after_alloc(self, s: State, r: int) -> None:
        s.pulls[r].need_recv = True
        s.pulls[r].local_block = s.decode.requests[r].block
        # The job is queued later in this same step, in the order of allocation.
        s.receiver.jobs[len(REQUESTS) - s.receiver.jobs.count(None)] = r

    def start_load_kv(self, s: State) -> None:
        if TRACKS_BEFORE_READ:
            self._track(s)
        for r in REQUESTS:
            if s.pulls[r].need_recv:
                say("D", f"queues the read of {NAMES[r]}")
        if s.receiver.outruns_step:
            s.receiver.outruns_step = False
            read(s)
        if not TRACKS_BEFORE_READ:
            self._track(s)
        for pull in s.pulls:
            pull.need_recv = False

    def _track(self, s: State) -> None:
        for pull in s.pulls:
            pull.to_process |= TRACKS_IDS and pull.need_recv

    def get_transfer_results(self, s: State) -> None:
        for r, pull in enumerate(s.pulls):
            if pull.finished:
                say("D", f"reports {NAMES[r]} as received")
                pull.finished = False
                s.decode.output[r].finished_recving = True

    def has_news(self, s: State) -> bool:
        return any(pull.finished for pull in s.pulls)


def in_hand(s: State) -> int:
    r = s.receiver.jobs[0]
    assert r is not None
    return r


def read(s: State) -> None:
    """_transfer_kv_cache copies whatever the block holds by now. It asks P nothing."""
    r = in_hand(s)
    source, target = s.routes[r].remote_block, s.pulls[r].local_block
    assert source is not None and target is not None
    dangling = s.prefill.requests[r].block != source
    is_lost = s.decode.requests[r].block != target
    say(
        "mooncake",
        f"copies {NAMES[r]}'s block to D"
        + ", though P has freed it" * dangling
        + ", into a block that D has freed" * is_lost,
    )
    s.decode.pool.blocks[target] = Block(kv=s.prefill.pool.blocks[source].kv, dangling=dangling)
    s.seen.read_after_force_free |= dangling
    s.history.use_after_free |= is_lost
    end_read(s)


def end_read(s: State) -> None:
    """The `finally` of _handle_request, which is the same after a failure."""
    r = in_hand(s)
    s.pulls[r].local_block = s.routes[r].remote_block = None
    s.receiver.is_sending_done = True
    if REPORTS_BEFORE_DONE:
        _update_done_task_count(s, r)


def receive_ack(s: State) -> None:
    if not REPORTS_BEFORE_DONE:
        _update_done_task_count(s, in_hand(s))
    s.receiver.jobs = [*s.receiver.jobs[1:], None]
    s.receiver.is_sending_done = False


def _update_done_task_count(s: State, r: int) -> None:
    pull = s.pulls[r]
    if TRACKS_IDS and not pull.to_process:
        say("D", f"drops the completion: {NAMES[r]} is not in reqs_to_process yet")
    else:
        pull.finished, pull.to_process, pull.recorded = True, False, RECORDS_RECEIVED


D = Role("D", "decode", decode_of, REQUESTS, Consumer())
