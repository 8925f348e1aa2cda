"""The state of one P, one D, and what lies between them.

Time moves in ticks of a sixth of kv_lease_duration, which is the heartbeat interval.
"""

from enum import Enum, auto
from typing import Annotated

from model import Range, Record, Size
from spec.connectors.nixl_push.settings import WATCHDOG
from spec.frame.history import History
from spec.frame.router import Route
from spec.frame.sizes import REQUESTS, BlockId, RequestId
from spec.vllm import metadata
from spec.vllm.engine import Engine

LEASE = 6
LEASE_EXTENSION = 4
TICK_SECONDS = 5
REGISTRATION_TIMEOUT = 0 if WATCHDOG == "logs" else 2 * LEASE  # as the rig sets it

_EACH = Size(len(REQUESTS))


class Queued(Enum):
    """Where a writer thread has a finished request's blocks, or a registration to send."""

    NOWHERE = auto()
    IN_INBOX = auto()  # _finished_blocks_inbox, or _reg_send_inbox
    UNMATCHED = auto()  # _push_finished_blocks
    BEHIND_HANDSHAKE = auto()
    DEFERRED = auto()  # _deferred_push_inbox


class Transfer(Enum):
    """A nixl handle, by what check_xfer_state answers."""

    NONE = auto()
    PROC = auto()
    DONE = auto()
    ERR = auto()
    ABANDONED = auto()  # released while PROC: its bytes still move, but it sends no completion


class Push(Record):
    """One of P's requests, from its finished blocks to the end of their write."""

    queued: Queued = Queued.NOWHERE
    source: BlockId | None = None
    reader: RequestId | None = None  # whose registration it was paired with
    target: BlockId | None = None
    transfer: Transfer = Transfer.NONE

    @property
    def is_writing(self) -> bool:
        return self.transfer in (Transfer.PROC, Transfer.ABANDONED)


class Changes(Record):
    """What the metadata tells P's worker of one request."""

    in_batch: bool = False
    not_processed: bool = False
    need_send: bool = False


class Hold(Record):
    """What else P's connector knows of one request."""

    changes: Annotated[list[Changes], metadata.ON_PREFILL]
    # The worker half.
    to_process: bool = False
    lease: Annotated[int, Range(0, LEASE)] | None = None  # _reqs_to_send, in ticks left
    evicts: bool = False  # _evict_finished_inbox
    registration: BlockId | None = None  # _pending_d_registrations, by its request on D
    refusal: Queued = Queued.NOWHERE  # of that registration


class Orders(Record):
    """What the metadata tells D's worker of one request."""

    beats: bool = False
    need_recv: bool = False
    need_cancel: bool = False
    timed_out: bool = False
    rejection: bool = False  # an empty receive, under the id that the API server gives it


class Load(Record):
    """What D's connector knows of one request."""

    # The scheduler half.
    do_remote_prefill: bool = False
    heartbeats: bool = False
    orders: Annotated[list[Orders], metadata.ON_DECODE]
    deadline: Annotated[int, Range(0, REGISTRATION_TIMEOUT)] | None = None  # in ticks left
    # The worker half.
    is_recving: bool = False  # _recving_metadata
    queued: Queued = Queued.NOWHERE
    registration: BlockId | None = None  # until it is sent
    cancel: Queued = Queued.NOWHERE
    has_failed: bool = False  # _failed_recv_reqs
    keeps_rejection: bool = False  # in _recving_metadata


class Notifs(Record):
    """The notifications about one request, at one point of their way."""

    heartbeat: bool = False
    registration: BlockId | None = None
    cancel: bool = False
    # From P to D.
    completion: bool = False
    refusal: bool = False


class Handshake(Enum):
    NONE = auto()
    PENDING = auto()
    DONE = auto()


class Worker(Record):
    handshake: Handshake = Handshake.NONE  # with the other engine
    is_woken: bool = False  # _push_writer_wake


class State(Record):
    routes: Annotated[list[Route], _EACH]
    prefill: Engine
    p_worker: Worker
    holds: Annotated[list[Hold], _EACH]
    pushes: Annotated[list[Push], _EACH]
    has_failed_recv: bool = False  # P's _failed_recv_reqs is not empty
    decode: Engine
    d_worker: Worker
    loads: Annotated[list[Load], _EACH]
    heartbeat_is_due: bool = True
    in_flight: Annotated[list[Notifs], _EACH]
    unread: Annotated[list[Notifs], _EACH]  # at a nixl agent
    forwarded: Annotated[list[Notifs], _EACH]  # _pending_completion_notifs
    refuses_post: bool = False
    refused_notif: RequestId | None = None  # the request that it would name
    b_is_ahead: bool = False  # it reached D before a, with the same id
    # For the windows. No component reads these.
    ignored_heartbeat: Annotated[list[bool], _EACH]  # that would have renewed the lease
    dropped_write: bool = False
    dropped_registration: bool = False
    history: History
