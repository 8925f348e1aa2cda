"""Random behaviours of each model, in lockstep with real code.

Unlike the tours they do without the assumptions, so they pass through the findings' windows, where
the monitors must see what the model breaks. KVSPEC_WALKS gives every configuration that many.
"""

import os
import random

import pytest

from gen.rig.journal import JUDGED_AT_REST
from gen.rig.lockstep import disagreement
from gen.run.releases import table
from model.lang import loader, reference
from model.lang.records import decode
from tests.releases.replaying import perform

WALKS = os.environ.get("KVSPEC_WALKS")
ONE_ID = ("0.11.0", "0.11.1", "0.12.0")  # for P and D, so a retry cannot have its own
RARE = ("leaves", "fail", "outruns", "lost", "disappears", "dies", "rejects", "misses")


def cases():
    for source in loader.bundled():
        declared = loader.load(source)
        if not declared.views:  # The contract's model cannot know when a connector acts.
            continue
        chosen = [(None, seed) for seed in range(int(WALKS or 2))]
        chosen += [(name, seed) for name in declared.scenarios for seed in range(int(WALKS or 0))]
        for scenario, seed in chosen:
            mark = pytest.mark.connector(source.name, releases=declared.toured_on(scenario))
            name = f"{source.name}-{scenario or 'larger'}-{seed}"
            yield pytest.param(source, declared, scenario, name, marks=mark, id=name)


def walk(spec, chance, never):
    # Each walk has its own habits: in one clients leave at once, in another time flies.
    weights = {action.name: chance.choice([1, 4, 16]) for action in spec.actions}
    weights |= {name: weights[name] / 16 for name in weights if any(w in name for w in RARE)}
    first = chance.choice([*reference.initial_moves(spec)])
    s, narration = decode(spec.state, first.state), first.narration
    for _ in range(table().connectors[spec.name].walks.get("steps", 60)):
        yield s, narration
        actions = [action for action in spec.actions if action.name not in never]
        actions.sort(key=lambda action: chance.expovariate(weights[action.name]))
        moves = ([m for m in reference.successors(each, s) if m[0] != s] for each in actions)
        if not (options := next(filter(None, moves), None)):
            return
        s, narration = chance.choice(options)


@pytest.mark.parametrize(("source", "declared", "scenario", "seed"), list(cases()))
def test_model_and_code_agree(cluster, kv_release, source, declared, scenario, seed):
    walks = table().connectors[source.name].walks
    kept = ["STEADY_TRAFFIC", *walks.get("keep", [])]  # The rig supplies the traffic.
    off = {n: False for n, p in declared.parameters.items() if p.is_assumption and n not in kept}
    sizes = {} if scenario else walks.get("set", {"REQUESTS": 3})
    spec = loader.load(source, declared.as_released(kv_release, scenario, sizes | off))
    walk_in_lockstep(
        cluster, spec, seed, ["locks_expire", *["router_retries"] * (kv_release in ONE_ID)]
    )


def walk_in_lockstep(cluster, spec, seed, never=()):
    safety = [each for each in spec.invariants if each.name not in JUDGED_AT_REST]
    journal = cluster.journal
    for number, (s, narration) in enumerate(walk(spec, random.Random(seed), never)):
        for call in narration.calls:
            perform(cluster, call.step, call.arguments, call.keywords)
        broken = {each.name for each in safety if not each.function(s, **each.arguments)}
        assert set(journal.violations) == broken, "\n".join(journal.steps)
        if s.history.crashed:  # What a dead engine leaves behind is not modelled.
            break
        signals = narration.signals if number else None
        if found := disagreement(cluster, reference.view_of(spec, s), signals):
            raise found
        assert_same_excused(cluster, spec, s)
    journal.violations.clear()


def assert_same_excused(cluster, spec, s):
    names = [*"abcd"[: spec.values["REQUESTS"]], "a2"]
    in_model = {name for name, excused in zip(names, s.history.excused, strict=False) if excused}
    on_rig, steps = cluster.journal.excused & {*names}, "\n".join(cluster.journal.steps)
    if any(engine.is_killed for engine in cluster.engines):
        assert on_rig <= in_model, steps  # The rig excuses a request once it meets that engine.
    else:
        assert on_rig == in_model, steps
        for name, ticks in zip(names, s.history.stalled_ticks, strict=False):
            if name in cluster.under_way - on_rig:
                assert cluster.stalled_sixths[name] == ticks, f"{steps}\ndelays {name}"
