"""The four properties that the frame lacks, and the situations that a check must reach."""

from model import LeadsTo, invariant, liveness, sometimes, terminal
from spec.connectors.contract.actions import hold_expires
from spec.connectors.contract.connector import ROLES
from spec.connectors.contract.state import Answer, Copy, Hold, State, Task
from spec.frame import progress
from spec.frame.sizes import IDS
from spec.vllm import scheduler
from spec.vllm.engine import Role, Status


@invariant
def CleanAtRest(s: State) -> bool:
    if s.history.crashed or not _is_at_rest(s):
        return True
    return (
        all(task == Task(load=task.load) for task in s.tasks)  # The next step drops an ended load.
        and all(hold is Hold.NONE for hold in s.holds)
        and not any(entry.locks for entry in s.entries)
    )


@liveness(role=ROLES, r=IDS)
def BlocksFreed(s: State, role: Role, r: int) -> LeadsTo:
    return progress.blocks_freed(s, role.engine(s).requests[r])


@liveness(role=ROLES, r=IDS, unfair=[hold_expires])
def FreedWithoutTimeout(s: State, role: Role, r: int) -> LeadsTo:
    return progress.freed_without_timeout(s, role.engine(s).requests[r])


@liveness(role=ROLES, r=IDS)
def RequestEnds(s: State, role: Role, r: int) -> LeadsTo:
    return progress.request_ends(s, role.engine(s).requests[r])


def _is_at_rest(s: State) -> bool:
    is_copying = any(task.load is Copy.UNDER_WAY or task.source is not None for task in s.tasks)
    return not is_copying and not any(
        engine.in_forward_pass or engine.has_other_traffic or scheduler.has_requests(engine)
        for engine in s.engines
    )


@terminal
def IsOver(s: State) -> bool:
    return s.history.crashed or _is_at_rest(s)


@sometimes
def HitWaitsForBlock(s: State) -> bool:
    return any(task.answer is Answer.HIT for task in s.tasks)


@sometimes
def SaveHoldsBlock(s: State) -> bool:
    return any(task.owes_sent and task.source is not None for task in s.tasks)


@sometimes
def LoadHoldsBlock(s: State) -> bool:
    return any(
        s.engines[0].requests[r].status is Status.FINISHED and s.tasks[r].load is Copy.UNDER_WAY
        for r in IDS
    )


@sometimes
def PreemptedWhileSaving(s: State) -> bool:
    return any(task.was_preempted and task.source is not None for task in s.tasks)
