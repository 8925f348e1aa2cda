"""--kv-stack serve: runs each test on real servers, and holds their events against the rig's."""

from __future__ import annotations

import contextlib
import importlib
import inspect
import pkgutil
from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any

import pytest

from gen.rig import environment, loading
from gen.rig.contract import verdicts
from gen.rig.contract.target import Target
from gen.rig.errors import NotExercised, RigError
from gen.rig.journal import PropertyViolation
from gen.rig.serve.streams import Streams
from gen.run import loopback, releases, served
from gen.run.hooks.running import EXPECTED, VERDICT
from gen.run.hooks.selection import connector_of
from gen.run.recorder import Recorder
from gen.run.served import Layout
from gen.run.verdicts import KnownFinding, Outcome, Verdict

_LOADS = "kvspec_loads"  # a user property: a layout, and the loads of its test
# The contract's tests in which a load lands and is used, for a pair and for one engine.
_PLAIN_LOADS = ("test_hand_off_keeps_blocks", "test_report_follows_io")


class Stack:
    """A pytest plugin. Raises RigError if the servers cannot be prepared."""

    def __init__(self, config: pytest.Config, target: Target) -> None:
        for option in ("--kv-serve", "--kv-adapter", "--kv-require"):
            if config.getoption(option):
                raise RigError(f"{option} is for the rig, and not for --kv-stack serve")
        if not releases.installed("vllm"):
            raise RigError('--kv-stack serve needs vLLM: run `make test`, or install ".[vllm]"')
        name = config.getoption("--kv-model")
        self._model = name and importlib.import_module("gen.rig.serve.models").folder_of(name)
        loopback.enter()  # for Mooncake, and for any connector that listens everywhere
        config.option.kv_neighbours = 0  # Each would start servers. The rig searches them.
        self._config, self._target = config, target
        self._is_users = config.getoption("--kv-transfer-config") is not None
        self._fleet: Any = None
        self._loads: Counter[str] = Counter()

    def prepare(self) -> None:
        """The servers' import of vLLM goes on beside this process's."""
        if not self._fleet:
            self._fleet = pkgutil.resolve_name("gen.rig.serve.fleet:Fleet")(self._model)
            self._config.add_cleanup(self._fleet.close)
            loading.import_vllm()

    def new_cluster(self, item: pytest.Function) -> Any:
        new = pkgutil.resolve_name("gen.rig.serve.cluster:ServedCluster")
        if layout := _layout_of(item):
            target = replace(self._target, config=dict(layout.config))
            transport = pkgutil.resolve_name(served.ANY_CONNECTOR)
            return new(transport, self._fleet, target, ranks=layout.ranks, stages=layout.stages)
        transport = pkgutil.resolve_name(served.TRANSPORTS[connector_of(item)])
        return new(transport, self._fleet, warms_up=served.beginning(_source(item))[1])

    def not_shown(self) -> list[str]:
        return [f"no KV was loaded with {name}" for name, n in self._loads.items() if not n]

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if verdicts.is_ours(metafunc.definition) and "cluster" in metafunc.fixturenames:
            is_pair = "pair=True" in inspect.getsource(metafunc.function)
            chosen = [
                each
                for each in served.layouts(self._target.config if self._is_users else None)
                if self._suits(each, metafunc.definition.name, is_pair)
            ]
            metafunc.parametrize("cluster", chosen or [None], indirect=True, ids=str)

    @pytest.hookimpl(wrapper=True)  # After every other choice.
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[Any]
    ) -> Generator[None, None, None]:
        yield
        width, seen, kept = config.getoption("--kv-sample"), Counter[object](), []
        named = {each.partition("::")[2] for each in config.args}
        for item in items:
            if "cluster" not in item.fixturenames or (
                verdicts.is_ours(item) and not _layout_of(item)
            ):
                continue
            connector, group = connector_of(item), _group(item)
            if why := why_not_here(connector, _source(item)):
                item.add_marker(pytest.mark.skip(f"servers cannot force it: {why}"))
                kept += [item] * bool(width)
            elif named & {item.name, item.originalname}:
                kept += [item]
            elif width:
                seen[group] += not item.get_closest_marker("skip")
                kept += [item] * (seen[group] <= width)
            elif item.originalname in _PLAIN_LOADS or item.get_closest_marker("tour"):
                seen[key := _layout_of(item) or connector] += 1
                kept += [item] * (seen[key] == 1)
        config.hook.pytest_deselected(items=[*{*items} - {*kept}])
        items[:] = sorted(kept, key=lambda e: (connector_of(e), served.beginning(_source(e))))

    @pytest.hookimpl(wrapper=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Generator[None, object, object]:
        __tracebackhide__ = True
        cluster: Any = pyfuncitem.funcargs["cluster"]
        judged = self._by_the_contract if _layout_of(pyfuncitem) else self._beside_the_rig
        try:
            with judged(pyfuncitem, cluster):
                return (yield)
        except NotExercised as reason:
            if (expected := pyfuncitem.stash.get(EXPECTED, None)) and expected.finding:
                # The findings page says that they can, unless `why_not` has a reason.
                raise RigError(f"servers cannot force {expected.finding}: {reason}") from None
            pytest.skip(f"servers cannot force it: {reason}")
        except (Exception, RigError) as error:
            for server in [] if isinstance(error, KnownFinding) else cluster.servers:
                pyfuncitem.add_report_section("call", f"log of {server.name}", server.log)
            raise

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call":
            self._loads.update(dict[str, Any](report.user_properties).get(_LOADS, {}))

    def _suits(self, layout: Layout, test: str, is_pair: bool) -> bool:
        is_both = layout.config.get("kv_role") == "kv_both"
        has_role = is_pair != is_both or (is_pair and self._is_users and not layout.is_parallel)
        return has_role and (test in _PLAIN_LOADS or not layout.is_parallel)

    @contextlib.contextmanager
    def _beside_the_rig(self, item: pytest.Function, cluster: Any) -> Iterator[None]:
        """A property that only the servers break says more than the difference that it makes."""
        expected, rigs, stop = item.stash.get(EXPECTED, None), None, None
        try:
            with loading.load_once(connector_of(item))() as rig:
                rigs, recorder = Streams(rig), Recorder(rig, expected)
                with recorder.running():
                    item.obj(rig)
            stop = recorder.record.error
        except RigError as error:
            stop = str(error)
        servers = Streams(cluster)

        def compare() -> None:
            if (
                why := f"the rig cannot run it: {stop}"
                if stop
                else rigs and rigs.difference(servers)
            ):
                item.stash[VERDICT] = Verdict(Outcome.ERROR, why)
                raise RigError(why)

        try:
            yield
        except (AssertionError, pytest.fail.Exception):
            verdict = item.stash.get(VERDICT, None)
            if verdict and not verdict.unexpected:
                compare()
            raise
        compare()

    @contextlib.contextmanager
    def _by_the_contract(self, item: pytest.Function, cluster: Any) -> Iterator[None]:
        """Only the properties are judged. To say which rule is broken is for the rig."""
        try:
            yield
        except PropertyViolation as error:
            if verdicts.expect_known_findings(item, cluster, error):
                raise KnownFinding(error.violations, error.steps) from None
            raise
        item.user_properties.append((_LOADS, {str(_layout_of(item)): cluster.landed}))
        if reasons := cluster.doubts or cluster.missed:
            raise NotExercised(reasons[0])


def why_not_here(connector: str, source: str) -> str | None:
    lack = environment.lack_of_gpus(2) if "ranks=2" in source else None
    return lack or served.why_not(connector, source)


def _layout_of(item: pytest.Item) -> Layout | None:
    layout: Layout | None = getattr(item, "callspec", None) and item.callspec.params.get("cluster")  # type: ignore[attr-defined]
    return layout


def _source(item: pytest.Function) -> str:
    return inspect.getsource(item.function)


def _group(item: pytest.Function) -> object:
    """In one file a finding's tests are one group, as are a rule's and a scenario's tours."""
    mark = item.get_closest_marker("finding") or item.get_closest_marker("rule")
    name = None if item.get_closest_marker("tour") else mark.args[0] if mark else item.nodeid
    return item.path, name, _layout_of(item)
