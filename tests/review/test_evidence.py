"""Which edits count as exercised. Each tree is small, and really runs with probes."""

import threading

import pytest
from greenlet import greenlet

from gen.review import trees
from gen.review.edits import Diff
from gen.review.evidence import weigh
from gen.review.needs import Unit
from tests.review.running import run, tree

WORKER = '''
"""A connector's worker."""
from __future__ import annotations

import logging
import threading
from dataclasses import dataclass

from vllm import envs
from vllm.pool import Pool

logger = logging.getLogger(__name__)
LEASE = 30
RARE = 4
KINDS = {"read": 1}


@dataclass
class Options:
    policy: str = "fail"
    ranks: int = 1


class Base:
    polls = False

    def on_idle(self):
        return None


class Worker(Base):
    def __init__(self, options, retries=3):
        self._held = {}
        self.pool = Pool()
        self.lease = LEASE
        self._lock = self.block = threading.RLock()
        with self._lock:
            self.sent = []

            def later():
                with (self._lock):
                    self.soon = 0
                    self.late = 0

            self.received = []
        later()
        with self.block:
            self.pool.synchronize()

    def finish(self, name, saves, failed=False):
        """Says whether blocks are held."""
        count = saves + 0
        if count > 1:
            self._held[name] = count
        if failed:
            logger.warning("could not send %s", name)
            self._recover(name, count)
            raise ValueError(f"the send of {name} failed")
        if name is not None:
            self.pool.free(name)
        self.on_idle()
        return saves > 0

    def _recover(self, name, count):
        self._held.pop(name, None)
        self.pool.evict(name)
        return count < RARE and self.polls and envs.TABLE["VLLM_PORT"]
'''
POOL = """
class Pool:
    def free(self, name):
        return name

    def evict(self, name):
        return name

    def synchronize(self):
        return None

    def statistics(self):
        return 0
"""
RUNNER = """
from vllm.kv_transfer.worker import Worker


class Runner:
    def load(self) -> None:
        self.kv_connector = Worker(None)

    def execute(self, batch):
        return batch


def sample(logits):
    return max(logits)
"""
MODULES = {
    "kv_transfer.worker": WORKER,
    "kv_transfer.other": "def send(blocks):\n    return len(blocks)\n",
    "pool": POOL,
    "runner": RUNNER,
    "envs": 'TABLE = {"VLLM_PORT": 1, "VLLM_COLOUR": 2}\n',
    "registry": 'MODELS = {"Llama": ("llama", "Llama")}\n',
    "kernel": "def attend(query):\n    return query\n",
}
W = "kv_transfer.worker"


def exercise(worker, _):
    """The requests have 0, 5 and 9 saves. No send fails."""
    made = worker.Worker(worker.Options("fail"))
    (thread := threading.Thread(target=made.finish, args=("a", 0))).start()
    thread.join()
    greenlet(made.finish).switch("b", 5)
    made.finish("c", 9)


@pytest.fixture
def weighed(tmp_path):
    def weigh_edits(*edits, moves=None, files=None):
        edited = dict(MODULES)
        for module, old, new in zip(edits[::3], edits[1::3], edits[2::3], strict=True):
            assert old in edited.get(module, "")
            edited[module] = edited.get(module, "").replace(old, new)
        folders = {
            "base": tree(tmp_path / "base", **MODULES),
            "head": tree(
                tmp_path / "head", **{(moves or {}).get(k, k): v for k, v in edited.items()}
            ),
        }
        for path, text in (files or {}).items():
            (folders["head"] / "vllm" / path).write_text(text)
        imported = [f"vllm.{W}", "vllm.registry"]
        facts = {side: run(folder, imported, exercise) for side, folder in folders.items()}
        diff = Diff(*map(trees.read, folders.values()))
        loaded = {*imported, "vllm.pool", "vllm.envs"}
        found = diff.edits(loaded, lambda side, fact: fact in facts[side][1])
        return weigh(found, {side: first | second for side, (first, second) in facts.items()})

    return weigh_edits


