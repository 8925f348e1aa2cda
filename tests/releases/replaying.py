"""Takes the model's behaviours to a real cluster: saved traces, and random walks."""

import json

from gen.rig.journal import JUDGED_AT_REST
from model import loader, reference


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


def walk(cluster, spec, chance, steps, rare=("leaves",), never=()):
    """Yield the model's state after each action, once the cluster has taken it too."""
    # Each walk has its own habits: in one clients leave at once, in another time flies.
    weights = {action.name: chance.choice([1, 4, 16]) for action in spec.actions}
    weights |= {name: weights[name] / 16 for name in weights if any(w in name for w in rare)}
    move = chance.choice(reference.initial_moves(spec))
    for _ in range(steps):
        for call in move.narration.calls:
            perform(cluster, call.step, call.arguments, call.keywords)
        yield move.state
        options = [
            each
            for each in reference.moves(spec, move.state)
            if each.state != move.state and each.action.name not in never
        ]
        if not options:
            break
        (move,) = chance.choices(options, [weights[each.action.name] for each in options])
    cluster.journal.violations.clear()  # They were compared with the model's.


def broken_in_model(spec, codes):
    safety = [each for each in spec.invariants if each.name not in JUDGED_AT_REST]
    return {each.name for each in safety if not reference.evaluate(spec, each, codes)}
