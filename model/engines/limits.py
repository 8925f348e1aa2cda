"""What a check may use of states, memory and time, and how it ends when that is spent."""

import contextlib
import math
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING

import psutil
from tqdm import tqdm

from model.lang import reference
from model.lang.declarations import Spec
from model.lang.errors import UsageError
from model.lang.records import Codes

if TYPE_CHECKING:
    from model.compiler.ir import Program

MAX_STATES = 2**31 - 1  # half of what a state's number can hold
DEFAULT_SECONDS = 120
MACHINES_MEMORY = "the memory that this machine has left"
SURELY_FREE = 2**24  # bytes, for which the machine need not be asked
_SPARE_BYTES = 2**28  # for the rest of the machine

_deadline = ContextVar("deadline", default=math.inf)


class Undecided(Exception):
    """An engine has no answer, which must never pass for "no counterexample"."""


@dataclass(frozen=True)
class Limits:
    states: int = MAX_STATES
    memory: int = 4 * 2**30  # bytes
    threads: int = 1  # No result depends on it.
    # Memory ends a search, so that has no default. Nothing else would end z3, or `@initial`.
    seconds: int | None = None
    crosscheck: int = 200_000  # work for comparing a search with CPython: about 0.1 s


def spare_memory() -> int:
    return max(int(psutil.virtual_memory().available) - _SPARE_BYTES, SURELY_FREE)


@contextlib.contextmanager
def timed(limits: Limits, title: str, quietly: bool) -> Iterator[None]:
    """Set the deadline of `seconds_left`, unless there is one, and count down on a terminal."""
    if _deadline.get() < math.inf:
        yield
        return
    seconds, is_over = limits.seconds or DEFAULT_SECONDS, threading.Event()

    def count() -> None:
        layout = "{desc}: {n} of at most {total} s"
        off = quietly or None
        with tqdm(
            desc=title, total=seconds, bar_format=layout, leave=False, delay=1, disable=off
        ) as bar:
            while not is_over.wait(1):
                bar.update()

    token, counter = _deadline.set(time.monotonic() + seconds), threading.Thread(target=count)
    counter.start()
    try:
        yield
    finally:
        _deadline.reset(token)
        is_over.set()
        counter.join()


def seconds_left() -> float:
    """Raises Undecided if there are none."""
    if (left := _deadline.get() - time.monotonic()) <= 0:
        raise Undecided("reached --max-seconds")
    return left


def initial_states(spec: Spec, limits: Limits) -> list[Codes]:
    """CPython lists them one by one, so there may be more than any limit allows."""
    found: dict[Codes, None] = {}
    room, what = min((limits.memory, "--max-memory"), (spare_memory(), MACHINES_MEMORY))
    try:
        with timed(limits, "initial states", quietly=False):
            for move in reference.initial_moves(spec, before_each_try=seconds_left):
                found[move.state] = None
                if len(found) > limits.states:
                    raise Undecided("reached --max-states")
                # The tables and the packed copy take about as much again.
                if 2 * sys.getsizeof(move.state) * len(found) > room:
                    raise Undecided(f"reached {what}")
    except Undecided as error:
        raise Undecided(f"{error} in the initial states") from None
    return list(found)


def initial_states_of(program: "Program") -> Sequence[Codes]:
    return program.initial or initial_states(program.spec, Limits())


def listable_initial_states(spec: Spec) -> list[Codes]:
    """For a command that has no options for the limits."""
    try:
        return initial_states(spec, Limits())
    except Undecided:
        raise UsageError(f"{spec.name} has too many initial states to list") from None
