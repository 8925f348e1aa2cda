"""The steps of the generated tests, and what each list of them is good for."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gen.rig import contract
from gen.rig.deployment import Deployment
from gen.run.expectations import Expectation, GeneratedTest
from gen.run.neighbours.schedules import Schedule, Step, parse

_SOURCES = ("hand_off", "warm_up", "warm_up_tier")  # of what a request can load
_HARMLESS = (*_SOURCES, "submit", "start", "catch_up", "settle", "submit_other_traffic", "preempt")
_FAILS_A_LOAD = ("fail", "fail_transfer", "fail_next_load")


@dataclass(frozen=True)
class Ordering:
    id: str  # of its test
    steps: Schedule
    expected: Expectation = field(default_factory=lambda: Expectation(""))  # by the model
    is_paced: bool = False  # Else it is just these steps, whatever they achieve.
    skips_follow_ups: bool = False  # those that another case sends under the same deployment

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        return parse(self.steps[0]).keywords

    @property
    def is_pair(self) -> bool:
        """Whether it has a P and a D."""
        return bool(self.settings.get("pair", "prefill_blocks" in self.settings))

    @functools.cached_property
    def kinds(self) -> set[str]:
        """Some of "loads", "aborts", "fails", "resets" and "outgrows", and always "any"."""
        steps = list(map(parse, self.steps))
        methods = [each.method for each in steps]
        sourced = {name for each in steps if each.method in _SOURCES for name in each.names}
        submitted = _submitted(steps)
        loadable = sourced & submitted
        if "tier_chunks" in self.settings and not (sourced or self.settings.get("store_trigger")):
            loadable = submitted  # Settling sends each prompt again.
        harms = [each for each in steps if _may_harm(each)]
        served = loadable - {name for each in harms for name in each.names}
        found = {
            "any": True,
            "loads": served and all(each.names for each in harms),
            "aborts": "abort" in methods and sourced,
            "fails": any(each.method in _FAILS_A_LOAD and each.names & sourced for each in steps),
            "resets": "preempt" in methods,
            "outgrows": self._has_two_that_outgrow_the_pool(steps),
        }
        return {kind for kind, is_so in found.items() if is_so}

    def _has_two_that_outgrow_the_pool(self, steps: list[Step]) -> bool:
        """One that is aborted counts only if the model has had a preemption by then."""
        aborted = {name for each in steps if each.method == "abort" for name in each.names}
        views = [each.view for each in self.expected.steps if each.view]
        is_seen = any(
            (status, after.get(key)) == ("running", "waiting")
            for before, after in itertools.pairwise(views)
            for key, status in before.items()
        )
        has_two = is_seen or len(_submitted(steps) - aborted) > 1
        is_reset = any(each.method == "preempt" for each in steps)
        return self.settings.get("decode_tokens", 1) > 1 and has_two and not is_reset


def is_bundled(test: GeneratedTest) -> bool:
    """Whether it is from the connector's own spec, and not from a user's that drives its rig."""
    name, stem = test.connector.replace("-", "_"), test.path.stem
    return stem == f"test_{name}" or stem.startswith(f"test_tours_{name}_")


def passing(tests: Iterable[GeneratedTest], connector: str, release: str) -> list[Ordering]:
    """Those of the connector's tests in which this release breaks nothing of its own."""
    found = []
    for test in tests:
        if test.connector == connector and is_bundled(test):
            expected = test.on(release)
            if expected.reach == math.inf and not expected.finding:
                is_paced = connector != contract.NAME  # Its tests wait for phases themselves.
                found.append(Ordering(test.id, steps_of(test), expected, is_paced))
    return found


def steps_of(test: GeneratedTest) -> Schedule:
    return listed(_functions(test.path, test.path.read_bytes())[test.name])[1]


def listed(test: Callable[[Any], None]) -> tuple[Deployment | None, Schedule]:
    """The deployment that a test's function sets, and its steps."""
    steps: list[str] = []
    test(cluster := _Listing("cluster", steps))
    return vars(cluster).get("deployment"), tuple(steps)


@functools.lru_cache(maxsize=256)
def _functions(path: Path, source: bytes) -> dict[str, Any]:
    names: dict[str, Any] = {}
    exec(compile(source, path, "exec"), names)
    return names


def _submitted(steps: list[Step]) -> set[str]:
    return {name for each in steps if each.method == "submit" for name in each.arguments[:1]}


def _may_harm(step: Step) -> bool:
    if step.method == "wait":
        return bool(step.keywords.get("lease_sixths", 0) > 2)
    return not (step.is_progress or step.method in _HARMLESS)


class _Listing:
    """Stands in for a cluster or one of its parts, and lists the steps as a journal would."""

    def __init__(self, name: str, steps: list[str]) -> None:
        self._name, self._steps = name, steps

    def __getattr__(self, name: str) -> "_Listing":
        return _Listing(f"{self._name}.{name}", self._steps)

    def __call__(self, *args: object, **keywords: object) -> None:
        arguments = [*map(repr, args), *(f"{key}={value!r}" for key, value in keywords.items())]
        self._steps.append(f"{'.'.join(self._name.split('.')[-2:])}({', '.join(arguments)})")

    def assert_window(self, name: str) -> None:
        """Under a deployment the events may well come in another order."""

    @contextlib.contextmanager
    def forward_pass(self) -> Iterator[None]:
        self.begin_step()
        yield
        self.end_step()
