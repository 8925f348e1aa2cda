"""The proxy in front of P and D, with the clients behind it."""

from enum import Enum, auto

from model import Record
from spec.sizes import BlockId


class Stage(Enum):
    UNSENT = auto()
    AT_PREFILL = auto()
    HAS_PARAMS = auto()  # P has answered with kv_transfer_params
    AT_DECODE = auto()
    DROPPED = auto()  # the client left before the hand-off


class Route(Record):
    """How far one client's request has come."""

    stage: Stage = Stage.UNSENT
    remote_block: BlockId | None = None  # as kv_transfer_params names it
    aborted_after_answer: bool = False
    retried: bool = False

    def receive_params(self, block: int | None) -> None:
        if self.stage is Stage.AT_PREFILL:
            self.stage = Stage.HAS_PARAMS
            self.remote_block = block
