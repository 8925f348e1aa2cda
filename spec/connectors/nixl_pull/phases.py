"""Where a request is in its life. Tours cover each abort, failure and expiry at each phase."""

from enum import Enum, auto

from spec.connectors.nixl_pull.state import Recv, State, Transfer
from spec.frame.router import Stage
from spec.frame.sizes import CHUNKS, prompt_of
from spec.vllm.engine import Engine, Status
from spec.vllm.scheduler import is_deferred


class Phase(Enum):
    UNSENT = auto()
    QUEUED_ON_P = auto()
    IN_A_PASS_ON_P = auto()
    IN_ITS_LAST_PASS_ON_P = auto()
    BETWEEN_PASSES_ON_P = auto()
    WITH_THE_ROUTER = auto()
    QUEUED_ON_D = auto()
    LOAD_DEFERRED = auto()
    LOAD_SCHEDULED = auto()
    AWAITING_THE_HANDSHAKE = auto()
    BEING_READ = auto()
    PARTLY_READ = auto()
    READ_BUT_UNREPORTED = auto()
    LOADED = auto()
    IN_A_PASS_ON_D = auto()
    BETWEEN_PASSES_ON_D = auto()
    PREEMPTED_ON_D = auto()
    ENDED_WHILE_LOADING = auto()
    ENDED_BUT_PINNED = auto()
    ENDED = auto()


def phase_of(s: State, r: int) -> Phase:
    stage, on_p = s.routes[prompt_of(r)].stage, s.prefill.requests[prompt_of(r)]
    if stage is Stage.UNSENT:
        return Phase.UNSENT
    if on_p.status is Status.WAITING:
        return Phase.QUEUED_ON_P
    if on_p.status is Status.RUNNING and on_p.computed_chunks == CHUNKS:
        return Phase.IN_ITS_LAST_PASS_ON_P
    if on_p.status is Status.RUNNING:
        return Phase.IN_A_PASS_ON_P if _is_in_pass(s.prefill, r) else Phase.BETWEEN_PASSES_ON_P
    if stage is Stage.HAS_PARAMS:
        return Phase.WITH_THE_ROUTER
    status = s.decode.requests[r].status
    if status is Status.WAITING:
        return Phase.QUEUED_ON_D if s.pulls[r].do_remote_prefill else Phase.PREEMPTED_ON_D
    if status is Status.WAITING_FOR_REMOTE_KVS:
        return _phase_of_load(s, r)
    if status is Status.RUNNING:
        return Phase.IN_A_PASS_ON_D if _is_in_pass(s.decode, r) else Phase.BETWEEN_PASSES_ON_D
    if status is Status.FINISHED:
        return Phase.ENDED_WHILE_LOADING
    return Phase.ENDED_BUT_PINNED if on_p.status is Status.FINISHED else Phase.ENDED


def _is_in_pass(engine: Engine, r: int) -> bool:
    return engine.in_forward_pass or any(b.work[r].block is not None for b in engine.batch_queue)


def _phase_of_load(s: State, r: int) -> Phase:
    pull = s.pulls[r]
    if s.decode.requests[r].finished_recving:
        return Phase.LOADED
    if is_deferred(s.decode, r):
        return Phase.LOAD_DEFERRED
    if Recv.READ in pull.need_recv:
        return Phase.LOAD_SCHEDULED
    if pull.ready is Recv.READ:
        return Phase.AWAITING_THE_HANDSHAKE
    if all(each is Transfer.PROC for each in pull.transfers):
        return Phase.BEING_READ
    return Phase.PARTLY_READ if pull.is_reading else Phase.READ_BUT_UNREPORTED
