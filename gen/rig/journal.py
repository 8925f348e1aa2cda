"""The record of one test: the steps taken, the faults injected and the properties broken."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Concatenate, ParamSpec, Protocol, TypeVar

# These can only be judged once everything has come to rest, so they have no step.
JUDGED_AT_REST = frozenset(
    {"BlocksFreed", "CleanAtRest", "FreedWithoutTimeout", "LoadedAgain", "RequestEnds"}
)

# Wrong KV may have been stored, and a checksum may then fail its load.
_AFTER_WRONG_KV = {"RightKV", "NoUseAfterFree", "NoFailureWithoutFault", "LoadedAgain"}
# The violations that engines outlive, each with what it may break for the requests after it.
OUTLIVED: dict[str, set[str]] = {
    "RightKV": _AFTER_WRONG_KV,
    "NoUseAfterFree": _AFTER_WRONG_KV,
    "NoFailureWithoutFault": {"NoFailureWithoutFault", "LoadedAgain"},
    "FreedWithoutTimeout": {"NoFailureWithoutFault"},
    "NoHitAcrossSalts": set(),
    "LoadedAgain": set(),
    "CleanAtRest": set(),
}

View = dict[str, str | int | bool | list[str]]


def is_the_rigs_own(name: str) -> bool:
    """Whether the rig made this request itself. No view or signal names such a one."""
    return bool(re.fullmatch(r"(extra|other)\d+", name))


@dataclass(frozen=True)
class Violation:
    property: str
    component: str
    step: int | None
    detail: str

    def __str__(self) -> str:
        when = "at rest" if self.step is None else f"at step {self.step}"
        return f"{self.property} is broken in the {self.component} {when}: {self.detail}"


class PropertyViolation(AssertionError):
    def __init__(self, violations: list[Violation], steps: list[str]) -> None:
        numbered = (f"{number:>4}. {step}" for number, step in enumerate(steps, 1))
        super().__init__("\n".join([*map(str, violations), "Steps so far:", *numbered]))
        self.violations, self.steps = violations, steps


@dataclass
class Journal:
    steps: list[str] = field(default_factory=list)
    violations: dict[str, Violation] = field(default_factory=dict)  # the first of each property
    reports: list[Violation] = field(default_factory=list)  # and all the others too
    are_all_known: Callable[[], bool] = lambda: False  # whether findings explain the violations
    unjudged: set[str] = field(default_factory=set)  # properties that a known one may have hurt
    has_fault: bool = False
    excused: set[str] = field(default_factory=set)  # the requests that a fault could have hurt
    in_step: bool = False
    after_step: list[Callable[[], None]] = field(default_factory=list)
    stable_ids: dict[str, str] = field(default_factory=dict)  # for ids with a random part
    descriptions: dict[str, str] = field(default_factory=dict)  # of the rig's requests, by name
    heard: set[str] = field(default_factory=set)  # every signal so far
    # For the names of those that a router sends. An engine numbers its own from 1.
    serial: Iterator[int] = field(default_factory=lambda: itertools.count(10**6))
    _signals: set[str] = field(default_factory=set)

    def signal(self, text: str) -> None:
        """Record an event that can be seen from outside, unless a word of it is the rig's own."""
        if not any(map(is_the_rigs_own, text.split())):
            self._signals.add(text)
            self.heard.add(text)

    def take_signals(self) -> set[str]:
        signals, self._signals = self._signals, set()
        return signals

    def record_fault(self, names: Iterable[str | None]) -> None:
        """The requests that it could hurt may now fail, or wait for a timeout. No other may."""
        self.has_fault = True
        self.excused.update(filter(None, names))

    def report(self, prop: str, component: str, detail: str, at: int | None = None) -> None:
        """`at` is the step that broke it, if that shows only later."""
        if prop in self.unjudged:
            return
        step = None if prop in JUDGED_AT_REST else at or len(self.steps)
        for request_id, stable in self.stable_ids.items():
            detail = detail.replace(request_id, stable)
        self.reports.append(Violation(prop, component, step, detail))
        self.violations.setdefault(prop, self.reports[-1])

    def go_on(self) -> bool:
        """Whether to send more requests, now that the cluster is at rest.

        After a new violation they would only add to the report. After a known one they are judged
        for all that it cannot have hurt.
        """
        broken = self.violations.keys()
        if broken and not (broken <= OUTLIVED.keys() and self.are_all_known()):
            return False
        self.unjudged.update(*(OUTLIVED[each] for each in broken))
        return True

    def raise_violations(self) -> None:
        __tracebackhide__ = True
        violations, self.violations = list(self.violations.values()), {}
        if violations:
            raise PropertyViolation(violations, self.steps)


class _Actor(Protocol):
    name: str
    journal: Journal


A = TypeVar("A", bound=_Actor)
P = ParamSpec("P")


def step(method: Callable[Concatenate[A, P], None]) -> Callable[Concatenate[A, P], None]:
    """Mark something that a test can do. Steps that another step takes are not numbered."""

    @functools.wraps(method)
    def numbered(actor: A, /, *args: P.args, **kwargs: P.kwargs) -> None:
        __tracebackhide__ = True
        journal, is_nested = actor.journal, actor.journal.in_step
        if not is_nested:
            arguments = [*map(repr, args), *(f"{key}={value!r}" for key, value in kwargs.items())]
            journal.steps.append(f"{actor.name}.{method.__name__}({', '.join(arguments)})")
        journal.in_step = True
        try:
            method(actor, *args, **kwargs)
        finally:
            journal.in_step = is_nested
        if not is_nested:
            for observe in journal.after_step:
                observe()

    return numbered
