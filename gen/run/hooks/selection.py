"""Chooses each connector's release, the tests that run on it, and what is expected of them."""

import functools
import math
from collections import Counter
from pathlib import Path

import pytest

from gen.rig import contract, factory
from gen.run import expectations, findings, releases, requirements, versions
from gen.run.deployments import subjects
from gen.run.deployments.subjects import Subject
from gen.run.expectations import Expectation, GeneratedTest, StaleTests
from gen.run.hooks.running import CASE, expect
from gen.run.releases import Connector, TableError, table

DEFAULT_CONNECTOR = "nixl-pull"
_NO_VLLM = 'vLLM is not installed: run `make test`, or install ".[vllm]"'


def connector_of(item: pytest.Item) -> str:
    mark = item.get_closest_marker("connector")
    return str(mark.args[0]) if mark else DEFAULT_CONNECTOR


class Selection:
    def __init__(self, config: pytest.Config) -> None:
        try:
            table()
            findings.catalogue()
        except TableError as error:
            raise pytest.UsageError(str(error)) from None
        self.guessed: set[str] = set()  # connectors whose installed version is no known release
        self.notes: list[str] = []
        self.missing: list[str] = []  # what was asked for, and cannot run
        self._is_strict: bool = config.getoption("--kv-strict")
        self._release: str | None = config.getoption("--kv-release")
        self._connector: str | None = config.getoption("--kv-connector")
        if config.getoption("--kv-transfer-config") is not None:
            if self._connector not in (None, contract.NAME):
                raise pytest.UsageError(
                    f"--kv-transfer-config runs the contract's tests, not {self._connector}'s"
                )
            self._connector = contract.NAME
        self._timeout: float = config.getoption("--kv-timeout")
        self._has_sample = bool(config.getoption("--kv-sample"))
        known = table().releases
        if self._connector in table().connectors:
            known = table().releases_of(str(self._connector))
        elif self._connector:
            configs = factory.configs()
            classes = sorted({each["kv_connector"] for each in configs.values()})
            choices = dict.fromkeys([*table().connectors, *configs, *classes])
            _check_choice("connector", self._connector, [*choices])
        _check_choice(f"{self._connector or ''} release".strip(), self._release, [*known])

    @pytest.hookimpl(trylast=True)  # After -k, so that the notes are about tests that were wanted.
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        tried = {item: subject for item in items if (subject := self.subject_of(item))}
        plain = (item for item in items if item not in tried)
        marks = {item: mark for item in plain if (mark := item.get_closest_marker("connector"))}
        names = sorted(set(map(connector_of, marks)))
        judged = {name: self.release_of(name) for name in names if self._is_selected(name)}
        generated = _generated([item for item in marks if connector_of(item) in judged])
        distinct = {subject.name: subject for subject in tried.values()}
        can_run = {
            name for name, each in distinct.items() if self.wants(each) and self._can_run(each)
        }
        left_out = {item for item, subject in tried.items() if subject.name not in can_run}
        tours = []
        for item, mark in marks.items():
            test, known = generated.get(item), [*table().releases_of(mark.args[0])]
            listed = test.releases if test else mark.kwargs.get("releases", known)
            for name in listed:  # A misspelt one would hide the test.
                _check_choice("release", name, known)
            if (release := judged.get(mark.args[0], "")) not in listed:
                left_out.add(item)
                if release and not {*listed} & {*known[known.index(release) :]}:
                    self.notes.append(
                        f"tests of {item.path.name} are left out on {release},"
                        " as they list only earlier releases"
                    )
            elif test:
                expected = expect(item, test, release)
                if test.has_lockstep:
                    tours.append(expected)
                    if not expected.steps:
                        left_out.add(item)
        self._note_short_tours(tours)
        for release in {judged[test.connector] for test in generated.values() if self._has_sample}:
            if not subjects.has_deployments(release):
                needed = f"vLLM {subjects.SINCE}, and no NPU"
                self.notes.append(f"deployments need {needed}: left out on {release}")
        config.hook.pytest_deselected(items=[item for item in items if item in left_out])
        items[:] = [item for item in items if item not in left_out]

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for note in sorted({*self.notes}):
            terminalreporter.write_line(f"kvspec: {note}", yellow=True)

    def not_shown(self) -> list[str]:
        return sorted({*self.missing})

    def release_of(self, name: str) -> str:
        """The release that this connector's tests are judged as."""
        if self._release:
            return self._release
        connector = table().connectors[name]
        found = _installed(connector)
        if release := versions.nearest_earlier(connector, found):
            if versions.is_exactly(release, found):
                return release.name
            why = f"{_described(found)} is not a known release"
        else:
            release, why = next(iter(table().releases_of(name).values())), _too_old(name, found)
        self.guessed.add(name)
        self.notes.append(f"{why}: judged as {release.name}; --kv-release chooses another")
        return release.name

    def release_for_deployments(self, name: str) -> str | None:
        """The connector's release, if it takes deployments. It is asked early, so notes nothing."""
        if name not in table().connectors or not releases.installed("vllm"):
            return None
        connector, release = table().connectors[name], self._release
        if not release and connector.distribution in (found := _installed(connector)):
            nearest = versions.nearest_earlier(connector, found)
            release = nearest.name if nearest else None
        is_known = release in table().releases_of(name)
        return release if release and is_known and subjects.has_deployments(release) else None

    @functools.cached_property
    def configs(self) -> dict[str, Subject]:
        """The factory's connectors, by the names that a `connector` mark takes."""
        release = self.release_for_deployments(contract.NAME)
        found = subjects.of_factory(release, self._timeout) if release else []
        return {each.name: each for each in found}

    def subject_of(self, item: pytest.Item) -> Subject | None:
        """Unless it is an ordinary test of a spec's rig."""
        if CASE in item.stash:
            return item.stash[CASE].subject
        name = connector_of(item)
        return None if name in table().connectors else self.configs.get(name)

    def wants(self, subject: Subject) -> bool:
        return self._connector in (None, *subject.aliases)

    def _can_run(self, subject: Subject) -> bool:
        if not subject.target or subject.connector in subject.aliases:
            return self._is_selected(subject.connector)
        if missing := subject.what_is_missing():
            is_asked_for = self._connector not in (None, *table().connectors)
            if is_asked_for or (self._is_strict and subject.runs_in_matrix):
                self.missing.append(missing)
            where = "to `python -m gen.matrix`" if subject.runs_in_matrix else "out"
            self.notes.append(f"{missing}: its tests are left {where}")
        return not missing

    def _is_selected(self, name: str) -> bool:
        _check_choice("connector", name, [*table().connectors])
        connector, known = table().connectors[name], table().releases_of(name)
        if self._connector not in (None, name) or self._release not in (None, *known):
            return False
        if not releases.installed("vllm"):
            self.missing.append(_NO_VLLM)
            return False
        found = _installed(connector)
        is_asked_for = self._connector or self._release
        if connector.distribution in found and not (
            is_asked_for or versions.nearest_earlier(connector, found)
        ):
            if found[connector.distribution] not in table().releases or not connector.is_in_tree:
                self.notes.append(f"{_too_old(name, found)}: its tests are left out")
            return False
        if missing := requirements.what_is_missing([connector]):
            is_only_one = self._release and known[self._release].connectors == [connector]
            if self._connector or is_only_one or self._is_strict:
                self.missing.append(missing)
            self.notes.append(f"{missing}: its tests are left to `python -m gen.matrix`")
        return not missing

    def _note_short_tours(self, tours: list[Expectation]) -> None:
        for release, count in Counter(each.release for each in tours).items():
            reaches = [each.reach for each in tours if each.release == release]
            cut, out = sum(0 < each < math.inf for each in reaches), reaches.count(0)
            if cut or out:
                self.notes.append(
                    f"of {count} tours, {cut} end early and {out} are left out on {release}, "
                    "whose model cannot take all their steps"
                )


