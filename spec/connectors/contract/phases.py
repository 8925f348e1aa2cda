"""How far a request has come, as the rig can tell it of any connector."""

from enum import Enum, auto

from spec.connectors.contract.settings import PAIR
from spec.connectors.contract.state import Answer, State
from spec.frame.router import Stage
from spec.frame.sizes import IDS, NAMES
from spec.vllm.engine import Status


class Phase(Enum):
    QUEUED = auto()
    LOOKED_UP = auto()
    LOADING = auto()
    LOADED = auto()
    COMPUTING = auto()  # in a forward pass
    DECODING = auto()  # between two
    FINISHED = auto()


def phase_of(s: State, r: int) -> Phase:
    """The request's phase on the engine that the router last sent it to."""
    if PAIR and s.routes[r].stage is not Stage.AT_DECODE:
        return _phase_on(s, r, -1, False)
    return _phase_on(s, r, 0, s.tasks[r].answer is not Answer.NONE)


def _phase_on(s: State, r: int, side: int, is_looked_up: bool) -> Phase:
    engine = s.engines[side]
    request = engine.requests[r]
    if request.status is Status.WAITING:
        return Phase.LOOKED_UP if is_looked_up else Phase.QUEUED
    if request.status is Status.WAITING_FOR_REMOTE_KVS:
        return Phase.LOADED if request.finished_recving else Phase.LOADING
    if request.status is Status.RUNNING:
        return Phase.COMPUTING if engine.in_forward_pass else Phase.DECODING
    return Phase.FINISHED


def phases(s: State) -> dict[str, str]:
    sent = [r for r in IDS if s.routes[r].stage is not Stage.UNSENT]
    return {NAMES[r]: phase_of(s, r).name.lower() for r in sent}
