"""The state of one engine, the server, and the two connections between them.

A prompt is one chunk, which is one block. Request a2, if there is one, has a's prompt.
"""

from enum import Enum, auto
from typing import Annotated

from model import Range, Record, Size
from spec.frame.history import History
from spec.frame.sizes import IDS, REQUESTS, BlockId, RequestId
from spec.vllm.block_pool import Block
from spec.vllm.engine import Engine

LOCK_TTL_SECONDS = 300


class Lookup(Enum):
    """What one party knows of a request's lookup."""

    NONE = auto()
    PENDING = auto()
    MISS = auto()
    HIT = auto()


class Stage(Enum):
    """LMCacheMPRequestState."""

    NONE = auto()
    PREFETCHING = auto()
    WAITING_FOR_LOAD = auto()
    READY = auto()


class Tracker(Record):
    """What the scheduler half knows of one request."""

    stage: Stage = Stage.NONE
    answer: Lookup = Lookup.NONE  # as get_num_new_matched_tokens last gave it
    lookup: Lookup = Lookup.NONE  # in LMCacheMPSchedulerAdapter, as the replies come in


class Future(Enum):
    NONE = auto()
    PENDING = auto()
    DONE = auto()
    FAILED = auto()


class Transfers(Record):
    """What the worker half knows of one request."""

    retrieve: Future = Future.NONE
    store: Future = Future.NONE
    block: BlockId | None = None  # of the pending one
    is_finished: bool = False  # in finished_req_ids, and then in previously_finished
    was_sent: bool = False  # _returned_finished


class Kind(Enum):
    NONE = auto()
    LOOKUP = auto()
    QUERY_PREFETCH_STATUS = auto()
    FREE_LOOKUP_LOCKS = auto()
    END_SESSION = auto()
    RETRIEVE = auto()
    STORE = auto()


class Message(Record):
    kind: Kind = Kind.NONE
    request: RequestId = 0


class Chunk(Record):
    is_stored: bool = False
    contents: Block
    readers: Annotated[int, Range(0, len(IDS))] = 0  # its read lock counts them, and names none


class Server(Record):
    chunks: Annotated[list[Chunk], Size(len(REQUESTS))]
    jobs: Annotated[list[Lookup], Size(len(IDS))]  # _prefetch_jobs
    sessions: Annotated[list[Lookup], Size(len(IDS))]  # by their prefetch_hit_chunks


class Window(Enum):
    """Where a request is, between its lookup and the end of its load."""

    NONE = auto()
    BEFORE_ANSWER = auto()
    AFTER_ANSWER = auto()
    DURING_LOAD = auto()


class State(Record):
    submitted: Annotated[int, Range(0, len(IDS))] = 0
    engine: Engine
    trackers: Annotated[list[Tracker], Size(len(IDS))]
    transfers: Annotated[list[Transfers], Size(len(IDS))]
    from_scheduler: Annotated[list[Message], Size(3 * len(IDS))]
    from_worker: Annotated[list[Message], Size(len(IDS))]
    server: Server
    history: History
    has_wasted_kv: bool = False  # Only LoadedAgain reads it.
    # Only the witnesses read these.
    last_abort: Window = Window.NONE
    expired_before_load: bool = False
