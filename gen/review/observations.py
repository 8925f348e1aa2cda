"""What a tree did in each test, with no verdict: the release to judge it by is chosen later."""

from collections.abc import Iterable
from typing import Any

import pydantic

from gen.rig.journal import Violation

Breach = tuple[str, str]  # a property, and the component that broke it


class Test(pydantic.BaseModel):
    """A generated test, and what its markers say."""

    file: str
    name: str
    connector: str
    releases: list[str]
    summary: str = ""  # its docstring
    has_lockstep: bool = False
    unavoidable: dict[str, list[str]] = {}  # release: the properties that any tour may break there
    finding: str | None = None
    shows_on: dict[str, list[str]] = {}  # release: the properties that it may break there
    not_applicable: dict[str, str] = {}
    breaks: dict[str, tuple[str, int | None]] = {}  # property: component and step

    @property
    def id(self) -> str:
        return f"{self.file}::{self.name}"

    @property
    def has_trace(self) -> bool:
        """Whether it was made from a saved trace or tour. A solver's timed run is neither."""
        stem = self.connector.replace("-", "_")
        return self.file == f"test_{stem}.py" or self.file.startswith("test_tours_")


def selected(tests: Iterable[Test], only: str) -> set[str]:
    """One test's id may be the start of another's."""
    ids = {test.id for test in tests if only in test.id}
    return {only} if only in ids else ids


class Observation(pydantic.BaseModel):
    test: Test
    steps: list[str] = []  # those that began
    views: list[dict[str, Any]] = []  # after each step that ended, if it has lockstep
    signals: list[list[str]] = []
    violations: list[Violation] = []
    missed: str | None = None  # It ended early, as the events came in another order.
    error: str | None = None  # It ended early, as the rig could not go on.

    @property
    def breaches(self) -> set[Breach]:
        return {(each.property, each.component) for each in self.violations}

    @property
    def shows_finding(self) -> bool:
        """Whether it broke what its finding is about, where the finding says."""
        return any((prop, where[0]) in self.breaches for prop, where in self.test.breaks.items())


class Run(pydantic.BaseModel):
    """One connector's tests on one tree."""

    connector: str
    imported: list[str]  # the modules of vLLM that they looked for, whether found or not
    observations: list[Observation]


class Answer(pydantic.BaseModel):
    """What gen.review.observer writes."""

    runs: list[Run] = []
    failure: str | None = None  # why no test could run
