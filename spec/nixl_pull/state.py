"""The state of one P, one D, and what lies between them.

Time moves in ticks of a sixth of kv_lease_duration. At the default of 30 s that is exact for the
lease, its extension, the heartbeat interval and D's safety margin. Deadlines are the ticks left.
"""

from enum import Enum, auto
from typing import Annotated

from model import Range, Record, Size
from spec.engine import Engine
from spec.history import History
from spec.nixl_pull.settings import LEASE_SECONDS
from spec.router import Route
from spec.sizes import IDS, REQUESTS, BlockId

LEASE = 6
TICK_SECONDS = LEASE_SECONDS // LEASE
LEASE_EXTENSION = 4
LEASE_SAFETY_MARGIN = 1

Ticks = Annotated[int, Range(0, LEASE)]


class Hold(Record):
    """What P's connector knows of one request."""

    # The scheduler half, until the next step.
    in_batch: bool = False
    not_processed: bool = False
    need_send: bool = False
    # The worker half.
    to_process: bool = False
    lease: Ticks | None = None  # _reqs_to_send

    @property
    def is_tracked(self) -> bool:
        return self.to_process or self.lease is not None


class Recv(Enum):
    NONE = auto()
    READ = auto()
    RELEASE = auto()  # no blocks to read: it only tells P


class Transfer(Enum):
    """A nixl handle, by what check_xfer_state answers."""

    NONE = auto()
    PROC = auto()
    DONE = auto()
    ERR = auto()


class Pull(Record):
    """What D's connector knows of one of its requests."""

    # The scheduler half.
    do_remote_prefill: bool = False
    heartbeats: bool = False  # _heartbeat_req_engine
    need_recv: Recv = Recv.NONE
    # The worker half.
    ready: Recv = Recv.NONE  # in _ready_requests, or will be once the handshake is done
    local_block: BlockId | None = None  # _recving_metadata
    transfer: Transfer = Transfer.NONE
    is_stranded: bool = False  # in _recving_metadata with no read to end it


class RemoteLease(Record):
    """What D's connector knows of one of P's requests."""

    in_heartbeat: bool = False  # HeartbeatInfo.req_ids
    is_new: bool = False  # _new_heartbeat_reqs
    deadline: Ticks = 0  # the later of remote_blocks_expiry_time and _remote_leases


class Handshake(Enum):
    NONE = auto()
    PENDING = auto()
    DONE = auto()


class Notifs(Record):
    """Notifications from D about one of P's requests. A second of a kind has no further effect."""

    heartbeat: bool = False
    release: bool = False


class State(Record):
    routes: Annotated[list[Route], Size(len(REQUESTS))]
    prefill: Engine
    holds: Annotated[list[Hold], Size(len(REQUESTS))]
    decode: Engine
    pulls: Annotated[list[Pull], Size(len(IDS))]
    remote_leases: Annotated[list[RemoteLease], Size(len(REQUESTS))]
    heartbeat_is_due: bool = True
    handshake: Handshake = Handshake.NONE
    in_flight: Annotated[list[Notifs], Size(len(REQUESTS))]
    unread: Annotated[list[Notifs], Size(len(REQUESTS))]  # at P's nixl agent
    history: History
