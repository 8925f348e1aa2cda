"""One P with NixlConnector, one D with both children, and what lies between them."""

from enum import Enum, auto
from typing import Annotated

from model import Record, Size
from spec.connectors.offloading.connector.state import Offloading
from spec.frame.history import History
from spec.frame.router import Route
from spec.frame.sizes import REQUESTS
from spec.vllm.engine import Engine


class Recv(Enum):
    NONE = auto()
    READ = auto()
    RELEASE = auto()  # no blocks to read: it only tells P


class Read(Enum):
    NONE = auto()
    POSTED = auto()
    DONE = auto()
    FAILED = auto()


class Pull(Record):
    """What D's NIXL child knows of one request."""

    do_remote_prefill: bool = False
    queued: Recv = Recv.NONE  # until a step finds the handshake done
    read: Read = Read.NONE
    is_stranded: bool = False  # in _recving_metadata with no read to end it


class Release(Enum):
    NONE = auto()
    IN_FLIGHT = auto()
    UNREAD = auto()  # or the lease has run out


class Handshake(Enum):
    NONE = auto()
    PENDING = auto()
    DONE = auto()


class Child(Enum):
    NONE = auto()
    NIXL = auto()
    OFFLOADING = auto()


class State(Record):
    routes: Annotated[list[Route], Size(len(REQUESTS))]
    prefill: Engine
    decode: Engine
    chosen: Annotated[list[Child], Size(len(REQUESTS))]  # _requests_to_connector
    # It failed to load and lost its block, but the scheduler still reserves one for it.
    is_reserved: Annotated[list[bool], Size(len(REQUESTS))]
    pulls: Annotated[list[Pull], Size(len(REQUESTS))]
    offloading: Offloading
    handshake: Handshake = Handshake.NONE
    releases: Annotated[list[Release], Size(len(REQUESTS))]
    history: History