WITHOUT_EFFECT = {
    "a comment": (W, "        self._held.pop", "        # Rare.\n        self._held.pop"),
    "a docstring": ("runner", "batch):\n", 'batch):\n        """Run it."""\n'),
    "annotations": (W, "(self, name, count):", "(self, name: str, count: int) -> bool:"),
    "an annotation's import": ("runner", "from vllm", "from typing import Any\nfrom vllm"),
    "formatting": (W, "pop(name, None)", "pop(\n            name, None,\n        )"),
    "a reworded log": (W, 'warning("could not send %s", name)', 'error(f"lost: {name}")'),
    "a new log": (
        W,
        "        self._held.pop",
        '        logger.info("%s", name)\n        self._held.pop',
    ),
    "a reworded error": (W, "the send of {name} failed", "{name}: unsent"),
    "a local's name": (W, "count", "total"),
    "a private method's name": (W, "_recover", "_clean_up"),
    "an attribute's name": (W, "_held", "_kept"),
    "a class's name": (W, "Pool", "Blocks", "pool", "Pool", "Blocks"),
    "a constant's name": (W, "RARE", "FEW"),
    "a lock's name": (W, "_lock", "_guard"),
}
EXERCISED = {
    "a statement": (W, "count = saves + 0", "count = int(saves)"),
    "the same condition": (W, "count > 1", "2 <= count"),
    "a negated condition": (W, "count > 1", "not count <= 1"),
    "a threshold that a test meets": (W, "count > 1", "count > 5"),
    "a deleted statement": (W, "        self.on_idle()\n", ""),
    "an assertion": (
        W,
        "count = saves + 0",
        "count = saves + 0\n        assert name and count >= 0",
    ),
    "a statement under a lock": (W, "self.sent = []", "self.sent = list()"),
    "a statement that gains a lock": (
        W,
        "self.lease = LEASE\n",
        "with threading.Lock(): self.lease = LEASE\n",
    ),
    "a wait that moves": (W, "with self.block:\n            self.pool", "self.pool"),
    "both arms": (W, "count = saves + 0", "count = saves if saves else 0"),
    "a new helper": (W, "saves + 0", "same(saves)", W, "KINDS =", "def same(x): return x\nKINDS ="),
    "an optional parameter": (W, "failed=False", "failed=False, *, quiet=True"),
    "a named constant": (W, "count > 1", "count > ONE", W, "RARE = 4", "RARE = 4\nONE = 1"),
    "a function that ran elsewhere": (
        "pool",
        "free(self, name):\n",
        "free(self, name):\n        str(name)\n",
    ),
}
UNRELATED = {
    "a new model": (
        "llama5",
        "",
        "class Model:\n    def free(self): ...\n",
        "registry",
        "}",
        ', "Llama5": ("a", "b")}',
    ),
    "a kernel": ("kernel", "return query", "return query * 2"),
    "a method that nothing names": ("pool", "return 0", "return 1"),
    "a function beside the runner": ("runner", "max(", "min("),
    "another variable": ("envs", '"VLLM_COLOUR": 2', '"VLLM_COLOUR": 3, "VLLM_NEW": 4'),
}
NOT_EXERCISED = {
    "a branch that no test takes": (
        "Worker.finish",
        W,
        "self._recover(name, count)",
        "self._recover(count, name)",
    ),
    "a function that no test calls": ("Worker._recover", W, "pop(name, None)", "pop(name)"),
    "a deleted statement": ("Worker._recover", W, "        self._held.pop(name, None)\n", ""),
    "a deleted function": ("send", "kv_transfer.other", MODULES["kv_transfer.other"], ""),
    "a deleted guard": ("Worker.finish", W, "if name is not None:\n            self", "self"),
    "a statement that leaves its guard": (
        "Worker.finish",
        W,
        "        self.on_idle()",
        "            self.on_idle()",
    ),
    "a threshold, though both ways are taken": ("Worker.finish", W, "count > 1", "count > 2"),
    "an operator": ("Worker.finish", W, "count > 1", "count >= 1"),
    "a threshold in a value": ("Worker.finish", W, "saves > 0", "saves > 1"),
    "a threshold with a name": (
        "Worker.finish",
        W,
        "count > 1",
        "count > TWO",
        W,
        "RARE = 4",
        "RARE = 4\nTWO = 2",
    ),
    "a short circuit": ("Worker.finish", W, "count > 1", "count > 1 and not failed"),
    "an alternative": ("Worker.finish", W, "count > 1", "count > 1 or failed"),
    "an arm": ("Worker.finish", W, "saves + 0", "0 if failed else saves"),
    "a fallback": ("Worker.finish", W, "free(name)", "free(name or self.lease)"),
    "an empty loop": ("Worker.finish", W, "saves + 0", "saves + sum(x for x in ())"),
    "a handler": (
        "Worker.finish",
        W,
        "self.on_idle()",
        "try: self.on_idle()\n        except KeyError: pass",
    ),
    "a number": ("Worker.finish", W, "saves + 0", "saves + 0.0"),
    "a constant": ("Worker.__init__", W, "LEASE = 30", "LEASE = 3"),
    "a constant's reader": ("Worker._recover", W, "RARE = 4", "RARE = abs(4)"),
    "a table": ("KINDS", W, '"read": 1', '"read": 1, "write": 2'),
    "a default": ("Worker.finish", W, "failed=False", "failed=None"),
    "a field's default": ("Options.policy", W, '"fail"', '"recompute"'),
    "an inherited attribute": (
        "Worker._recover",
        W,
        "Worker(Base):",
        "Worker(Base):\n    polls = True",
    ),
    "a decorator": (
        "Worker._recover",
        W,
        "    def _recover",
        "    @staticmethod\n    def _recover",
    ),
    "an import that is still used": ("Worker._recover", W, "from vllm import envs\n", ""),
    "half a rename": ("Worker._recover", W, "def _recover", "def _mend"),
    "a log of something new": ("Worker.finish", W, 'send %s", name', 'send %s", self.nmae'),
    "a lock": ("Worker.__init__", W, "with self._lock:", "with self.block:"),
    "a statement that leaves its lock": (
        "Worker.__init__",
        W,
        "    self.received",
        "self.received",
    ),
    "a statement of a callback that leaves its lock": (
        "Worker.__init__",
        W,
        "    self.late = 0",
        "self.late = 0",
    ),
    "a wait": ("Worker.__init__", W, "self.pool.synchronize()", "pass"),
    "a new module": ("load", "kv_transfer.new", "", "def load(): ...\n"),
    "the runner's connector": ("Runner.load", "runner", "Worker(None)", "None"),
    "the rest of the runner": ("Runner.execute", "runner", "return batch", "return batch[1:]"),
    "what it would call": (
        "Pool.evict",
        "pool",
        "evict(self, name):\n",
        "evict(self, name):\n        str(name)\n",
    ),
    "its variable": ("TABLE.VLLM_PORT", "envs", '"VLLM_PORT": 1', '"VLLM_PORT": 2'),
}


