"""The engines, and as little of a connector as the rules speak of."""

from enum import Enum, auto
from typing import Annotated

from model import Range, Record, Size
from spec.connectors.contract.settings import PAIR
from spec.frame.history import History
from spec.frame.router import Route
from spec.frame.sizes import IDS, BlockId, RequestId
from spec.vllm.engine import Engine


class Traits(Record):
    """What the rules leave to the connector."""

    answers_late: bool = False  # its first answer to a lookup is None
    saves_in_background: bool = False


class Answer(Enum):
    NONE = auto()
    ASK_AGAIN = auto()
    MISS = auto()
    HIT = auto()


class Copy(Enum):
    NONE = auto()
    UNDER_WAY = auto()
    DONE = auto()
    FAILED = auto()


class Task(Record):
    """What the two halves know of one request, on the engine that may load it."""

    answer: Answer = Answer.NONE
    is_allocated: bool = False
    plans_load: bool = False  # in the metadata
    plans_save: bool = False
    was_preempted: bool = False  # since the last step
    load: Copy = Copy.NONE
    owes_received: bool = False
    target: BlockId | None = None
    source: BlockId | None = None  # of a save that is under way
    owes_sent: bool = False
    is_aborted_load: bool = False  # in the scheduler's own _aborted_kv_loads


class Entry(Record):
    """What the cache has for one prompt."""

    is_stored: bool = False
    locks: Annotated[int, Range(0, 2)] = 0


class Hold(Enum):
    """P's side of a hand-off."""

    NONE = auto()
    HELD = auto()
    RELEASED = auto()


class State(Record):
    traits: Traits
    engines: Annotated[list[Engine], Size(1 + PAIR)]  # P comes last
    routes: Annotated[list[Route], Size(len(IDS))]
    tasks: Annotated[list[Task], Size(len(IDS))]
    entries: Annotated[list[Entry], Size(len(IDS))]
    holds: Annotated[list[Hold], Size(len(IDS) * PAIR)]
    failing_load: RequestId | None = None  # within one action only
    history: History
