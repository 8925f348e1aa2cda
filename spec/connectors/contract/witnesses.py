"""The situations that a check must reach."""

from model import sometimes
from spec.connectors.contract.state import Answer, Copy, State
from spec.frame.sizes import IDS
from spec.vllm.engine import Status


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
