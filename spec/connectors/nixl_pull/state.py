"""The state of one P, one D, and what lies between them.

Time moves in ticks of a sixth of kv_lease_duration. At the default of 30 s that is exact for the
lease, its extension, the heartbeat interval and D's safety margin. Deadlines are the ticks left.
"""

from enum import Enum, auto
from typing import Annotated

from model import Range, Record, Size
from spec.connectors.nixl_pull.settings import (
    ABORT_RELEASES_HANDLE,
    D_RANKS,
    HALF_READS,
    LEASE_SECONDS,
    MARKS_RENEWALS,
    P_RANKS,
    PARAMS_SERVE_ONCE,
)
from spec.frame.history import History
from spec.frame.router import STREAMS, Route
from spec.frame.sizes import IDS, REQUESTS, BlockId, RequestId
from spec.vllm import metadata
from spec.vllm.engine import Engine

LEASE = 6
TICK_SECONDS = LEASE_SECONDS // LEASE
LEASE_EXTENSION = 4
LEASE_SAFETY_MARGIN = 1

# A read has one handle for each pair of ranks, and each handle moves its bytes in one or two parts.
HANDLES = range(max(P_RANKS, D_RANKS))
PARTS = len(HANDLES) * (1 + HALF_READS)

Ticks = Annotated[int, Range(0, LEASE)]


def handles_of(rank: int, ranks: int) -> list[int]:
    return [handle for handle in HANDLES if handle % ranks == rank]


class Changes(Record):
    """What NixlConnectorMetadata tells P's workers of one request."""

    in_batch: bool = False
    not_processed: bool = False
    need_send: bool = False


