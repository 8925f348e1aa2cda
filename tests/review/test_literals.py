"""When an edit to only a literal or a default counts as exercised."""

import pytest

from gen.review import trees
from gen.review.edits import Diff
from gen.review.evidence import weigh
from tests.review.running import run, tree

SOURCE = """
import math
import queue
import threading
import time
from collections import deque

PAUSE = 0.001
BATCH = 4
FAR = 50
LEASE = 30
RARE = 7


class Worker:
    def __init__(self, config, name="reader", ranks=11):
        self.name, self.ranks = name, ranks
        self.polls = 100
        self.spare = 12
        self.backoff = 13
        self._lease = float(LEASE)
        self._deadlines = {}
        self.recent = deque(maxlen=64)
        self.threads = config.get("threads", 2)
        self.depth = config.get("depth", 8)
        self.done = threading.Event()
        self.done.set()
        self.done.wait(timeout=300)
        threading.Thread(name="sender", daemon=True)
        str(math.ceil(ranks * 0.75))
        str([ranks][0])
        inbox, turns = queue.Queue(), [1]
        ready = threading.Event()
        while not ready.wait(0.0003):
            ready.set()
        while turns:
            if not self.done.wait(timeout=turns.pop() * 0.2):
                raise TimeoutError
            try:
                inbox.get(timeout=0.0001)
            except queue.Empty:
                continue

    def step(self, count, now):
        self.polls += 1
        time.sleep(PAUSE)
        time.sleep(0.002)
        str((self.name, self.ranks, self.threads, self.depth, self.polls))
        self._deadlines[count] = now + self._lease
        for deadline in self._deadlines.values():
            if now >= deadline:
                break
        if count > BATCH:
            self._send(min(count, 6), min(count, 99), [count][:70], tries=14)
        if count > FAR:
            return RARE + self.backoff
        return str(15)

    def _send(self, *sizes, tries):
        return len(sizes) < tries
"""
SHOWN = [
    ("sleep(0.002)", "sleep(0.003)"),
    ("str(15)", "str(16)"),
    ("PAUSE = 0.001", "PAUSE = 0.002"),
    ("self.polls = 100", "self.polls = 101"),
    ("BATCH = 4", "BATCH = 5"),
    ('"reader"', '"loader"'),
    ('"threads", 2', '"threads", 3'),
    ("min(count, 6)", "min(count, 7)"),
    ('"sender"', '"writer"'),
    ("wait(0.0003)", "wait(0.0004)"),
    ("timeout=0.0001", "timeout=0.0002"),
]
NOT_SHOWN = [
    ("ranks=11", "ranks=12", "was never the value"),
    ('"depth", 8', '"depth", 9', "was never the value"),
    ("min(count, 99)", "min(count, 98)", "was never the value"),
    ('"threads"', '"thread"', "is a key"),
    ("BATCH = 4", "BATCH = 3", "met no value"),
    ("LEASE = 30", "LEASE = 3", "is a bound"),
    ("tries=14", "tries=40", "met no value"),
    ("maxlen=64", "maxlen=6", "is a bound"),
    (":70", ":7", "is a bound"),
    ("RARE = 7", "RARE = 8", "did not run"),
    ("backoff = 13", "backoff = 1", "did not run"),
    ("spare = 12", "spare = 1", "nothing is seen to read"),
    ("timeout=300", "timeout=0.3", "goes into wait"),
    ("timeout=300", "timeout=300 / 1000", "has another value"),
    ("maxlen=64", "maxlen=64 // 32", "has another value"),
    ("* 0.2", "* 0.02", "goes into wait"),
    ("daemon=True", "daemon=False", "goes into Thread"),
    ("0.75", "0.25", "goes into ceil"),
    ("[ranks][0]", "[ranks][-1]", "is an index"),
]


def exercise(module):
    worker = module.Worker({"depth": 1}, ranks=1)
    for now, count in enumerate([0, 5, 9]):
        worker.step(count, now * 100)


def unmet(folder, old, new):
    assert SOURCE.count(old) == 1
    texts = {"base": SOURCE, "head": SOURCE.replace(old, new)}
    folders = {side: tree(folder / side, kv_connector=text) for side, text in texts.items()}
    facts = {
        side: set().union(*run(each, ["vllm.kv_connector"], exercise))
        for side, each in folders.items()
    }
    diff = Diff(*map(trees.read, folders.values()))
    edits = diff.edits({"vllm.kv_connector"}, lambda side, fact: fact in facts[side])
    assert edits.needs
    return [each.unmet for each in weigh(edits, facts).unmet]


@pytest.mark.parametrize(("old", "new"), SHOWN)
def test_a_value_that_was_used_wherever_it_goes(tmp_path, old, new):
    assert unmet(tmp_path, old, new) == []


@pytest.mark.parametrize(("old", "new", "why"), NOT_SHOWN)
def test_a_value_that_no_test_tells_from_the_old_one(tmp_path, old, new, why):
    assert why in "; ".join(unmet(tmp_path, old, new))


def test_a_number_that_is_returned_to_another_module(tmp_path):
    def use(module):
        assert [module.is_over(age) for age in (0, 100)] == [False, True]

    user = "from vllm.kv_lease import lease\n\ndef is_over(age):\n    return age > lease()\n"
    folders = {
        side: tree(tmp_path / side, kv_connector=user, kv_lease=f"def lease():\n    return {n}\n")
        for side, n in (("base", 30), ("head", 3))
    }
    facts = {s: set().union(*run(e, ["vllm.kv_connector"], use)) for s, e in folders.items()}
    diff = Diff(*map(trees.read, folders.values()))
    edits = diff.edits({"vllm.kv_connector", "vllm.kv_lease"}, lambda side, f: f in facts[side])
    assert "is a bound" in "; ".join(each.unmet for each in weigh(edits, facts).unmet)
