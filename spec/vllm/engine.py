"""The state of one vLLM engine, and the hooks by which a connector takes part in it."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Annotated, Any, Protocol

from model import Range, Record, Size
from spec.frame.history import History
from spec.frame.sizes import (
    ASYNC,
    BATCH_QUEUE_SIZE,
    BLOCKS,
    CHUNKS,
    IDS,
    MAX_TOKENS,
    BlockId,
    RequestId,
)
from spec.vllm.block_pool import BlockPool
from spec.vllm.switches import (
    DEFERS_BLOCK_FREE,
    POLLS_AFTER_FORWARD,
    TAKES_INPUT_IN_STEP,
    WORKER_PROCESSES,
)


class Status(Enum):
    UNKNOWN = auto()  # not in Scheduler.requests
    WAITING = auto()  # or PREEMPTED
    WAITING_FOR_REMOTE_KVS = auto()
    RUNNING = auto()
    FINISHED = auto()  # and its blocks are still held


class Request(Record):
    status: Status = Status.UNKNOWN
    block: BlockId | None = None
    computed_chunks: Annotated[int, Range(0, CHUNKS)] = 0
    num_output_tokens: Annotated[int, Range(0, MAX_TOKENS - 1)] = 0
    output_blocks: Annotated[list[BlockId | None], Size(MAX_TOKENS - 1)]
    finished_recving: bool = False  # in Scheduler.finished_recving_kv_req_ids
    failed_recving: bool = False  # in Scheduler.failed_recving_kv_req_ids
    has_failed_kv_load: bool = False
    awaits_sending: bool = False
    awaits_recving: bool = False

    @property
    def is_live(self) -> bool:
        return self.status not in (Status.UNKNOWN, Status.FINISHED)


class Report(Record):
    """What a KVConnectorOutput says of one request."""

    finished_sending: bool = False
    finished_recving: bool = False
    failed_recving: bool = False  # or its blocks are in invalid_block_ids
    failed_sync_load: bool = False  # invalid_block_ids; to be set in pre_forward


class Work(Record):
    """One request's part of a forward pass."""

    block: BlockId | None = None
    start: Annotated[int, Range(0, CHUNKS)] = 0  # the chunks that it attends to
    samples: bool = False
    is_stale: bool = False  # its request was aborted or preempted, so the result is dropped


class Progress(Enum):
    ABSENT = auto()
    SCHEDULED = auto()
    LAUNCHED = auto()  # The worker has called the connector, and the device has yet to run.


class Batch(Record):
    """An entry of EngineCore.batch_queue, and what the scheduler has put off until its output."""

    progress: Progress = Progress.ABSENT
    work: Annotated[list[Work], Size(len(IDS))]
    has_pending_kv_transfers: bool = False
    output: Annotated[list[Report], Size(len(IDS))]
    deferred_frees: Annotated[list[bool], Size(BLOCKS)]
    deferred_loads: Annotated[list[bool], Size(len(IDS))]

    @property
    def has_tokens(self) -> bool:
        return any(work.block is not None for work in self.work)


class Engine(Record):
    requests: Annotated[list[Request], Size(len(IDS))]
    waiting: Annotated[list[RequestId | None], Size(len(IDS))]  # first come, first served
    # The order of the running and the loading requests, where it decides who is preempted.
    admitted: Annotated[list[RequestId | None], Size(len(IDS) * (MAX_TOKENS > 1))]
    batch_queue: Annotated[list[Batch], Size(BATCH_QUEUE_SIZE * (ASYNC != "none"))]  # oldest first
    pool: BlockPool
    finished_req_ids: bool = False  # not empty, so there is one more step to run
    keeps_stale_report: bool = False  # finished_recving_kv_req_ids names a request that has gone
    aborts_queue: Annotated[list[bool], Size(len(IDS))]
    output: Annotated[list[Report], Size(len(IDS))]  # on its way to the scheduler
    in_forward_pass: bool = False  # the busy loop is waiting for an output
    has_other_traffic: bool = False
    polls: bool = False  # the worker looks for finished transfers: as a pass ends, or when idle
    takes_input: bool = False  # the busy loop has waited for a worker process for under a second

    def knows(self, r: int) -> bool:
        return self.requests[r].status is not Status.UNKNOWN