class Tracking(Record):
    """What one of P's workers knows of one request."""

    to_process: bool = False
    lease: Ticks | None = None  # _reqs_to_send
    releases: Annotated[int, Range(0, len(HANDLES) // P_RANKS - 1)] = 0  # and more are due
    renewals: Annotated[int, Range(0, int(MARKS_RENEWALS))] = 0  # for the tours; at most one counts

    @property
    def is_tracked(self) -> bool:
        return self.to_process or self.lease is not None


class Hold(Record):
    """What P's connector knows of one request."""

    changes: Annotated[list[Changes], metadata.ON_PREFILL]
    ranks: Annotated[list[Tracking], Size(P_RANKS)]
    reports: Annotated[int, Range(0, P_RANKS - 1)] = 0  # in KVOutputAggregator

    @property
    def is_tracked(self) -> bool:
        return any(rank.is_tracked for rank in self.ranks)

    def has_lease_of(self, ticks: int) -> bool:
        return any(rank.lease == ticks for rank in self.ranks)


class Recv(Enum):
    NONE = auto()
    READ = auto()
    RELEASE = auto()  # no blocks to read: it only tells P


class Transfer(Enum):
    """A nixl handle, by what check_xfer_state answers."""

    NONE = auto()
    PROC = auto()
    HALF = auto()  # PROC too
    DONE = auto()
    ERR = auto()  # also stands for a read that fails with no handle
    STUCK = auto()  # ERR, and release_xfer_handle will raise
    DISCONNECTED = auto()
    ABANDONED = auto()  # released while PROC: its bytes still move, but it sends no release


MOVING = (Transfer.PROC, Transfer.HALF, *[Transfer.ABANDONED] * ABORT_RELEASES_HANDLE)


class Pull(Record):
    """What D's connector knows of one of its requests."""

    # The scheduler half.
    do_remote_prefill: bool = False
    heartbeats: bool = False  # _heartbeat_req_engine
    need_recv: Annotated[list[Recv], metadata.ON_DECODE]
    # The worker halves.
    ready: Recv = Recv.NONE  # in _ready_requests, or will be once the handshake is done
    local_block: BlockId | None = None  # _recving_metadata
    transfers: Annotated[list[Transfer], Size(len(HANDLES))]
    failures: Annotated[int, Range(0, len(HANDLES) // D_RANKS - 1)] = 0  # _recv_failures
    reports: Annotated[int, Range(0, D_RANKS - 1)] = 0  # in KVOutputAggregator
    was_rejected: bool = False  # so need_recv has it under the client's own id
    is_stranded: bool = False  # in _recving_metadata with no read to end it
    right_parts: Annotated[int, Range(0, PARTS - 1)] = 0  # that have landed; D does not know

    @property
    def is_reading(self) -> bool:
        return any(each in MOVING for each in self.transfers)

    @property
    def has_ended_handle(self) -> bool:
        return any(each not in (Transfer.NONE, *MOVING) for each in self.transfers)


class RemoteLease(Record):
    """What D's connector knows of one of P's requests."""

    in_heartbeat: bool = False  # HeartbeatInfo.req_ids
    beats: Annotated[
        list[bool], metadata.ON_DECODE
    ]  # until a step takes it, in _new_heartbeat_reqs
    deadline: Ticks = 0  # the later of remote_blocks_expiry_time and _remote_leases
    served: Annotated[int, Range(0, LEASE * PARAMS_SERVE_ONCE)] = 0  # ticks until D forgets it
    lost_heartbeat: bool = False  # one that the deadline rests on; D does not know


class Rejection(Record):
    """The release of the request by which D's API server rejects one that has ended on D."""

    need_recv: Annotated[list[bool], metadata.ON_DECODE]
    is_ready: bool = False


class Handshake(Enum):
    NONE = auto()
    PENDING = auto()
    DONE = auto()


class Notifs(Record):
    """Notifications from D about one of P's requests. A second of a kind has no further effect."""

    heartbeat: bool = False
    releases: Annotated[list[bool], Size(len(HANDLES))]


class Peers(Enum):
    BOTH_UP = auto()
    P_IS_GONE = auto()
    P_IS_FORGOTTEN = auto()  # and D has dropped its agents
    D_IS_GONE = auto()


class State(Record):
    routes: Annotated[list[Route], Size(len(REQUESTS))]
    prefill: Engine
    holds: Annotated[list[Hold], Size(len(REQUESTS))]
    decode: Engine
    pulls: Annotated[list[Pull], Size(len(IDS))]
    remote_leases: Annotated[list[RemoteLease], Size(len(REQUESTS))]
    rejections: Annotated[list[Rejection], Size(len(REQUESTS) * (not STREAMS))]
    heartbeat_is_due: bool = True
    handshake: Handshake = Handshake.NONE
    is_disconnected: bool = False  # P is in _disconnected_remote_engines
    is_invalid: bool = False  # and in _invalid_remote_engines, until no read is left
    in_flight: Annotated[list[Notifs], Size(len(REQUESTS))]
    unread: Annotated[list[Notifs], Size(len(REQUESTS))]  # at P's nixl agents
    peers: Peers = Peers.BOTH_UP
    is_reset: bool = False  # nixl has seen the connection to the P that is gone close
    refuses_post: bool = False
    refused_notif: RequestId | None = None  # the request on P that it would name
    has_preempted: bool = False
    b_took_over: bool = False  # P's tables have request b under the id that D knows a by
    history: History

    @property
    def is_clean(self) -> bool:
        """_ready_requests, _remote_leases and leases are exempt: later traffic prunes them."""
        return (
            all(
                hold == Hold() or any(each.lease is not None for each in hold.ranks)
                for hold in self.holds
            )
            and not self.decode.keeps_stale_report
            and all(pull == Pull(ready=pull.ready) for pull in self.pulls)
            and all(
                lease == RemoteLease(deadline=lease.deadline, served=lease.served)
                for lease in self.remote_leases
            )
        )

    def age_leases(self, r: int) -> None:
        """Take a tick off what each engine knows of this request's lease."""
        for tracking in self.holds[r].ranks:
            if tracking.lease:
                tracking.lease -= 1
        lease = self.remote_leases[r]
        lease.deadline = max(lease.deadline - 1, 0)
        if PARAMS_SERVE_ONCE:
            lease.served = max(lease.served - 1, 0)
