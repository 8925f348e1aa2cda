"""Chandy and Misra's dining philosophers: eating dirties a fork, and a dirty fork is handed over.

Philosopher p has fork p on the left and the next one on the right.
"""

from enum import Enum, auto
from typing import Annotated

from model import (
    WEAK,
    LeadsTo,
    Range,
    Record,
    Size,
    action,
    initial,
    invariant,
    leads_to,
    liveness,
    param,
    require,
)

N = param("N", 5, range(2, 1025))
SEATS = range(N)


class Doing(Enum):
    LOOKING = auto()
    EATING = auto()
    THINKING = auto()


class Philosopher(Record):
    doing: Doing
    is_hungry: bool = True


class Fork(Record):
    holder: Annotated[int, Range(0, N - 1)]
    is_clean: bool


class State(Record):
    philosophers: Annotated[list[Philosopher], Size(N)]
    forks: Annotated[list[Fork], Size(N)]


@initial
def lay_the_table(s: State) -> None:
    """The first has two forks and the second has none, so that nobody waits in a circle."""
    for p in SEATS[2:]:
        s.forks[p].holder = p


@action(p=SEATS, fairness=WEAK)
def look_at_forks(s: State, p: int) -> None:
    me, left, right = s.philosophers[p], s.forks[p], s.forks[(p + 1) % N]
    require(me.doing is Doing.LOOKING)
    for fork, neighbour in ((left, (p - 1) % N), (right, (p + 1) % N)):
        if fork.holder == p and not fork.is_clean:
            fork.holder, fork.is_clean = neighbour, True
            break
    if not me.is_hungry:
        me.doing = Doing.THINKING
    elif all(fork.holder == p and fork.is_clean for fork in (left, right)):
        me.doing = Doing.EATING


@action(p=SEATS, fairness=WEAK)
def finish_eating(s: State, p: int) -> None:
    require(s.philosophers[p].doing is Doing.EATING)
    s.philosophers[p] = Philosopher(is_hungry=False)
    s.forks[p].is_clean = s.forks[(p + 1) % N].is_clean = False


@action(p=SEATS, fairness=WEAK)
def finish_thinking(s: State, p: int) -> None:
    require(s.philosophers[p].doing is Doing.THINKING)
    s.philosophers[p] = Philosopher(is_hungry=True)


@invariant(p=SEATS)
def ExclusiveAccess(s: State, p: int) -> bool:
    return not all(s.philosophers[q].doing is Doing.EATING for q in (p, (p + 1) % N))


@liveness(p=SEATS)
def NobodyStarves(s: State, p: int) -> LeadsTo:
    return leads_to(True, not s.philosophers[p].is_hungry)
