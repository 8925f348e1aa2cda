"""Where a request is in its life. The tours cover each abort, failure and expiry in each phase."""

from enum import Enum, auto

from spec.connectors.ascend_mooncake.state import State
from spec.frame.router import Stage
from spec.vllm.engine import Status


class Phase(Enum):
    QUEUED_ON_P = auto()
    IN_A_PASS_ON_P = auto()
    BETWEEN_PASSES_ON_P = auto()
    WITH_THE_ROUTER = auto()
    QUEUED_ON_D = auto()
    READING = auto()
    SENDING_DONE = auto()
    READ = auto()
    DECODING = auto()
    ENDED = auto()


def phase_of(s: State, r: int) -> Phase:
    on_p, on_d = s.prefill.requests[r].status, s.decode.requests[r].status
    if on_p is Status.WAITING:
        return Phase.QUEUED_ON_P
    if on_p is Status.RUNNING:
        return Phase.IN_A_PASS_ON_P if s.prefill.in_forward_pass else Phase.BETWEEN_PASSES_ON_P
    if s.routes[r].stage is Stage.HAS_PARAMS:
        return Phase.WITH_THE_ROUTER
    if on_d is Status.WAITING:
        return Phase.QUEUED_ON_D
    if s.pulls[r].local_block is not None:
        return Phase.READING
    if s.receiver.is_sending_done_for(r):
        return Phase.SENDING_DONE
    if on_d is Status.WAITING_FOR_REMOTE_KVS:
        return Phase.READ
    return Phase.DECODING if on_d is Status.RUNNING else Phase.ENDED
