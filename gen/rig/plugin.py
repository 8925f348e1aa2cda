"""The pytest side of the rig. A generated conftest.py imports it; nothing else activates it."""

import contextlib
import functools
import importlib
import re
from collections.abc import Callable, Generator, Iterator
from typing import Any

import pytest

from gen.rig import environment, lockstep, releases
from gen.rig.errors import RigError
from gen.rig.journal import PropertyViolation

__all__ = ["cluster", "kv_release", "pytest_addoption", "vllm_is_loaded"]

DEFAULT_CONNECTOR = "nixl-pull"
_RELEASE = pytest.StashKey[str]()
_ITINERARY = pytest.StashKey[lockstep.Itinerary]()


class KnownFinding(PropertyViolation):
    """The code broke what the model said that it would, where and when it said."""


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    if pluginmanager.has_plugin("kvspec"):  # Several conftest.py files may import this one.
        return
    add = parser.getgroup("kvspec").addoption
    add("--kv-connector", metavar="NAME", help="run only this connector's tests")
    add("--kv-release", metavar="R", help="expect the findings of this release")
    add("--kv-strict", action="store_true", help="fail if a connector's package is missing")
    add("--kv-device", choices=environment.DEVICES, default="cpu", help="where the KV cache is")
    pluginmanager.register(_Hooks(), "kvspec")