class Cluster(Protocol):
    """What the State of every protocol has."""

    history: History


class Match(Enum):
    """An answer of get_num_new_matched_tokens."""

    ASK_AGAIN = auto()
    MISS = auto()
    ASYNC_HIT = auto()  # of the whole prompt
    SYNC_HIT = auto()  # the same, to be loaded within the step that first runs the request
    CACHED = auto()  # nothing, since the local prefix cache has it all


class Connector:
    """KVConnectorBase_V1, both halves. `s` is the protocol's whole state."""

    # Whether the worker half reads only what spec/vllm/metadata.py brings it, as ASYNC needs.
    queues_metadata = False
    supports_transfer_polling = True

    def on_new_request(self, s: Any, r: int) -> None:
        pass

    def get_num_new_matched_tokens(self, s: Any, r: int) -> Match:
        """Called in every step for the head of the queue, even when no block is free."""
        return Match.MISS

    def awaits_lookup(self, s: Any, r: int) -> bool:
        """Whether looking the request up again would change nothing and answer ASK_AGAIN."""
        return False

    def update_state_after_alloc(self, s: Any, r: int) -> None:
        pass

    def update_state_after_load(self, s: Any, r: int) -> None:
        """The second update_state_after_alloc, with no tokens, as a loaded request is admitted."""

    def on_preempted(self, s: Any, r: int) -> None:
        """No hook of vLLM's: the next SchedulerOutput has the request in preempted_req_ids."""

    def request_finished(self, s: Any, r: int, normally: bool) -> bool:
        """A worker half that needs SchedulerOutput.finished_req_ids notes each one here."""
        return False

    def update_connector_output(self, s: Any, r: int) -> None:
        """Called for each request in finished_recving."""

    def build_connector_meta(self, s: Any, place: int) -> None:
        """`place` is how many batches the worker has yet to launch: see spec/vllm/metadata.py."""

    def has_pending_push_work(self, s: Any) -> bool:
        """Keeps an engine stepping that has no request."""
        return False

    def pre_forward(self, s: Any) -> None:
        """handle_preemptions, and the synchronous loads. Also in a step with no tokens."""

    def start_load_kv(self, s: Any) -> None:
        pass

    def wait_for_save(self, s: Any) -> None:
        """Called after start_load_kv. With async scheduling, the device has yet to run the pass."""

    def get_transfer_results(self, s: Any) -> None:
        """Adds to Engine.output. Older releases call it get_finished."""

    def has_news(self, s: Any) -> bool:
        """Whether a step would change anything in the connector."""
        return False


@dataclass(frozen=True)
class Role:
    """What never changes about an engine."""

    name: str  # in traces
    rig: str  # in tests
    engine: Callable[[Any], Engine]  # finds it in the protocol's State
    ids: range
    connector: Connector
    recomputes_failed_loads: bool = False
    max_tokens: int = 1
    defers_loads: bool = False  # Scheduler.defer_async_loads

    @property
    def scheduler(self) -> str:
        """Its scheduler's name as a participant of a trace's diagram."""
        return f"{self.name} scheduler"

    @property
    def is_async(self) -> bool:
        return self.rig == ASYNC

    @property
    def polls_after_forward(self) -> bool:
        return POLLS_AFTER_FORWARD and self.connector.supports_transfer_polling

    @property
    def has_worker_processes(self) -> bool:
        """On releases that take no input in a step, they act like a worker in the same process."""
        return WORKER_PROCESSES and TAKES_INPUT_IN_STEP

    @property
    def defers_frees(self) -> bool:
        """Scheduler.defer_block_free, which only a consumer has."""
        return self.is_async and self.rig != "prefill" and DEFERS_BLOCK_FREE

    def __str__(self) -> str:
        return self.name
