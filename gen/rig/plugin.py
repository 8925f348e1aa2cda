"""The pytest side of the rig. A generated conftest.py imports it; nothing else activates it."""

import functools
import importlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from gen.rig import contract, environment
from gen.rig.contract import stragglers, target, verdicts
from gen.rig.errors import RigError
from gen.run import predictions, releases, touring
from gen.run.predictions import KnownFinding as KnownFinding
from gen.run.touring import ENDS_EARLY as ENDS_EARLY
from gen.run.touring import IS_LEFT_OUT as IS_LEFT_OUT

__all__ = ["cluster", "kv_release", "pytest_addoption", "vllm_is_loaded"]

DEFAULT_CONNECTOR = "nixl-pull"
_TARGET = pytest.StashKey[target.Target]()


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    if pluginmanager.has_plugin("kvspec"):  # Several conftest.py files may import this one.
        return
    add = parser.getgroup("kvspec").addoption
    add("--kv-connector", metavar="NAME", help="run only this connector's tests")
    add("--kv-release", metavar="R", help="expect the findings of this release")
    add("--kv-strict", action="store_true", help="fail if a connector's package is missing")
    add("--kv-device", choices=environment.DEVICES, default="cpu", help="where the KV cache is")
    add("--kv-transfer-config", metavar="JSON", help="run the contract's tests on this connector")
    add("--kv-adapter", metavar="MODULE:CLASS", help="gives those tests control of the connector")
    add("--kv-timeout", metavar="SECONDS", type=float, default=target.DEFAULT_TIMEOUT_SECONDS,
        help="how long they wait for a hook or a transfer (default: %(default)g)")  # fmt: skip
    pluginmanager.register(_Hooks(), "kvspec")


class _Hooks:
    def __init__(self) -> None:
        self._notes: set[str] = set()
        self._touring = touring.Touring(self._notes)

    def pytest_configure(self, config: pytest.Config) -> None:
        try:
            environment.choose_device(config.getoption("--kv-device"))
            options = ("--kv-transfer-config", "--kv-adapter", "--kv-timeout")
            config.stash[_TARGET] = target.parse(*map(config.getoption, options))
        except RigError as error:
            raise pytest.UsageError(str(error)) from None
        summary = verdicts.Verdicts(config.stash[_TARGET].name)
        for hooks in (predictions.Predictions(), self._touring, summary):
            config.pluginmanager.register(hooks)
        for marker in (
            "rule(name): the rule of the contract that this test is about",
            "connector(name, releases): the connector that these tests drive, and where",
            "finding(name, releases, not_applicable, breaks, may_break): what the model predicts",
            "tour(unavoidable): compared with the model after each step",
        ):
            config.addinivalue_line("markers", marker)

    @pytest.hookimpl(trylast=True)  # After -k, so that the notes are about tests that were wanted.
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        _check_options(config)
        ours = {item: mark for item in items if (mark := item.get_closest_marker("connector"))}
        names = {mark.args[0] for mark in ours.values()}
        judged = {name: self._judged_release(config, name) for name in sorted(names)}
        others, tours = [], []
        for item, mark in ours.items():
            for name in mark.kwargs.get("releases", ()):  # A misspelt one would hide the test.
                _check_choice("release", name, list(releases.table().releases_of(mark.args[0])))
            release = judged[mark.args[0]]
            if release and release in mark.kwargs.get("releases", [release]):
                predictions.expect(item, release)
                if item.get_closest_marker("tour"):
                    tours.append(item)
            else:
                others.append(item)
        others += self._touring.plan(tours)
        config.hook.pytest_deselected(items=others)
        items[:] = [item for item in items if item not in others]
        if any(map(verdicts.is_ours, items)) and not config.getoption("--collect-only"):
            _start_once(config.stash[_TARGET])

    def _judged_release(self, config: pytest.Config, name: str) -> str | None:
        """None if this connector's tests are not to run."""
        wanted, chosen = _wanted(config), config.getoption("--kv-release")
        _check_choice("connector", name, list(releases.table().connectors))
        connector = releases.table().connectors[name]
        known = releases.table().releases_of(name)
        if wanted not in (None, name) or chosen not in (None, *known):
            return None
        if not (vllm := releases.installed("vllm")):
            raise pytest.UsageError('vLLM is not installed: run `make test`, or install ".[vllm]"')
        if not (wanted or chosen) and _is_known_to_lack(vllm, connector):
            return None
        version = releases.installed(connector.distribution)
        if missing := _what_is_missing(connector):
            is_only_one = chosen and known[chosen].connectors == [connector]
            if wanted or is_only_one or config.getoption("--kv-strict"):
                raise pytest.UsageError(f"{missing}: `python -m gen.matrix` sets that up")
            self._notes.add(f"{missing}: its tests are left to `python -m gen.matrix`")
            return None
        if chosen:
            return str(chosen)
        alike = [r for r in known.values() if r.versions[connector.distribution] == version]
        if exact := [release for release in alike if release.versions["vllm"] == vllm]:
            return exact[-1].name
        nearest = (alike or list(known.values()))[-1].name
        found = f"vLLM {vllm}"
        if connector.distribution != "vllm":
            found += f" with {connector.distribution} {version}"
        self._notes.add(
            f"{found} is not a known release: judged as {nearest}; --kv-release chooses another"
        )
        return nearest

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if session.config.getoption("--kv-transfer-config"):
            stragglers.give_up_at_exit(session.config.stash[_TARGET].timeout, exitstatus)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for note in sorted(self._notes):
            terminalreporter.write_line(f"kvspec: {note}", yellow=True)


