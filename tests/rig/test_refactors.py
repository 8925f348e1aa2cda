"""Harmless refactors of vLLM, made in memory, change no generated test's outcome."""

import ast
import importlib
import inspect
import re
from collections import OrderedDict, deque
from pathlib import Path

import pytest

from tests.bench.mutation import mutants, overlay, scope
from tests.rig.sabotage import NIXL

GENERATED = Path(__file__).parents[1] / "generated"
SAMPLE = 20
CLASSES = [
    *scope.CORE,
    (f"{NIXL}.connector", "NixlBaseConnector"),
    (f"{NIXL}.connector", "NixlPullConnector"),
    (f"{NIXL}.base_scheduler", "NixlBaseConnectorScheduler"),
    (f"{NIXL}.pull_scheduler", "NixlPullConnectorScheduler"),
    (f"{NIXL}.base_worker", "NixlBaseConnectorWorker"),
    (f"{NIXL}.pull_worker", "NixlPullConnectorWorker"),
]
CONTAINERS = {"set", "dict", "list", "deque", "defaultdict", "Queue"}
# Other modules of vLLM use these, so they are not private.
SHARED = {"requests", "running", "waiting", "aborts_queue", "batch_queue", "_connector_metadata"}


class ReversedSet(set):
    """Nothing may rest on the order of a set."""

    def __iter__(self):
        return reversed(list(super().__iter__()))


def empty_kind(node):
    match node:
        case ast.Dict([]):
            return "dict"
        case ast.List([]):
            return "list"
        case ast.Call(function):
            return ast.unparse(function).partition("[")[0].rpartition(".")[2]


def table_of(node):
    """The attribute of self to which a statement gives a new container."""
    match node:
        case ast.Assign([ast.Attribute(ast.Name("self"), name)]) | ast.AnnAssign(
            ast.Attribute(ast.Name("self"), name)
        ) if empty_kind(node.value) in CONTAINERS:
            return name


def refactor(method, private):
    for node in ast.walk(method):
        if table_of(node) and not getattr(node.value, "args", None):
            kind = empty_kind(node.value)
            # The connector's lists are sliced, and sent with msgspec.
            if kind in ("set", "dict") or table_of(node) == "running":
                node.value = ast.parse(f"_other_{kind}()", mode="eval").body
        match node:
            case ast.Attribute(ast.Name("self"), name) if name in private:
                node.attr = f"_table{private.index(name)}"
            case ast.Call(ast.Attribute(ast.Name("logger")), [ast.Constant(str(text)) as line, *_]):
                line.value = text.count("%") * "%s " + "in other words"


@pytest.fixture
def renamed(vllm_is_loaded, monkeypatch):
    methods = []
    for name, owner in CLASSES:
        module = importlib.import_module(name)
        for kind, other in (("set", ReversedSet), ("dict", OrderedDict), ("list", deque)):
            monkeypatch.setattr(module, f"_other_{kind}", other, raising=False)
        found = mutants.methods_of(inspect.getsource(module), owner).values()
        methods += [(getattr(module, owner), method) for method in found]
    tables = {table_of(node) for _, method in methods for node in ast.walk(method)}
    # NIXL's helper functions are given the worker, and read its tables.
    helpers = Path(importlib.import_module(NIXL).__file__).parent.glob("*.py")
    shared = SHARED.union(*(re.findall(r"\bworker\.(\w+)", each.read_text()) for each in helpers))
    private = sorted(tables - {None} - shared)
    for owner, method in methods:
        real = vars(owner)[method.name]
        real = inspect.unwrap(real.fget if isinstance(real, property) else real)
        refactor(method, private)
        monkeypatch.setattr(real, "__code__", overlay.compiled(real, owner.__name__, method))
    return private


def test_the_refactor_takes_effect(renamed, cluster):
    cluster.start()
    scheduler = cluster.decode.core.scheduler
    assert {"_reqs_to_send", "_reqs_need_recv", "finished_recving_kv_req_ids"} <= set(renamed)
    assert isinstance(scheduler.running, deque)
    for each in (scheduler, scheduler.connector.connector_scheduler):
        assert vars(each).keys().isdisjoint(renamed)
        assert {ReversedSet, OrderedDict} <= set(map(type, vars(each).values()))


class Sample:
    """Every finding, and some of the rest from all over."""

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items):
        yield
        others = [item for item in items if not item.get_closest_marker("finding")]
        chosen = others[:: max(len(others) // SAMPLE, 1)]
        items[:] = [item for item in items if item not in others or item in chosen]


def test_generated_tests_pass_or_fail_as_before(renamed, pytester):
    """Their xfails are strict, down to the property, component and step."""
    run = pytester.inline_run(
        GENERATED, "--kv-connector=nixl-pull", "--kv-sample=0", plugins=[Sample()]
    )
    passed, xfailed, _ = run.listoutcomes()
    assert run.ret == pytest.ExitCode.OK
    assert passed and any(hasattr(report, "wasxfail") for report in xfailed)
