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

    def add_tests(self, facts: Mapping[str, Set[int]]) -> None:
        self.in_tests = sorted(set[int]().union(*facts.values()))
        for test, own in facts.items():
            bits = "".join("01"[each in own] for each in reversed(self.in_tests))
            self.by_test[test] = f"{int(bits or '0', 2):x}"

    def of_tests(self, tests: Iterable[str]) -> set[int]:
        mask = functools.reduce(operator.or_, (int(self.by_test.get(t, "0"), 16) for t in tests), 0)
        return {*self.at_start, *(each for n, each in enumerate(self.in_tests) if mask >> n & 1)}


class Run(pydantic.BaseModel):
    """One connector's tests on one tree."""

    connector: str
    imported: list[str]  # the modules of vLLM that they looked for, whether found or not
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

    def observations(self, tests: Iterable[GeneratedTest]) -> list[Observation]:
        """An observation for each of the tests that are this connector's."""
        own = [test for test in tests if test.connector == self.connector]
        if self.failure:
            return [Observation(test=test, error=self.failure) for test in own]
        return [Observation(test=test, **vars(self.records[test.id])) for test in own]


class Answer(pydantic.BaseModel):
    """What gen.review.observer writes."""

    runs: list[Run] = []
    searched: list[list[list[Result]]] = []  # for each search, if it was given those
    failure: str | None = None  # why vLLM could not be imported


@dataclass(frozen=True, kw_only=True)
class CaseSearch(Search):
    """A search under the deployment of one case of the sample."""

    subject: str  # as `cases.key` has it
    test: str  # the case's id
    finding: str | None  # If there is one, only what it explains counts.


Searches = pydantic.TypeAdapter(list[CaseSearch | Search])


def selected(tests: Iterable[T], only: str) -> list[T]:
    """One test's id may be the start of another's."""
    found = [test for test in tests if only in test.id]
    return [test for test in found if test.id == only] or found
