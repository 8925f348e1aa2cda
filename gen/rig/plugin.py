"""The rig's pytest options and fixtures. Only a conftest.py that imports them has them."""

import argparse
import contextlib
import functools
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from gen.rig import contract, environment, loading
from gen.rig.contract import rules, stragglers, summary, target, verdicts
from gen.rig.errors import RigError
from gen.run.deployments import serving
from gen.run.hooks import running, workers
from gen.run.hooks.conclusion import CONCLUSION, Conclusion
from gen.run.hooks.namespace import Namespace
from gen.run.hooks.reproducing import Reproducing
from gen.run.hooks.results import Results
from gen.run.hooks.sampling import Sampling
from gen.run.hooks.selection import Selection, connector_of
from gen.run.hooks.stack import Stack
from gen.run.hooks.tally import Tally
from gen.run.neighbours import search

__all__ = ["cluster", "kv_release", "pytest_addoption", "vllm_is_loaded"]

NewCluster = Callable[[], Any]
_TARGET, _SELECTION = pytest.StashKey[target.Target](), pytest.StashKey[Selection]()
_CONTRACT, _STACK = pytest.StashKey[NewCluster](), pytest.StashKey[Stack | None]()
_MARKERS = (
    "connector(name, releases=all): the connector that these tests drive, and on which releases",
    "deployment: a generated test's ordering, replayed under a deployment",
    "deployment_finding(name): the finding that this test reproduces, under a deployment",
    "finding(name): the finding that this generated test is about",
    "rule(name): the rule of the contract that this test is about",
    "tour: a generated path on which the model breaks no property",
)


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    if pluginmanager.has_plugin("kvspec"):  # Several conftest.py files may import this one.
        return
    add = parser.getgroup("kvspec").addoption
    add("--kv-connector", metavar="NAME", help="run only this connector's tests")
    add("--kv-release", metavar="R", help="expect the findings of this release")
    add("--kv-strict", action="store_true", help="exit with 3 if a connector cannot run")
    add("--kv-device", choices=environment.DEVICES, default="cpu", help="where the KV cache is")
    add("--kv-transfer-config", metavar="JSON", help="run the contract's tests on this connector")
    add("--kv-adapter", metavar="MODULE:CLASS", help="gives those tests control of the connector")
    add("--kv-timeout", metavar="SECONDS", type=float, default=target.DEFAULT_TIMEOUT_SECONDS,
        help="how long they wait for a hook or a transfer (default: %(default)g)")  # fmt: skip
    add("--kv-neighbours", metavar="N", type=int, default=search.SCHEDULES,
        help="schedules to try if a finding's test passes (default: %(default)s)")  # fmt: skip
    add("--kv-require", metavar="RULE,...", action="append", default=[],
        help="exit with 3 unless these rules of the contract, or `all`, pass")  # fmt: skip
    add("--kv-sample", metavar="N", type=int, default=1,
        help="so many covers of deployments, or on servers tests of a finding")  # fmt: skip
    add("--kv-serve", metavar="ARGS", action="append", default=[],
        help="run the deployment of these `vllm serve` arguments; twice for P and D")  # fmt: skip
    add("--kv-stack", choices=("rig", "serve"), default="rig",
        help="what runs the tests: the rig, or real `vllm serve` processes")  # fmt: skip
    add("--kv-model", metavar="NAME", help="the servers' model or its folder (default: a tiny one)")
    add("--kv-results", type=Path, help=argparse.SUPPRESS)
    pluginmanager.register(_Session(), "kvspec")


