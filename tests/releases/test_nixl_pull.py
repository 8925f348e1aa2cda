"""Random behaviours of the model, replayed on the real engines and compared after every action."""

import os
import random

import pytest

from model import loader
from model.records import decode
from tests.releases.replaying import broken_in_model, walk

SOURCE = loader.find("nixl-pull")
DECLARED = loader.load(SOURCE)
ASSUMPTIONS = {name for name, p in DECLARED.parameters.items() if p.is_assumption}
# Where a release needs other traffic to keep stepping, the rig supplies it.
NO_ASSUMPTIONS = dict.fromkeys(ASSUMPTIONS - {"STEADY_TRAFFIC"}, False)
EVERYTHING = {
    "REQUESTS": 3,
    "RETRIES": 1,
    "BLOCKS": 3,
    "D_BLOCKS": 2,
    "READS_FAIL": True,
    "OTHER_TRAFFIC": "any",
}
CONFIGURATIONS = {name: scenario.settings for name, scenario in DECLARED.scenarios.items()} | {
    "everything": EVERYTHING,
    "everything-recomputed": EVERYTHING | {"FAILURE_POLICY": "recompute"},
}
WALKS = int(os.environ.get("KVSPEC_WALKS", "4"))
STEPS = 70
ONE_ID = ("0.11.0", "0.11.1", "0.12.0")  # for P and D, so a retry cannot have its own

# On 0.9 the rig has only the scheduler half.
pytestmark = pytest.mark.connector(
    "nixl-pull", releases=[name for name in DECLARED.releases if not name.startswith("0.9.")]
)


def model_view(spec, codes):
    s, names = decode(spec.state, codes), [*"abcd"[: spec.values["REQUESTS"]], "a2"]
    view = {}
    for role in ("prefill", "decode"):
        engine = getattr(s, role)
        requests = dict(zip(names, engine.requests, strict=False))
        view[role] = {
            "in forward pass": engine.in_forward_pass,
            "holding": {name for name, request in requests.items() if request.block is not None},
            "live": {name for name, request in requests.items() if request.is_live},
        }
    view["in flight"] = {
        (kind, name)
        for name, notifs in zip(names, s.in_flight, strict=False)
        for kind in ("heartbeat", "release")
        if getattr(notifs, kind)
    }
    view["fault"] = s.history.fault
    view["broken"] = broken_in_model(spec, codes)
    return view


def real_view(cluster):
    names = [name for name in cluster.router.routes if not name.startswith("extra")]
    view = {}
    for engine in cluster.engines:
        known = engine.core.scheduler.requests
        ids = {name: engine.request_id(name) for name in names}
        view[engine.name] = {
            "in forward pass": bool(engine.batch),
            "holding": {name for name in names if ids[name] in engine.block_owners.values()},
            "live": {n for n in names if ids[n] in known and not known[ids[n]].is_finished()},
        }
    view["in flight"] = {
        ("heartbeat" if each.payload.startswith(b"HB") else "release", name)
        for each in cluster.network.in_flight
        for name in names
        if cluster.prefill.request_id(name).encode() in each.payload
    }
    view["fault"] = cluster.journal.has_fault
    view["broken"] = set(cluster.journal.violations)
    return view


@pytest.mark.parametrize("seed", range(WALKS))
@pytest.mark.parametrize("configuration", CONFIGURATIONS)
def test_model_and_code_agree(cluster, kv_release, configuration, seed):
    switches = DECLARED.releases[kv_release]
    spec = loader.load(SOURCE, {**switches, **CONFIGURATIONS[configuration], **NO_ASSUMPTIONS})
    never = ["router_retries"] if kv_release in ONE_ID else []
    for state in walk(cluster, spec, random.Random(f"{configuration} {seed}"), STEPS, never=never):
        real, model = real_view(cluster), model_view(spec, state)
        if "NoCrash" in model["broken"]:  # What a dead engine leaves behind is not modelled.
            real, model = real["broken"], model["broken"]
        assert real == model, "\n".join(cluster.journal.steps)
