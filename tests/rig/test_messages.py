"""What goes from one of vLLM's processes to another is encoded on its way, and then used."""

import importlib

import pytest

from gen.rig.journal import PropertyViolation
from tests.rig.sabotage import NIXL


def then(monkeypatch, owner, method, change):
    """Give each result of a method of NIXL's to `change`."""
    module = {"NixlConnector": NIXL}.get(owner, f"{NIXL}.stats")
    kind = getattr(importlib.import_module(module), owner)
    real = getattr(kind, method)

    def changed(*args, **keywords):
        result = real(*args, **keywords)
        change(result)
        return result

    monkeypatch.setattr(kind, method, changed)


def add_a_callback(message):
    if message is not None:
        message.callback = lambda: None  # copy.deepcopy takes this.


def add_to_params(value):
    return lambda answer: answer[1] and answer[1].update(extra=value)


def fail(_):
    raise ZeroDivisionError


MISTAKES = {
    "metadata": (
        ("NixlConnector", "build_connector_meta", add_a_callback),
        "the scheduler's metadata cannot be pickled",
    ),
    "a worker's statistics": (
        ("NixlConnector", "get_kv_connector_stats", add_a_callback),
        "a worker's output cannot be pickled",
    ),
    "statistics that msgpack lacks": (
        ("NixlConnector", "get_kv_connector_stats", lambda s: s and s.data.update(at=object())),
        "is not serializable",
    ),
    "params that msgpack lacks": (
        ("NixlConnector", "request_finished_all_groups", add_to_params(object())),
        "is not serializable",
    ),
    "params that JSON lacks": (
        ("NixlConnector", "request_finished_all_groups", add_to_params(b"key")),
        "is not JSON serializable",
    ),
    "the log's summary": (("NixlKVConnectorStats", "reduce", fail), "ZeroDivisionError"),
    "the log's sum of steps": (("NixlKVConnectorStats", "aggregate", fail), "ZeroDivisionError"),
    "Prometheus": (("NixlPromMetrics", "observe", fail), "ZeroDivisionError"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_message_that_cannot_be_sent_or_used_is_a_crash(cluster, monkeypatch, mistake):
    change, detail = MISTAKES[mistake]
    then(monkeypatch, *change)
    cluster.start()
    cluster.router.submit("a")
    with pytest.raises(PropertyViolation, match=f"NoCrash .*{detail}"):
        cluster.settle()


def test_handshake_metadata_is_pickled_at_the_start(cluster, monkeypatch):
    then(monkeypatch, "NixlConnector", "get_handshake_metadata", add_a_callback)
    with pytest.raises(Exception, match="handshake_metadata cannot be pickled"):
        cluster.start()


def test_the_kv_events_of_a_worker_are_pickled(cluster, monkeypatch):
    cluster.start()
    connector = cluster.prefill.worker.connector
    monkeypatch.setattr(connector, "get_kv_connector_kv_cache_events", lambda: lambda: None)
    cluster.router.submit("a")
    with pytest.raises(PropertyViolation, match="a worker's output cannot be pickled"):
        cluster.settle()
