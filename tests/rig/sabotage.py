"""Changes to the real classes, in memory and for one test."""

import importlib
import inspect
import textwrap

NIXL = "vllm.distributed.kv_transfer.kv_connector.v1.nixl"
CLASSES = {
    "core": ("vllm.v1.engine.core", "EngineCore"),
    "aggregator": ("vllm.distributed.kv_transfer.kv_connector.utils", "KVOutputAggregator"),
    "scheduler": ("vllm.v1.core.sched.scheduler", "Scheduler"),
    "connector_scheduler": (f"{NIXL}.pull_scheduler", "NixlPullConnectorScheduler"),
    "connector_worker": (f"{NIXL}.pull_worker", "NixlPullConnectorWorker"),
    "base_worker": (f"{NIXL}.base_worker", "NixlBaseConnectorWorker"),
}
# P reports the releases that it has read two polls later, which is harmless.
RELEASES_LATE = (
    "connector_worker._get_new_notifs",
    "return notified_req_ids",
    "late = vars(self).setdefault('_late', [set(), set()]); "
    "late.append(notified_req_ids); return late.pop(0)",
)


def rewrite(monkeypatch, target, old, new):
    """Replace some text in the source of a method, such as "scheduler.finish_requests"."""
    part, name = target.split(".")
    module, class_name = CLASSES[part]
    owner = getattr(importlib.import_module(module), class_name)
    method = getattr(owner, name)
    source = textwrap.dedent(inspect.getsource(method))
    assert old in source
    defined = {}
    source = f"from __future__ import annotations\n{source.replace(old, new)}"
    exec(compile(source, module, "exec"), method.__globals__, defined)
    monkeypatch.setattr(owner, name, defined[name])
