"""A deployment's fault strikes one call, excuses only its requests, and then is over."""

from types import SimpleNamespace

import pytest

from gen.rig.deployment import Deployment
from gen.rig.faults import OUTAGE_CALLS
from gen.rig.journal import PropertyViolation

pytestmark = pytest.mark.connector("nixl-pull")


def library(cluster, *fault):
    cluster.deployment = Deployment(fault=fault)
    made = SimpleNamespace(**dict.fromkeys(("get", "put", "local"), lambda _: 0))
    ways = {"fails": lambda _: -1, "raises": OSError, "hurts": lambda name: [name]}
    for call, down in (("get", "fails"), ("put", "raises"), ("local", None)):
        cluster.faults.wrap(made, call, down=down, **ways)
    return made


def test_only_the_nth_call_fails_and_only_its_request_is_excused(cluster):
    store = library(cluster, "get", 2, "fails")
    assert (store.put("a"), store.get("a"), cluster.faults.has_fired) == (0, 0, False)
    assert not cluster.journal.has_fault
    assert [store.get(name) for name in "bc"] == [-1, 0]
    assert cluster.faults.has_fired
    assert cluster.journal.excused == {"b"}


def test_a_peer_that_is_down_comes_back(cluster):
    store, returns = library(cluster, "get", 1, "down"), []
    cluster.faults.on_return.append(lambda: returns.append(cluster.faults.calls.total()))
    assert (store.get("a"), store.local("b")) == (-1, 0)
    with pytest.raises(OSError, match="The rig injected"):
        store.put("c")
    assert [store.get("a") for _ in range(OUTAGE_CALLS - 1)] == [-1] * (OUTAGE_CALLS - 2) + [0]
    assert (returns, cluster.journal.excused) == ([OUTAGE_CALLS + 1], {"a", "c"})


def test_a_new_request_must_succeed_after_a_fault(cluster, monkeypatch):
    store = library(cluster, "get", 1, "fails")
    cluster.start()
    store.get("a")
    monkeypatch.setattr(cluster.settler, "judge", lambda: None)
    half = cluster.decode.core.scheduler.connector
    monkeypatch.setattr(half, "get_num_new_matched_tokens", lambda *_: (0, False))
    with pytest.raises(PropertyViolation, match="NoFailureWithoutFault"):
        cluster.settle()
