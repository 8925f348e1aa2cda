"""The state of one P, one D, and what lies between them.

Time moves in ticks of a sixth of the timeout, after which P frees a held block.
"""

from typing import Annotated

from model import Range, Record, Size
from spec.connectors.ascend_mooncake.settings import JOB_NAMES
from spec.frame.history import History
from spec.frame.router import Route
from spec.frame.sizes import REQUESTS, BlockId
from spec.vllm.engine import Engine

TIMEOUT = 6
TICK_SECONDS = 80

Job = Annotated[int, Range(0, len(JOB_NAMES) - 1)]


class Hold(Record):
    """What P's connector knows of one request."""

    # The scheduler half, until the next step.
    in_batch: bool = False
    need_send: bool = False
    # The worker's KVCacheTaskTracker.
    to_process: bool = False
    ticks_left: Annotated[int, Range(0, TIMEOUT)] | None = None  # delayed_free_requests
    finished: bool = False
    recorded: bool = False  # record_finished_requests
    force_freed: bool = False


class Pull(Record):
    """What D's connector knows of one request."""

    # The scheduler half, until the next step.
    need_recv: bool = False
    # The job in KVCacheRecvingThread.request_queue.
    local_block: BlockId | None = None
    is_empty: bool = False  # It reads nothing, and only sends "done".
    failed: bool = False  # Its block is in invalid_block_ids.
    # The worker's KVCacheTaskTracker.
    to_process: bool = False
    finished: bool = False
    recorded: bool = False  # record_finished_requests


class Receiver(Record):
    """KVCacheRecvingThread. It reads, sends "done" and waits for the ACK, one job at a time."""

    jobs: Annotated[list[Job | None], Size(len(JOB_NAMES))]  # the first is in hand
    is_sending_done: bool = False
    outruns_step: bool = False  # within one action only

    def is_sending_done_for(self, r: int) -> bool:
        return self.is_sending_done and self.jobs[0] == r


class Seen(Record):
    """What has happened, for the witnesses. No component reads it."""

    failed_read: bool = False
    read_after_force_free: bool = False
    read_outran_step: bool = False


class State(Record):
    routes: Annotated[list[Route], Size(len(REQUESTS))]
    prefill: Engine
    holds: Annotated[list[Hold], Size(len(REQUESTS))]
    decode: Engine
    pulls: Annotated[list[Pull], Size(len(JOB_NAMES))]
    receiver: Receiver
    seen: Seen
    history: History
