"""The state of one vLLM engine, and the hooks by which a connector takes part in it."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Annotated, Any, Protocol

from model import Range, Record, Size
from spec.block_pool import BlockPool
from spec.history import History
from spec.sizes import CHUNKS, IDS, BlockId, RequestId


class Status(Enum):
    UNKNOWN = auto()  # not in Scheduler.requests
    WAITING = auto()
    WAITING_FOR_REMOTE_KVS = auto()
    RUNNING = auto()
    FINISHED = auto()  # and its blocks are still held


class Request(Record):
    status: Status = Status.UNKNOWN
    block: BlockId | None = None
    computed_chunks: Annotated[int, Range(0, CHUNKS)] = 0
    finished_recving: bool = False  # in Scheduler.finished_recving_kv_req_ids
    failed_recving: bool = False  # in Scheduler.failed_recving_kv_req_ids
    awaits_sending: bool = False
    awaits_recving: bool = False

    @property
    def is_live(self) -> bool:
        return self.status not in (Status.UNKNOWN, Status.FINISHED)


class Report(Record):
    """What a KVConnectorOutput says of one request."""

    finished_sending: bool = False
    finished_recving: bool = False
    failed_recving: bool = False


class Engine(Record):
    requests: Annotated[list[Request], Size(len(IDS))]
    waiting: Annotated[list[RequestId | None], Size(len(IDS))]  # first come, first served
    pool: BlockPool
    finished_req_ids: bool = False  # not empty, so there is one more step to run
    aborts_queue: Annotated[list[bool], Size(len(IDS))]
    output: Annotated[list[Report], Size(len(IDS))]  # on its way to the scheduler
    in_forward_pass: bool = False
    has_other_traffic: bool = False
    polls: bool = False  # the worker will look for finished transfers when the pass ends


class Cluster(Protocol):
    """What the State of every protocol has."""

    history: History


class Match(Enum):
    """An answer of get_num_new_matched_tokens."""

    ASK_AGAIN = auto()
    MISS = auto()
    ASYNC_HIT = auto()  # of the whole prompt


class Connector:
    """KVConnectorBase_V1, both halves. `s` is the protocol's whole state."""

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

    def request_finished(self, s: Any, r: int, normally: bool) -> bool:
        """A worker half that needs SchedulerOutput.finished_req_ids notes each one here."""
        return False

    def update_connector_output(self, s: Any, r: int) -> None:
        pass

    def start_load_kv(self, s: Any) -> None:
        """build_connector_meta as well: the worker gets the metadata in the same step."""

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

    def __str__(self) -> str:
        return self.name
