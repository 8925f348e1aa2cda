"""The pytest side of the rig. A generated conftest.py imports it; nothing else activates it."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

from gen.rig import environment
from gen.rig.errors import RigError
from gen.rig.journal import PropertyViolation

if TYPE_CHECKING:
    from gen.rig.cluster import Cluster

__all__ = [
    "cluster",
    "pytest_addoption",
    "pytest_collection_modifyitems",
    "pytest_configure",
    "pytest_runtest_call",
    "pytest_terminal_summary",
    "vllm_is_loaded",
]

_RELEASE = pytest.StashKey[str]()
_NOTES = pytest.StashKey[set[str]]()


class KnownFinding(PropertyViolation):
    """The code broke what the model said that it would, where and when it said."""


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("kvspec")
    group.addoption("--kv-connector", metavar="NAME", help="run only this connector's tests")
    group.addoption("--kv-release", metavar="R", help="expect the findings of this release")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "connector(name, releases): the spec behind these tests")
    config.addinivalue_line("markers", "finding(name, releases, breaks): what the model predicts")
    config.stash[_NOTES] = set()


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    ours = {item: mark for item in items if (mark := item.get_closest_marker("connector"))}
    if wanted := config.getoption("--kv-connector", None):
        names = sorted({mark.args[0] for mark in ours.values()})
        if wanted not in names:
            raise pytest.UsageError(
                f"unknown connector {wanted!r}; choose from: {', '.join(names)}"
            )
        others = [item for item, mark in ours.items() if mark.args[0] != wanted]
        config.hook.pytest_deselected(items=others)
        items[:] = [item for item in items if item not in others]
    for item in filter(ours.__contains__, items):
        release = item.stash[_RELEASE] = _judged_release(config, ours[item].kwargs["releases"])
        finding = item.get_closest_marker("finding")
        if finding and release in finding.kwargs["releases"]:
            reason = f"{finding.args[0]} breaks {', '.join(finding.kwargs['breaks'])} on {release}"
            item.add_marker(pytest.mark.xfail(reason=reason, strict=True, raises=KnownFinding))


def _judged_release(config: pytest.Config, known: list[str]) -> str:
    if release := config.getoption("--kv-release", None):
        if release not in known:
            raise pytest.UsageError(f"unknown release {release!r}; choose from: {', '.join(known)}")
        return str(release)
    try:
        installed = environment.installed_release()
    except RigError as error:
        raise pytest.UsageError(str(error)) from None
    if not known or installed.partition("+")[0] in known:
        return installed.partition("+")[0]
    config.stash[_NOTES].add(f"vLLM {installed} is not a known release: judged as {known[-1]}")
    return known[-1]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    __tracebackhide__ = True
    try:
        return (yield)
    except PropertyViolation as error:
        if _is_predicted(item, error):
            known = KnownFinding(error.violations, error.steps)
            raise known.with_traceback(error.__traceback__) from None
        raise


def _is_predicted(item: pytest.Item, error: PropertyViolation) -> bool:
    if not (finding := item.get_closest_marker("finding")):
        return False
    allowed = finding.kwargs["releases"].get(item.stash[_RELEASE], [])
    broken = {each.property: (each.component, each.step) for each in error.violations}
    return finding.kwargs["breaks"].items() <= broken.items() and broken.keys() <= set(allowed)


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    for note in sorted(terminalreporter.config.stash[_NOTES]):
        terminalreporter.write_line(f"kvspec: {note}; --kv-release chooses another", yellow=True)


@pytest.fixture(scope="session")
def vllm_is_loaded() -> None:
    """Pay for the imports, vLLM's lazy ones included, once and outside any test."""
    environment.prepare()
    try:
        from gen.rig.cluster import Cluster
    except ImportError as error:
        raise RigError(
            f"the rig cannot drive vLLM {environment.installed_release()}: {error}"
        ) from error
    with Cluster() as first:
        first.start()


@pytest.fixture
def cluster(vllm_is_loaded: None) -> Iterator[Cluster]:
    from gen.rig.cluster import Cluster

    with Cluster() as running:
        yield running
        running.journal.raise_violations()  # In a test that never settled.