class _Hooks:
    def __init__(self) -> None:
        self._notes: set[str] = set()

    def pytest_configure(self, config: pytest.Config) -> None:
        try:
            environment.choose_device(config.getoption("--kv-device"))
        except RigError as error:
            raise pytest.UsageError(str(error)) from None
        for marker in (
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
                _expect(item, release)
                if item.get_closest_marker("tour"):
                    tours.append(item)
            else:
                others.append(item)
        others += self._plan_tours(tours)
        config.hook.pytest_deselected(items=others)
        items[:] = [item for item in items if item not in others]

    def _plan_tours(self, tours: list[pytest.Item]) -> list[pytest.Item]:
        """Gives those that are not to run."""
        for item in tours:
            try:
                found = lockstep.itineraries(item.path, getattr(item, "originalname", item.name))
            except RigError as error:
                raise pytest.UsageError(str(error)) from None
            if itinerary := found.get(item.stash[_RELEASE]):
                item.stash[_ITINERARY] = itinerary
        for release in {item.stash[_RELEASE] for item in tours}:
            plans = [t.stash.get(_ITINERARY, None) for t in tours if t.stash[_RELEASE] == release]
            cut, out = sum(not each.is_whole for each in plans if each), plans.count(None)
            if cut or out:
                self._notes.add(
                    f"of {len(plans)} tours, {cut} end early and {out} are left out on {release}, "
                    "whose model cannot take all their steps"
                )
        return [item for item in tours if _ITINERARY not in item.stash]

    def _judged_release(self, config: pytest.Config, name: str) -> str | None:
        """None if this connector's tests are not to run."""
        wanted, chosen = config.getoption("--kv-connector"), config.getoption("--kv-release")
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

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        try:
            return (yield)
        except PropertyViolation as error:
            if _is_predicted(item, error):
                known = KnownFinding(error.violations, error.steps)
                raise known.with_traceback(error.__traceback__) from None
            raise

    @pytest.hookimpl(wrapper=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Generator[None, object, object]:
        __tracebackhide__ = True
        if not (itinerary := pyfuncitem.stash.get(_ITINERARY, None)):
            return (yield)
        running: Any = pyfuncitem.funcargs["cluster"]
        running.journal.after_step.append(companion := lockstep.Lockstep(running, itinerary))
        try:
            with contextlib.suppress(lockstep.EndOfTour):
                yield
            if not companion.is_done:
                raise RigError("the test has fewer steps than its tour: run `python -m gen`")
            if not itinerary.is_whole:
                pyfuncitem.user_properties.append(("ends_at_step", len(itinerary.steps)))
                running.settle()
        except PropertyViolation as error:
            if companion.is_done and (names := _unavoidable(pyfuncitem, error)):
                reason = f"it agrees with the model, and meets {', '.join(names)}"
                pyfuncitem.add_marker(pytest.mark.xfail(reason=reason, raises=KnownFinding))
                raise KnownFinding(error.violations, error.steps) from None
            raise
        return True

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
        import psutil  # It comes with vLLM.

        if any(stats.isup for name, stats in psutil.net_if_stats().items() if name != "lo"):
            return f"{connector.name} needs a network namespace that has only loopback"
    return None


def _check_options(config: pytest.Config) -> None:
    table, connector = releases.table(), config.getoption("--kv-connector")
    _check_choice("connector", connector, list(table.connectors))
    known = table.releases_of(connector) if connector else table.releases
    _check_choice(f"{connector or ''} release".strip(), config.getoption("--kv-release"), [*known])


def _check_choice(what: str, name: str | None, choices: list[str]) -> None:
    if name not in (None, *choices):
        raise pytest.UsageError(f"unknown {what} {name!r}; choose from: {', '.join(choices)}")


def _expect(item: pytest.Item, release: str) -> None:
    item.stash[_RELEASE] = release
    if not (finding := item.get_closest_marker("finding")):
        return
    if why := finding.kwargs.get("not_applicable", {}).get(release):
        item.add_marker(pytest.mark.skip(f"not applicable on {release}: {why}"))
    elif release in finding.kwargs["releases"]:
        reason = f"{finding.args[0]} breaks {', '.join(_predicted(finding, release))} on {release}"
        item.add_marker(pytest.mark.xfail(reason=reason, strict=True, raises=KnownFinding))


def _predicted(finding: pytest.Mark, release: str) -> dict[str, tuple[str, int | None]]:
    allowed = finding.kwargs["releases"][release]
    return {prop: where for prop, where in finding.kwargs["breaks"].items() if prop in allowed}


def _is_predicted(item: pytest.Item, error: PropertyViolation) -> bool:
    finding, release = item.get_closest_marker("finding"), item.stash.get(_RELEASE, "")
    if not finding or release not in finding.kwargs["releases"]:
        return False
    predicted, allowed = _predicted(finding, release), finding.kwargs["releases"][release]
    broken = {each.property: (each.component, each.step) for each in error.violations}
    others = {prop: where[0] for prop, where in broken.items() if prop not in predicted}
    return (
        predicted.items() <= broken.items()
        and others.keys() <= set(allowed)
        and others.items() <= finding.kwargs.get("may_break", {}).items()
    )


def _unavoidable(item: pytest.Item, error: PropertyViolation) -> list[str]:
    """The findings that explain all that a tour broke, of those that no assumption keeps away."""
    tour = item.get_closest_marker("tour")
    listed = tour.kwargs.get("unavoidable", {}).get(item.stash[_RELEASE], []) if tour else []
    known = {(prop, component): name for name, prop, component in listed}
    broken = {(each.property, each.component) for each in error.violations}
    return sorted({known[each] for each in broken}) if broken <= known.keys() else []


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
    mark = request.node.get_closest_marker("connector")
    try:
        return _load(mark.args[0] if mark else DEFAULT_CONNECTOR)
    except RigError as error:  # pytest cannot tear down a fixture that raised a BaseException.
        pytest.fail(f"RigError: {error}", pytrace=False)


@pytest.fixture
def kv_release(request: pytest.FixtureRequest) -> str:
    """The release that a test with a `connector` mark is judged as."""
    release: str = request.node.stash[_RELEASE]
    return release


@pytest.fixture
def cluster(vllm_is_loaded: Callable[[], Any]) -> Iterator[Any]:
    with vllm_is_loaded() as running:
        yield running
        running.journal.raise_violations()  # In a test that never settled.