def _generated(items: list[pytest.Item]) -> dict[pytest.Item, GeneratedTest]:
    @functools.cache
    def tests_in(path: Path) -> dict[str, GeneratedTest] | None:
        return expectations.read(path) if expectations.is_generated(path) else None

    found = {}
    try:
        for item in items:
            name, tests = getattr(item, "originalname", item.name), tests_in(item.path)
            if tests and name in tests:
                found[item] = tests[name]
            elif tests is not None or any(map(item.get_closest_marker, ("finding", "tour"))):
                raise StaleTests(item.path, f"nothing says what to expect of {name}")
    except StaleTests as error:
        raise pytest.UsageError(str(error)) from None
    return found


def _installed(connector: Connector) -> dict[str, str]:
    """The versions of vLLM and, if it is there, of the connector's own package."""
    found = {name: releases.installed(name) for name in ("vllm", connector.distribution)}
    if not found["vllm"]:
        raise pytest.UsageError(_NO_VLLM)
    return {name: version for name, version in found.items() if version}


def _described(found: dict[str, str]) -> str:
    return " with ".join(f"{'vLLM' if n == 'vllm' else n} {text}" for n, text in found.items())


def _too_old(name: str, found: dict[str, str]) -> str:
    return f"{_described(found)} is older than any release that {name} is known on"


def _check_choice(what: str, name: str | None, choices: list[str]) -> None:
    if name not in (None, *choices):
        raise pytest.UsageError(f"unknown {what} {name!r}; choose from: {', '.join(choices)}")
