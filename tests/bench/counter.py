"""One long path: the deepest and narrowest graph."""

from typing import Annotated

from model import Range, Record, action, invariant, param, require

N = param("N", 1000, range(1, 2**31))


class State(Record):
    count: Annotated[int, Range(0, N)]


@action
def counts(s: State) -> None:
    require(s.count < N)
    s.count += 1


@action
def starts_again(s: State) -> None:
    require(s.count == N)
    s.count = 0


@invariant
def InRange(s: State) -> bool:
    return s.count <= N
