"""What a test leaves in vLLM's globals is noticed, wherever it is put, and nothing else is."""

import copy
import functools
import importlib
import sys

import pytest

from gen.review import probes
from gen.review.kept import Kept
from tests.review import running

KEEPS = """
import abc, collections, contextvars, functools, logging, queue, threading, weakref
import numpy

last, text = None, "some text"
table, names, array = {"a": 1}, set(), numpy.zeros(2)
ordered = collections.OrderedDict(a=1)
local, pool, logger = threading.local(), queue.SimpleQueue(), logging.getLogger("vllm.kept")

class Manager(abc.ABC):
    sizes = []
    def __init__(self):
        self.size = 0
    def __eq__(self, other):
        raise SystemExit
class Slotted:
    __slots__ = ("size",)
manager, nested = Manager(), ({"a": [Slotted()]},)
by_object, variable = {Slotted(): 1}, contextvars.ContextVar("v")
live = weakref.WeakValueDictionary()

def with_default(seen=[]):
    return seen
def _close():
    size = 0
    def grow():
        nonlocal size
        size += 1
    return grow
grow = _close()

@functools.cache
def shared(name):
    return Manager()
shared("early")
"""
CHANGES = [
    "last = 1",
    "array = numpy.ones(2)",
    "table['b'] = table.pop('a')",
    "ordered['b'] = ordered.pop('a')",
    "names.add(1)",
    "next(iter(by_object)).size = 1",
    "variable.set(1)",
    "manager = Manager()",
    "local.size = 1",
    "pool.put(1)",
    "Manager.sizes.append(1)",
    "Manager.size = 1",
    "manager.size = 1",
    "nested[0]['a'][0].size = 1",
    "with_default().append(1)",
    "with_default.size = 1",
    "grow()",
    "shared('early').size = 1",
    "shared('late').size = 1",
    "load('vllm.lazy').table[1] = 1",
    "last = 1; load('vllm.lazy')",
]
NO_CHANGES = [
    "last = 1; last = None",
    "text = text.upper().lower()",
    "functools.cache(lambda: Manager())().size = 1",
    "Manager().size = 1",
    "shared('late')",
    "load('vllm.lazy')",
    "last = 1; load('vllm.lazy'); last = None",
    "load('of_the_rig')",
    "vars(manager); copy(manager); Manager.__annotations__; isinstance(1, Manager)",
    "logger.isEnabledFor(10)",
]


@pytest.fixture
def changes(tmp_path, monkeypatch):
    def after_each(*codes):
        def test(nixl):
            vars(nixl).update(load=importlib.import_module, copy=copy.copy)
            probes.watch_imports(kept)
            kept.begin()
            for each in codes:
                exec(each, vars(nixl))
                found.append(kept.has_changed())

        found, kept = [], Kept("vllm", "of_the_rig")
        (tmp_path / "of_the_rig.py").write_text("import vllm.lazy\nsize = 1")
        probes.watch_caches(kept)
        lazy = "from vllm.nixl import names\nnames.add('lazy')\ntable = {}"
        running.run(running.tree(tmp_path, nixl=KEEPS, lazy=lazy), ["vllm.nixl"], test)
        sys.modules.pop("of_the_rig", None)
        return found

    monkeypatch.setattr("functools.lru_cache", functools.lru_cache)
    monkeypatch.setattr(probes, "in_caches", set())
    monkeypatch.setattr(probes._Loader, "exec_module", probes._Loader.exec_module)
    return after_each


@pytest.mark.parametrize("code", CHANGES)
def test_a_change_counts_for_the_test_that_made_it(changes, code):
    assert changes("pass", code, "pass") == [False, True, False]


@pytest.mark.parametrize("code", NO_CHANGES)
def test_what_leaves_no_value_or_is_seen_by_the_probes_does_not(changes, code):
    assert changes(code) == [False]


def test_what_a_test_leaves_is_watched_in_turn(changes):
    assert changes("last = [[]]", "last[0].append(1)") == [True, True]


def test_what_a_test_has_dropped_is_not_kept_alive(changes):
    changes(
        "last = live['a'] = Manager(); load('vllm.lazy'); last = None; assert not live",
        "last = live['a'] = Manager()",
        "last = None",
        "assert not live",
    )
