"""Two-phase commit between a transaction manager and N resource managers.

Messages are never lost or consumed, so each one is a flag that says it has been sent.
"""

from enum import Enum, auto
from typing import Annotated

from model import Record, Size, action, invariant, param, require

N = param("N", 3, range(1, 1025))
MANAGERS = range(N)


class Phase(Enum):
    WORKING = auto()
    PREPARED = auto()
    COMMITTED = auto()
    ABORTED = auto()


class Manager(Record):
    phase: Phase
    sent_prepared: bool
    seen_prepared: bool  # by the transaction manager


class State(Record):
    managers: Annotated[list[Manager], Size(N)]
    decision: Phase | None


@action(m=MANAGERS)
def tm_receives_prepared(s: State, m: int) -> None:
    require(s.decision is None and s.managers[m].sent_prepared)
    s.managers[m].seen_prepared = True


@action
def tm_commits(s: State) -> None:
    require(s.decision is None and all(manager.seen_prepared for manager in s.managers))
    s.decision = Phase.COMMITTED


@action
def tm_aborts(s: State) -> None:
    require(s.decision is None)
    s.decision = Phase.ABORTED


@action(m=MANAGERS)
def rm_prepares(s: State, m: int) -> None:
    require(s.managers[m].phase is Phase.WORKING)
    s.managers[m].phase = Phase.PREPARED
    s.managers[m].sent_prepared = True


@action(m=MANAGERS)
def rm_chooses_to_abort(s: State, m: int) -> None:
    require(s.managers[m].phase is Phase.WORKING)
    s.managers[m].phase = Phase.ABORTED


@action(m=MANAGERS)
def rm_receives_decision(s: State, m: int) -> None:
    require(s.decision is not None)
    s.managers[m].phase = s.decision


@invariant
def Consistent(s: State) -> bool:
    phases = [manager.phase for manager in s.managers]
    return not (Phase.COMMITTED in phases and Phase.ABORTED in phases)
