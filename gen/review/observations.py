"""What a tree did in each test, with no verdict: the release to judge it by is chosen later."""

import functools
import operator
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from typing import TypeVar

import pydantic

from gen.run.expectations import GeneratedTest
from gen.run.neighbours.search import Result, Search
from gen.run.record import Record
from gen.run.verdicts import Verdict, judge

T = TypeVar("T", bound=GeneratedTest)


@dataclass(kw_only=True)
class Observation(Record):
    """A record, with the test that it is of."""

    test: GeneratedTest

    def verdict_on(self, release: str) -> Verdict:
        return judge(self, self.test.on(release))

    @property
    def shows_finding(self) -> bool:
        """Whether it broke what its finding is about, where the finding says."""
        return any((prop, where[0]) in self.breaches for prop, where in self.test.breaks.items())


class Facts(pydantic.BaseModel):
    """What the probes recorded."""

    at_import: list[int] = []
    at_start: list[int] = []  # of the connector
    in_tests: list[int] = []
    by_test: dict[str, str] = {}  # a bit for each of `in_tests`, in hexadecimal
    # Statements that filled a cache, or ran more often in one of a test's two runs. Later tests
    # may depend on them without running them. None unless the request had `repeats`.
    once: list[int] | None = None

    def add_tests(self, facts: Mapping[str, Set[int]]) -> None:
        self.in_tests = sorted(set[int]().union(*facts.values()))
        places = {each: -1 - n for n, each in enumerate(self.in_tests)}
        for test, own in facts.items():
            bits = bytearray(b"0" * (len(places) + 1))
            for each in own:
                bits[places[each]] = ord("1")
            self.by_test[test] = f"{int(bits, 2):x}"

    def extend(self, other: "Facts") -> None:
        """Add its tests. `in_tests` may then have a fact twice."""
        for test, bits in other.by_test.items():
            self.by_test[test] = f"{int(bits, 16) << len(self.in_tests):x}"
        self.in_tests += other.in_tests

    def of_each(self, among: Set[int]) -> dict[str, set[int]]:
        """By test, without those of the start."""
        wanted = [(n, each) for n, each in enumerate(self.in_tests) if each in among]
        masks = {test: int(bits, 16) for test, bits in self.by_test.items()}
        return {test: {each for n, each in wanted if masks[test] >> n & 1} for test in masks}

    def of_tests(self, tests: Iterable[str]) -> set[int]:
        mask = functools.reduce(operator.or_, (int(self.by_test.get(t, "0"), 16) for t in tests), 0)
        return {*self.at_start, *(each for n, each in enumerate(self.in_tests) if mask >> n & 1)}


class Run(pydantic.BaseModel):
    """One connector's tests on one tree."""

    connector: str
    imported: list[str]  # what they looked for, found or not, by the names that `Tree.source` takes
    unloaded: list[str] = []  # those of them that are not there, or that raised
    records: dict[str, Record] = {}  # by the test's id
    facts: Facts = Facts()
    failure: str | None = None  # why the connector did not start
    lacks: str | None = None  # the same, if that is the environment's fault
    raised_in: list[str] = []  # the modules that this came from, unless the rig lacks something
    gaps: list[str] = []  # of the rig, in errors that the code handled as it started

    @property
    def loaded(self) -> set[str]:
        return {*self.imported} - {*self.unloaded}

    @property
    def can_be_a_base(self) -> bool:
        """A head's run may lack tests, and does not say what ran only once."""
        return self.facts.once is not None

    def observations(self, tests: Iterable[GeneratedTest]) -> list[Observation]:
        """An observation for each of the tests that are this connector's."""
        own = [test for test in tests if test.connector == self.connector]
        if self.failure:
            return [Observation(test=test, error=self.failure) for test in own]
        return [Observation(test=test, **vars(self.records[test.id])) for test in own]


@dataclass(frozen=True, kw_only=True)
class CaseSearch(Search):
    """A search under the deployment of one case of the sample."""

    subject: str  # as `cases.key` has it
    test: str  # the case's id
    finding: str | None  # If there is one, only what it explains counts.


class Request(pydantic.BaseModel):
    """What gen.review.observer is asked: to run one connector's tests, or else the searches."""

    name: str = ""  # a connector's, or a subject's as `cases.key` has it
    only: str = ""
    first: list[str] = []  # the tests to run before the others, in this order
    left_out: list[str] = []
    repeats: bool = False  # for `Facts.once`
    searches: list[CaseSearch | Search] = []


class Message(pydantic.BaseModel):
    """What it sends back: how far it has come after each test or search, and then its answer."""

    left: int | None = None  # None in the answer
    records: dict[str, Record] = {}
    run: Run | None = None
    searched: list[list[list[Result]]] = []
    failure: str | None = None  # why vLLM could not be imported


def selected(tests: Iterable[T], only: str) -> list[T]:
    """One test's id may be the start of another's."""
    found = [test for test in tests if only in test.id]
    return [test for test in found if test.id == only] or found
