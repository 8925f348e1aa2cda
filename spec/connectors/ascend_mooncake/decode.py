"""MooncakeConnector on D: its scheduler half, KVCacheRecvingThread and KVCacheTaskTracker."""

from model import say
from spec.connectors.ascend_mooncake.components import RECEIVER, SCHEDULER_HALF, TRACKER
from spec.connectors.ascend_mooncake.settings import (
    FINISH_QUEUES_EMPTY_READ,
    JOB_NAMES,
    RECORDS_RECEIVED,
    REPORTS_BEFORE_DONE,
    TRACKS_BEFORE_READ,
    TRACKS_IDS,
)
from spec.connectors.ascend_mooncake.state import State
from spec.frame import router
from spec.frame.pair import decode_of
from spec.frame.reports import report_received
from spec.frame.sizes import NAMES, REQUESTS
from spec.vllm import request_queue
from spec.vllm.block_pool import Block
from spec.vllm.engine import Connector, Match, Role


class Consumer(Connector):
    supports_transfer_polling = False

    def get_num_new_matched_tokens(self, s: State, r: int) -> Match:
        return Match.ASYNC_HIT

    def update_state_after_alloc(self, s: State, r: int) -> None:
        s.pulls[r].local_block = s.decode.requests[r].block
        _need_recv(s, r)

    def request_finished(self, s: State, r: int, normally: bool) -> bool:
        if s.decode.requests[r].block is None:
            finish_without_blocks(s, r)
        router.end_on_decode(s, r, normally)
        return False

    def start_load_kv(self, s: State) -> None:
        if TRACKS_BEFORE_READ:
            self._track(s)
        for job, pull in enumerate(s.pulls):
            if pull.need_recv:
                say("D", f"queues the read of {JOB_NAMES[job]}", at=RECEIVER.add_request)
        if s.receiver.outruns_step:
            s.receiver.outruns_step = False
            read(s)
        if not TRACKS_BEFORE_READ:
            self._track(s)
        for pull in s.pulls:
            pull.need_recv = False
        _skip_empty_read(s)

    def _track(self, s: State) -> None:
        for pull in s.pulls:
            pull.to_process |= TRACKS_IDS and pull.need_recv and not pull.is_empty

    def get_transfer_results(self, s: State) -> None:
        for r in REQUESTS:
            pull = s.pulls[r]
            if pull.finished:
                report_received(
                    "D", s.decode, r, pull.failed, TRACKER.get_and_clear_finished_requests
                )
                pull.finished = pull.failed = False

    def has_news(self, s: State) -> bool:
        return any(pull.finished for pull in s.pulls)


def finish_without_blocks(s: State, job: int) -> None:
    if FINISH_QUEUES_EMPTY_READ:
        say("D", f"asks for an empty read of {JOB_NAMES[job]}", at=SCHEDULER_HALF.request_finished)
        s.pulls[job].is_empty = True
        _need_recv(s, job)


def _need_recv(s: State, r: int) -> None:
    """The job takes its place now, since the next start_load_kv queues them in this order."""
    s.pulls[r].need_recv = True
    request_queue.append(s.receiver.jobs, r)


def in_hand(s: State) -> int:
    r = s.receiver.jobs[0]
    assert r is not None
    return r


def is_reading(s: State) -> bool:
    r = s.receiver.jobs[0]
    return r is not None and s.pulls[r].local_block is not None


def read(s: State) -> None:
    """It copies whatever the block holds by now, and asks P nothing."""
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
        at=RECEIVER._transfer_kv_cache_all_groups,
        by="P worker",
        to="D worker",
    )
    s.decode.pool.blocks[target] = Block(kv=s.prefill.pool.blocks[source].kv, dangling=dangling)
    s.seen.read_after_force_free |= dangling
    s.history.use_after_free |= is_lost
    end_read(s)


def _skip_empty_read(s: State) -> None:
    r = s.receiver.jobs[0]
    if r is not None and s.pulls[r].is_empty and not s.pulls[r].need_recv:
        end_read(s)


def end_read(s: State) -> None:
    """The `finally` of _handle_request, which is the same after a failure."""
    r = in_hand(s)
    s.pulls[r].local_block = s.routes[r % len(REQUESTS)].remote_block = None
    s.receiver.is_sending_done = True
    if REPORTS_BEFORE_DONE:
        _update_done_task_count(s, r)


def receive_ack(s: State) -> None:
    r = in_hand(s)
    if not REPORTS_BEFORE_DONE:
        _update_done_task_count(s, r)
    s.receiver.jobs = [*s.receiver.jobs[1:], None]
    s.receiver.is_sending_done = s.pulls[r].is_empty = False
    _skip_empty_read(s)


def _update_done_task_count(s: State, r: int) -> None:
    pull = s.pulls[r]
    if pull.is_empty:  # report_completion=False
        return
    if TRACKS_IDS and not pull.to_process:
        say(
            "D",
            f"drops the completion: {NAMES[r]} is not in reqs_to_process yet",
            at=TRACKER.update_done_task_count,
        )
    else:
        pull.finished, pull.to_process, pull.recorded = True, False, RECORDS_RECEIVED


D = Role("D", "decode", decode_of, REQUESTS, Consumer())
