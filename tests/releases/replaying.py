"""Takes the model's steps to a real cluster."""

import json

from model.lang import loader


def perform(cluster, step, arguments, keywords):
    target = cluster
    for name in step.split("."):
        target = getattr(target, name)
    target(*arguments, **keywords)


def replay(cluster, trace_id, window=None):
    """Run a saved trace and settle. A variant's trace has no generated test."""
    document = json.loads((loader.spec_folder() / "traces" / f"{trace_id}.itf.json").read_text())
    steps = [state["#meta"] for state in document["states"]]
    assert window is None or any(window in step["reaches"] for step in steps)
    for step in steps:
        for call in step["calls"]:
            perform(cluster, **call)
        if window in step["reaches"]:
            cluster.assert_window(window)
    cluster.settle()
