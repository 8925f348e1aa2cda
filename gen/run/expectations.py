"""Reads what each release expects of the generated tests. It is in a file beside each of them."""

import functools
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gen.rig.journal import Violation

FORMAT = 1
SUFFIX = ".expected.json"

Breach = tuple[str, str]  # a property, and the component that breaks it
Breaks = dict[str, tuple[str, int | None]]  # property: component, and step unless at rest


class StaleTests(Exception):
    """A generated test and its expectations do not belong together, or one is missing."""

    def __init__(self, path: Path, why: str) -> None:
        super().__init__(f"{path} is out of date, as {why}: regenerate it with `python -m gen`")


@dataclass(frozen=True)
class ExpectedStep:
    call: str
    view: Mapping[str, object] | None  # None in the middle of an action, where there is no state
    signals: list[str] | None  # since the last view; None for the initial action


@dataclass(frozen=True)
class Expectation:
    """What one release's model expects of one test."""

    release: str
    reach: float = math.inf  # how many of the test's steps this model can take
    not_applicable: str | None = None  # the catalogue's reason
    finding: str | None = None  # one that must show
    must_break: Breaks = field(default_factory=dict)
    may_break: dict[Breach, str] = field(default_factory=dict)  # each with its finding
    steps: list[ExpectedStep] = field(default_factory=list)  # if the test runs in lockstep
    messages: dict[Breach, list[str]] = field(default_factory=dict)  # If any, it must have one.

    def allows(self, violation: Violation) -> bool:
        breach = violation.property, violation.component
        texts = self.messages.get(breach, [""])
        return breach in self.may_break and any(text in violation.detail for text in texts)


@dataclass(frozen=True)
class GeneratedTest:
    """One entry of the file. The fields from `finding` on are its keys."""

    path: Path
    name: str
    connector: str
    releases: list[str]
    unavoidable: dict[str, list[list[str]]]  # release: finding, property, component, message
    finding: str | None = None
    breaks: dict[str, list[Any]] = field(default_factory=dict)  # as Breaks
    may_break: dict[str, str] = field(default_factory=dict)  # property: component, at any step
    shows_on: dict[str, list[str]] = field(default_factory=dict)  # release: properties
    not_applicable: dict[str, str] = field(default_factory=dict)  # release: reason
    in_settle: dict[str, dict[str, list[Any]]] = field(default_factory=dict)  # release: as Breaks
    length: int = 0  # in steps, if it runs in lockstep
    ways: list[dict[str, Any]] = field(default_factory=list)  # steps, and how many each release has

    @property
    def id(self) -> str:
        return f"{self.path.name}::{self.name}"

    @property
    def has_lockstep(self) -> bool:
        return bool(self.length)

    @property
    def has_trace(self) -> bool:
        """Whether it was made from a saved trace or tour. A solver's timed run is neither."""
        stem = self.path.stem
        return stem == f"test_{self.connector.replace('-', '_')}" or stem.startswith("test_tours_")

    def on(self, release: str) -> Expectation:
        if release not in self.releases or release in self.not_applicable:
            return Expectation(release, 0, self.not_applicable.get(release))
        if self.has_lockstep:
            steps = self._steps.get(release, [])
            known: dict[Breach, str] = {}
            messages: dict[Breach, list[str]] = {}
            for name, prop, component, *message in self.unavoidable.get(release, []):
                known[prop, component] = name
                messages.setdefault((prop, component), []).append("".join(message))
            reach = math.inf if len(steps) == self.length else len(steps)
            return Expectation(release, reach, may_break=known, steps=steps, messages=messages)
        if not (self.finding and release in self.shows_on):
            return Expectation(release)
        listed = self.shows_on[release]
        breaks = self.breaks | self.in_settle.get(release, {})
        components = self.may_break | {prop: where[0] for prop, where in breaks.items()}
        return Expectation(
            release,
            finding=self.finding,
            must_break={p: (c, step) for p, (c, step) in breaks.items() if p in listed},
            may_break={(p, c): self.finding for p, c in components.items() if p in listed},
        )

    @functools.cached_property
    def _steps(self) -> dict[str, list[ExpectedStep]]:
        found: dict[str, list[ExpectedStep]] = {}
        for way in self.ways:
            steps = list(_with_whole_views(way["steps"]))
            found |= {release: steps[:count] for release, count in way["releases"].items()}
        return found


def _with_whole_views(rows: list[Any]) -> Iterator[ExpectedStep]:
    """A row has only the entries that its step changes."""
    view: dict[str, object] = {}
    for call, changes, signals in rows:
        view = {key: value for key, value in (view | (changes or {})).items() if value}
        yield ExpectedStep(call, None if changes is None else view, signals)


def read(test_file: Path) -> dict[str, GeneratedTest]:
    """The tests of one generated file, by name."""
    path = test_file.with_suffix(SUFFIX)
    try:
        document = json.loads(path.read_text("utf-8"))
        if document["format_version"] != FORMAT:
            raise ValueError(f"it is not of format {FORMAT}")
        shared = {key: document[key] for key in ("connector", "releases", "unavoidable")}
        return {
            name: GeneratedTest(test_file, name, **shared, **entry)
            for name, entry in document["tests"].items()
        }
    except FileNotFoundError:
        raise StaleTests(test_file, f"it has no {path.name} beside it") from None
    except (AttributeError, KeyError, OSError, TypeError, ValueError) as error:
        raise StaleTests(test_file, f"{path.name} cannot be read ({error})") from None


def is_generated(test_file: Path) -> bool:
    """Whether it was written from traces, tours or timings. A random run's is an ordinary test."""
    with test_file.open("rb") as file:
        return file.readline().startswith(b"# Generated by `python -m gen")


def read_folder(folder: Path) -> list[GeneratedTest]:
    files = filter(is_generated, sorted(folder.glob("test_*.py")))
    return [test for path in files for test in read(path).values()]
