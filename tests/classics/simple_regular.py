"""The algorithm of Lamport's "Teaching Concurrency", on regular registers.

Each process writes 1 to its own register, and then reads its neighbour's. A read that overlaps the
write may see either value. Even so, some process reads a 1.
"""

from enum import Enum, auto
from typing import Annotated

from model import Range, Record, Size, action, choose, invariant, param, require, terminal

N = param("N", 8, range(1, 1025))
PROCESSES = range(N)


class Step(Enum):
    STARTING = auto()
    WRITING = auto()
    READING = auto()
    DONE = auto()


class Process(Record):
    step: Step
    may_show: Annotated[list[bool], Size(2)] = [True, False]  # noqa: RUF012 (a default is copied)
    seen: Annotated[int, Range(0, 1)]


class State(Record):
    processes: Annotated[list[Process], Size(N)]


@action(p=PROCESSES)
def begin_write(s: State, p: int) -> None:
    me = s.processes[p]
    require(me.step is Step.STARTING)
    me.step, me.may_show[1] = Step.WRITING, True


@action(p=PROCESSES)
def end_write(s: State, p: int) -> None:
    me = s.processes[p]
    require(me.step is Step.WRITING)
    me.step, me.may_show[0] = Step.READING, False


@action(p=PROCESSES)
def read(s: State, p: int) -> None:
    me, value = s.processes[p], choose((0, 1))
    require(me.step is Step.READING and s.processes[p - 1].may_show[value])
    me.step, me.seen = Step.DONE, value


@terminal
def all_done(s: State) -> bool:
    return all(process.step is Step.DONE for process in s.processes)


@invariant
def PCorrect(s: State) -> bool:
    return not all_done(s) or any(process.seen == 1 for process in s.processes)