def _is_known_to_lack(vllm: str, connector: releases.Connector) -> bool:
    alike = [r for r in releases.table().releases.values() if r.versions["vllm"] == vllm]
    is_in_tree = connector.distribution == "vllm"
    return is_in_tree and bool(alike) and all(connector not in r.connectors for r in alike)


def _what_is_missing(connector: releases.Connector) -> str | None:
    """Whoever installs a connector of its own means to run it. One in vLLM's tree just came."""
    is_in_tree = connector.distribution == "vllm"
    extras = [re.split(r"[^\w.-]", each)[0] for each in connector.install if is_in_tree]
    for package in (connector.distribution, *extras):
        if not releases.installed(package):
            return f"{connector.name} needs {package}, which is not installed"
    if is_in_tree and connector.loopback_only:
        from gen.rig import isolation  # Its psutil comes with vLLM.

        if isolation.other_interfaces():
            return f"{connector.name} needs a network namespace that has only loopback"
    return None


def _wanted(config: pytest.Config) -> str | None:
    wanted: str | None = config.getoption("--kv-connector")
    if config.getoption("--kv-transfer-config") is None:
        return wanted
    if wanted not in (None, contract.NAME):
        raise pytest.UsageError(f"--kv-transfer-config runs the contract's tests, not {wanted}'s")
    return contract.NAME


def _start_once(connector: target.Target) -> None:
    environment.prepare()
    try:
        importlib.import_module("gen.rig.contract.startup").check(connector)
    except ImportError as error:
        vllm = releases.installed("vllm")
        raise pytest.UsageError(f"the contract's rig cannot drive vLLM {vllm}: {error}") from None
    except RigError as error:
        raise pytest.UsageError(str(error)) from None


def _check_options(config: pytest.Config) -> None:
    table, connector = releases.table(), _wanted(config)
    _check_choice("connector", connector, list(table.connectors))
    known = table.releases_of(connector) if connector else table.releases
    _check_choice(f"{connector or ''} release".strip(), config.getoption("--kv-release"), [*known])


def _check_choice(what: str, name: str | None, choices: list[str]) -> None:
    if name not in (None, *choices):
        raise pytest.UsageError(f"unknown {what} {name!r}; choose from: {', '.join(choices)}")


@functools.cache
def _load(connector: str) -> Callable[[], Any]:
    """Pay for the imports, vLLM's lazy ones included, once and outside any test."""
    environment.prepare()
    try:
        adapter = importlib.import_module(f"gen.rig.adapters.{connector.replace('-', '_')}")
    except ImportError as error:
        vllm = releases.installed("vllm")
        raise RigError(f"the rig cannot drive {connector} on vLLM {vllm}: {error}") from error
    build: Callable[[], Any] = adapter.CLUSTER
    with build() as first:
        first.start()
    return build


@pytest.fixture
def vllm_is_loaded(request: pytest.FixtureRequest) -> Callable[[], Any]:
    """Imports vLLM and the test's connector, and gives the class of its cluster."""
    if verdicts.is_ours(request.node):
        module = importlib.import_module("gen.rig.contract.cluster")
        return functools.partial(module.AnyConnector, request.config.stash[_TARGET])
    mark = request.node.get_closest_marker("connector")
    try:
        return _load(mark.args[0] if mark else DEFAULT_CONNECTOR)
    except RigError as error:  # pytest cannot tear down a fixture that raised a BaseException.
        pytest.fail(f"RigError: {error}", pytrace=False)


@pytest.fixture
def kv_release(request: pytest.FixtureRequest) -> str:
    """The release that a test with a `connector` mark is judged as."""
    release: str = request.node.stash[predictions.RELEASE]
    return release


@pytest.fixture
def cluster(vllm_is_loaded: Callable[[], Any]) -> Iterator[Any]:
    with vllm_is_loaded() as running:
        yield running
        running.journal.raise_violations()  # In a test that never settled.
