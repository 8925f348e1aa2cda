"""--kv-stack serve: runs each test on real servers, and holds their events against the rig's."""

from __future__ import annotations

import contextlib
import importlib
import pkgutil
from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any

import pytest

from gen.rig import loading
from gen.rig.contract import verdicts
from gen.rig.contract.target import Target
from gen.rig.errors import NotExercised, RigError
from gen.rig.journal import PropertyViolation
from gen.rig.serve.streams import Streams
from gen.run import loopback, releases, served
from gen.run.hooks.running import EXPECTED, VERDICT
from gen.run.hooks.selection import connector_of
from gen.run.hooks.served_tests import ServedTests, layout_of, source_of
from gen.run.recorder import Recorder
from gen.run.verdicts import KnownFinding, Outcome, Verdict

_LOADS = "kvspec_loads"  # a user property: a layout, and the loads of its test
_DOUBTS = "kvspec_doubts"  # another: what looked wrong in it, and could not be judged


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
        is_users = config.getoption("--kv-transfer-config") is not None
        config.pluginmanager.register(ServedTests(target.config if is_users else None))
        self._fleet: Any = None
        self._loads: Counter[str] = Counter()
        self._doubts: set[str] = set()

    def prepare(self) -> None:
        """The servers' import of vLLM goes on beside this process's."""
        if not self._fleet:
            self._fleet = pkgutil.resolve_name("gen.rig.serve.fleet:Fleet")(self._model)
            self._config.add_cleanup(self._fleet.close)
            loading.import_vllm()

    def new_cluster(self, item: pytest.Function) -> Any:
        new = pkgutil.resolve_name("gen.rig.serve.cluster:ServedCluster")
        if layout := layout_of(item):
            target = replace(self._target, config=dict(layout.config))
            transport = pkgutil.resolve_name(served.ANY_CONNECTOR)
            return new(transport, self._fleet, target, ranks=layout.ranks, stages=layout.stages)
        transport = pkgutil.resolve_name(served.TRANSPORTS[connector_of(item)])
        return new(transport, self._fleet, warms_up=served.beginning(source_of(item))[1])

    def not_shown(self) -> list[str]:
        idle = [f"no KV was loaded with {name}" for name, n in self._loads.items() if not n]
        return idle + sorted(self._doubts)

    @pytest.hookimpl(wrapper=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Generator[None, object, object]:
        __tracebackhide__ = True
        cluster: Any = pyfuncitem.funcargs["cluster"]
        judged = self._by_the_contract if layout_of(pyfuncitem) else self._beside_the_rig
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
            noted = dict[str, Any](report.user_properties)
            self._loads.update(noted.get(_LOADS, {}))
            self._doubts.update(noted.get(_DOUBTS, ()))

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
            why = f"the rig cannot run it: {stop}" if stop else rigs and rigs.difference(servers)
            if why:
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
        item.user_properties.append((_LOADS, {str(layout_of(item)): cluster.landed}))
        item.user_properties.append((_DOUBTS, list(cluster.doubts)))
        if reasons := cluster.doubts or cluster.missed:
            raise NotExercised(reasons[0])
