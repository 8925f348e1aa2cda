"""Where a request is on each side. The tours cover one side's events in the other's phases."""

from enum import Enum, auto

from spec.connectors.mooncake.state import Stage, State
from spec.vllm.engine import Status


class Phase(Enum):
    NOT_YET_ON_P = auto()
    QUEUED_ON_P = auto()
    PREFILLING = auto()
    HELD_ON_P = auto()
    GONE_FROM_P = auto()
    NOT_YET_ON_D = auto()
    QUEUED_ON_D = auto()
    ASKING = auto()
    WAITING_FOR_P = auto()
    WRITING = auto()
    ANSWERED = auto()
    DECODING = auto()
    GONE_FROM_D = auto()
    AWAITING_ACK = auto()


def prefill_phase(s: State, r: int) -> Phase:
    status = s.prefill.requests[r].status
    if status is Status.WAITING:
        return Phase.QUEUED_ON_P
    if status is Status.RUNNING:
        return Phase.PREFILLING
    if status is Status.FINISHED:
        return Phase.HELD_ON_P
    return Phase.GONE_FROM_P if s.routes[r].to_prefill else Phase.NOT_YET_ON_P


def decode_phase(s: State, r: int) -> Phase:
    status, stage = s.decode.requests[r].status, s.pulls[r].stage
    if status is Status.WAITING:
        return Phase.QUEUED_ON_D
    if stage in (Stage.QUEUED, Stage.BACKLOGGED):
        return Phase.ASKING
    if stage is not Stage.ABSENT:
        return Phase.WRITING if stage is Stage.WRITING else Phase.WAITING_FOR_P
    if s.pulls[r].ack is not None:
        return Phase.AWAITING_ACK
    if status is Status.WAITING_FOR_REMOTE_KVS:
        return Phase.ANSWERED
    if status is Status.RUNNING:
        return Phase.DECODING
    return Phase.GONE_FROM_D if s.routes[r].to_decode else Phase.NOT_YET_ON_D