@pytest.mark.parametrize("edit", WITHOUT_EFFECT)
def test_an_edit_without_effect_needs_no_test(weighed, edit):
    evidence = weighed(*WITHOUT_EFFECT[edit])
    assert evidence.is_complete and not (evidence.edits.needs or evidence.edits.unrelated)


@pytest.mark.parametrize("edit", EXERCISED)
def test_an_edit_that_ran_in_every_way(weighed, edit):
    evidence = weighed(*EXERCISED[edit])
    assert evidence.unmet == [] and evidence.edits.needs


@pytest.mark.parametrize("edit", UNRELATED)
def test_an_edit_that_kv_transfer_does_not_use(weighed, edit):
    edits = weighed(*UNRELATED[edit]).edits
    assert edits.needs == [] and f"vllm.{UNRELATED[edit][0]}" in edits.unrelated


@pytest.mark.parametrize("edit", NOT_EXERCISED)
def test_an_edit_that_no_test_exercises(weighed, edit):
    scope, *edits = NOT_EXERCISED[edit]
    assert scope in {each.scope for each in weighed(*edits).unmet}


def test_the_share_counts_statements_and_branches(weighed):
    evidence = weighed(W, "saves + 0", "0 if failed else saves", W, "pop(name, None)", "pop(name)")
    statements, branches = (evidence.share("head", u) for u in (Unit.STATEMENT, Unit.BRANCH))
    assert (statements.ran, statements.total, branches.ran, branches.total) == (1, 2, 2, 4)


def test_a_moved_file_is_a_rename(weighed):
    evidence = weighed(W, "vllm.pool", "vllm.blocks", moves={"pool": "blocks"})
    assert evidence.edits.only_renames
    assert [(each.old, each.new) for each in evidence.edits.renames] == [
        ("vllm.pool", "vllm.blocks")
    ]


def test_a_file_that_is_not_python_counts_if_kv_transfer_may_read_it(weighed):
    files = {"kv_transfer/limits.json": "{}", "kv_transfer/README.md": "", "tuning.json": "{}"}
    edits = weighed(files=files).edits
    assert [*edits.unreadable] == ["vllm/kv_transfer/limits.json"]
    assert edits.unrelated == ["vllm/kv_transfer/README.md", "vllm/tuning.json"]


def test_a_module_that_does_not_parse_is_never_complete(weighed):
    assert not weighed("kernel", "return query", "return (").is_complete


def test_probes_change_no_value_and_show_what_is_caught(tmp_path):
    source = """
class Vague:
    def __bool__(self): raise ValueError
    def __lt__(self, other): return self
def values(x):
    try:
        x.missing
    except AttributeError:
        return [x or 5, x and 5, [n for n in range(3) if n != x], type(0 or Vague() < 1).__name__]
"""
    results, caught = [], []
    folder = tree(tmp_path, module=source)
    run(folder, ["vllm.module"], lambda module: results.append(module.values(2)), caught.append)
    assert results == [[2, 5, [0, 1], "Vague"]]
    assert [error.name for error in caught] == ["missing"]
