"""The state of one P, one D, and what lies between them.

Time moves in ticks of just over a sixth of VLLM_MOONCAKE_ABORT_REQUEST_TIMEOUT.
"""

from enum import Enum, auto
from typing import Annotated

from model import Range, Record, Size
from spec.connectors.mooncake.settings import (
    IDS_MAY_BE_SHARED,
    LAYERWISE,
    PULLS,
    request_of,
)
from spec.frame.history import History
from spec.frame.sizes import REQUESTS, BlockId, RequestId
from spec.vllm import metadata
from spec.vllm.engine import Engine

TICK_SECONDS = 80
TIMEOUT = 6
RECEIVE_TIMEOUT = 7  # D's socket waits 60 s longer
LAYERS = range(2)
WRITES = range(len(REQUESTS) * len(LAYERS))  # Each is named for its first request and layer.

Ticks = Annotated[int, Range(0, TIMEOUT)]
Message = Annotated[int, Range(0, len(PULLS) - 1)]  # It is named for the first of its pulls.


class Route(Record):
    """The router sends a request to P and to D, and neither half waits for the other."""

    to_prefill: bool = False
    to_decode: bool = False
    has_left: bool = False  # the client
    is_cancelled: bool = False  # on P, though D has it
    is_lost: bool = False  # on its way to P
    stops: bool = False  # at the token that P samples
    shares_id: bool = False  # It has the transfer id of a.
    owes_rejection: bool = False

    @property
    def owes_prefill(self) -> bool:
        return self.to_decode and not self.to_prefill

    @property
    def owes_decode(self) -> bool:
        return self.to_prefill and not self.to_decode and not self.has_left

    @property
    def is_owed(self) -> bool:
        return self.owes_prefill or self.owes_decode or self.owes_rejection


class Changes(Record):
    """What the metadata tells P's worker of one request."""

    is_allocated: bool = False
    need_send: bool = False
    not_processed: bool = False


class Hold(Record):
    """What P's connector knows by request id."""

    changes: Annotated[list[Changes], metadata.ON_PREFILL]
    finished: bool = False  # in the worker
    was_preempted: bool = False


class Send(Record):
    """What P's worker knows by transfer id."""

    has_entry: bool = False  # in reqs_need_send, or in layerwise mode in requests_to_send
    owner: RequestId | None = None  # once it is ready, or in layerwise mode from the first chunk
    ticks_left: Ticks = 0
    expired_ticks_left: Ticks | None = None  # in _expired_transfer_ids, or retired


class LayerStatus(Enum):
    UNSENT = auto()
    WRITING = auto()
    SENT = auto()
    FAILED = auto()


class Layer(Record):
    status: LayerStatus = LayerStatus.UNSENT
    write: Annotated[int, Range(0, len(WRITES) - 1)] = 0


class RequestState(Record):
    """What layerwise mode adds to a Send."""

    layers: Annotated[list[Layer], Size(len(LAYERS))]
    sealed: bool = False  # The last chunk has been computed.
    inference_finished: bool = False
    transfer_finished: bool = False
    has_error: bool = False
    is_ack_scheduled: bool = False
    is_in_retired: bool = False  # the sender loop's table, which keeps an id past its deadline


class Stage(Enum):
    """How far a pull has come on P."""

    ABSENT = auto()
    QUEUED = auto()  # on its way
    BACKLOGGED = auto()  # in sender_worker_queue, since every task is busy
    WAITING = auto()  # for its entry to be ready
    ORPHANED = auto()  # It waits on an entry that has left the table.
    DROPPED = auto()  # Its entry was ready, and left the table before the task got to it.
    WRITING = auto()
    READY = auto()  # In layerwise mode it then waits in send_ready_queue, for P's next step.


class Ack(Enum):
    OK = auto()
    ERROR = auto()


class Pull(Record):
    """One request's part of a MooncakeXferMetadata."""

    # D's scheduler half, and its metadata.
    need_recv: Annotated[list[bool], metadata.ON_DECODE]
    target: BlockId | None = None  # With none, the pull only releases P's block.
    # D's worker.
    message: Message = 0  # A step's pulls share one.
    patience: Annotated[int, Range(1, RECEIVE_TIMEOUT)] | None = None  # while D waits
    finished: bool = False
    failed: bool = False
    # P's sender task.
    stage: Stage = Stage.ABSENT
    ticks_left: Ticks = 0
    source: RequestId | None = None
    is_slow: bool = False  # A tick has passed during the write.
    has_lost_entry: bool = False  # Another pull has ended the transfer during the write.
    # The network, in layerwise mode.
    ack: Ack | None = None


class Seen(Record):
    """What has happened, for the witnesses. No component reads it."""

    refusal: bool = False
    pull_after_expiry: bool = False
    write_after_giving_up: bool = False
    rejection_after_transfer: bool = False
    unanswered_pull: bool = False
    duplicate_beside_another: bool = False


class State(Record):
    routes: Annotated[list[Route], Size(len(REQUESTS))]
    prefill: Engine
    holds: Annotated[list[Hold], Size(len(REQUESTS))]
    sends: Annotated[list[Send], Size(len(REQUESTS))]
    layerwise: Annotated[list[RequestState], Size(len(REQUESTS) * LAYERWISE)]
    decode: Engine
    pulls: Annotated[list[Pull], Size(len(PULLS))]
    # Those on their way, in sender_worker_queue or in a task, oldest first.
    messages: Annotated[list[Message | None], Size(len(PULLS))]
    seen: Seen
    history: History

    def transfer_of(self, p: int) -> int:
        """Of a pull, or of the request with that number."""
        r = request_of(p)
        return 0 if IDS_MAY_BE_SHARED and self.routes[r].shares_id else r