class _Session:
    _watch: contextlib.ExitStack | None = None

    def pytest_configure(self, config: pytest.Config) -> None:
        for marker in _MARKERS:
            config.addinivalue_line("markers", marker)
        try:
            environment.choose_device(config.getoption("--kv-device"))
            served = _served(config)
            options = ("--kv-transfer-config", "--kv-adapter", "--kv-timeout")
            config.stash[_TARGET] = target.parse(*map(config.getoption, options))
            required = rules.parse(config.getoption("--kv-require"))
            stack = config.stash[_STACK] = _stack(config)
        except RigError as error:
            raise pytest.UsageError(str(error)) from None
        if (width := config.getoption("--kv-sample")) < 0:
            raise pytest.UsageError(f"--kv-sample takes 0 or more, not {width}")
        config.stash[_SELECTION] = Selection(config)
        namespace = Namespace(config, config.stash[_SELECTION], config.stash[_TARGET])
        config.pluginmanager.register(namespace)
        # A later wrapper goes around an earlier one, so the rules see what `running` raises.
        judge = verdicts.Verdicts()
        conclusion = config.stash[CONCLUSION] = Conclusion(config.stash[_SELECTION])
        is_outside = any(map(config.getoption, options[:2]))
        tally = summary.Summary(config.stash[_TARGET], required, must_load=is_outside)
        sampling = Sampling(
            config.stash[_SELECTION], config.stash[_TARGET], is_outside, width, served
        )
        deployments = Tally()
        selection, hangs = config.stash[_SELECTION], config.stash[_TARGET].watchdog.hangs
        learnt = [selection.notes, selection.missing, sampling.unsupported, hangs]
        parallel = workers.Workers(learnt, judges_exit=is_outside)
        judges: list[Any] = [stack] if stack else [judge, sampling, deployments, tally]
        conclusion.gaps += [e.not_shown for e in (*judges, parallel) if e is not judge]
        if is_outside:  # Added this early, it ends after pytest has collected the garbage.
            self._watch = contextlib.ExitStack()
            config.add_cleanup(self._watch.close)
        for hooks in (selection, running, *judges, parallel):
            config.pluginmanager.register(hooks)
        if not stack:
            config.pluginmanager.register(Reproducing(config.stash[_SELECTION], is_outside))
        config.pluginmanager.register(conclusion)
        if path := config.getoption("--kv-results"):
            config.pluginmanager.register(Results(None if workers.is_worker(config) else path))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        """Choosing a connector's deployments may start it."""
        if self._watch:
            watchdog = session.config.stash[_TARGET].watchdog
            self._watch.enter_context(watchdog.watching(may_exit=True))

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Starts the contract's connector here, so that bad input gets one message."""
        config = session.config
        is_on_rig = not (config.stash[_STACK] or config.getoption("--collect-only"))
        if is_on_rig and any(map(verdicts.is_ours, session.items)):
            try:
                config.stash[_CONTRACT] = loading.load(contract.NAME, config.stash[_TARGET])
            except RigError as error:
                raise pytest.UsageError(str(error)) from None

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._watch:
            tested = session.config.stash[_TARGET]
            status = 0 if workers.is_worker(session.config) else session.exitstatus
            stragglers.give_up_at_exit(tested.timeout, status, tested.watchdog.hangs)


def _served(config: pytest.Config) -> serving.Served | None:
    """From here on, its connector counts as given with --kv-transfer-config."""
    if not (commands := config.getoption("--kv-serve")):
        return None
    if config.getoption("--kv-transfer-config") is not None:
        raise RigError("with --kv-serve, give --kv-transfer-config among its arguments")
    if config.getoption("--kv-sample") == 0:
        raise RigError("--kv-sample 0 runs no deployment, and --kv-serve gives one")
    served = serving.read(commands)
    config.option.kv_transfer_config = json.dumps(served.config)
    return served


def _stack(config: pytest.Config) -> Stack | None:
    if config.getoption("--kv-stack") == "serve":
        return Stack(config, config.stash[_TARGET])
    if config.getoption("--kv-model"):
        raise RigError("--kv-model needs --kv-stack serve")
    return None


@pytest.fixture
def vllm_is_loaded(request: pytest.FixtureRequest) -> NewCluster:
    """Imports vLLM and the test's connector, and gives what builds its cluster."""
    try:
        if stack := request.config.stash.get(_STACK, None):
            stack.prepare()
            return functools.partial(stack.new_cluster, request.node)
        if verdicts.is_ours(request.node):
            return request.config.stash[_CONTRACT]
        selection = request.config.stash.get(_SELECTION, None)  # The options may not be imported.
        if subject := selection and selection.subject_of(request.node):
            return subject.load()
        return loading.load_once(connector_of(request.node))
    except RigError as error:  # pytest cannot tear down a fixture that raised a BaseException.
        raise pytest.fail.Exception(f"RigError: {error}", pytrace=False) from None


@pytest.fixture
def kv_release(request: pytest.FixtureRequest) -> str:
    """The release that this test is judged as."""
    if subject := request.config.stash[_SELECTION].subject_of(request.node):
        return subject.release
    return request.config.stash[_SELECTION].release_of(connector_of(request.node))


@pytest.fixture
def cluster(vllm_is_loaded: NewCluster, request: pytest.FixtureRequest) -> Iterator[Any]:
    with vllm_is_loaded() as built:
        yield built
        # After Ctrl-C nothing is left to tell a known finding from a new one.
        if request.session.exitstatus != pytest.ExitCode.INTERRUPTED:
            built.journal.raise_violations()  # In a test that never settled.
