"""vllm-ascend's real connector: the rig itself, the proposals, and agreement with the model."""

import json
import os
import random
import socket
import threading
from importlib.metadata import version

import pytest

from gen.rig.errors import RigError, WindowMissed
from gen.rig.journal import JUDGED_AT_REST, PropertyViolation
from model import loader, reference
from model.records import decode

RC, FINAL = "ascend-0.13.0rc1", "ascend-0.13.0"
pytestmark = pytest.mark.connector("ascend-mooncake")
only_rc = pytest.mark.connector("ascend-mooncake", releases=[RC])
only_final = pytest.mark.connector("ascend-mooncake", releases=[FINAL])

SOURCE = loader.find("ascend-mooncake")
DECLARED = loader.load(SOURCE)
WALKS = int(os.environ.get("KVSPEC_WALKS", "6"))
STEPS = 60


@pytest.fixture
def release():
    return f"ascend-{version('vllm-ascend')}"


@pytest.fixture
def module(vllm_is_loaded):
    from gen.rig.adapters.ascend_mooncake import npu

    return npu.connector_module()


def perform(cluster, step, arguments, keywords):
    target = cluster
    for name in step.split("."):
        target = getattr(target, name)
    target(*arguments, **keywords)


def replay(cluster, trace, window=None):
    """Run a saved trace, settle, and give what broke. A variant's has no generated test."""
    document = json.loads((SOURCE.folder / "traces" / f"{trace}.itf.json").read_text())
    steps = [state["#meta"] for state in document["states"]]
    assert window is None or any(window in step["reaches"] for step in steps)
    for step in steps:
        for call in step["calls"]:
            perform(cluster, **call)
        if window in step["reaches"]:
            cluster.assert_window(window)
    try:
        cluster.settle()
    except PropertyViolation as error:
        return {each.property: each.component for each in error.violations}
    return {}


def serve(cluster, name="a"):
    cluster.router.submit(name)
    cluster.run_to_rest()


# The rig


def test_it_refuses_to_start_beside_another_interface(vllm_is_loaded, module, monkeypatch):
    monkeypatch.setattr(socket, "if_nameindex", lambda: [(1, "lo"), (2, "eth0")])
    monkeypatch.setattr(module, "global_te", None)
    with vllm_is_loaded() as cluster, pytest.raises(RigError, match="would listen on eth0"):
        cluster.start()


def test_a_cluster_leaves_no_thread_or_socket_behind(vllm_is_loaded):
    with vllm_is_loaded() as cluster:
        cluster.start()
        serve(cluster)
        cluster.router.submit("b")
        cluster.prefill.step()
        cluster.router.hand_off("b")
        cluster.decode.step()  # The receiving thread is now held at a valve.
        port = cluster.router.params_of("b")["remote_port"]
        assert sum("KVCache" in thread.name for thread in threading.enumerate()) == 2
    assert not any("KVCache" in thread.name for thread in threading.enumerate())
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


def test_the_kv_comes_from_the_transfer_engine(cluster, module, monkeypatch):
    monkeypatch.setattr(module.TransferEngine, "batch_transfer_sync_read", lambda *_: 0)
    cluster.start()
    serve(cluster)
    with pytest.raises(PropertyViolation, match="RightKV"):
        cluster.journal.raise_violations()


def test_no_window_is_open_in_an_ordinary_hand_off(cluster):
    cluster.start()
    cluster.router.submit("a")
    cluster.prefill.step()
    cluster.wait(lease_sixths=5)
    cluster.router.hand_off("a")
    cluster.decode.step()
    for move in (cluster.network.move_bytes, cluster.network.deliver_done):
        move("a")
        for window in cluster.windows.keys() - {"ReadEnds"}:
            with pytest.raises(WindowMissed):
                cluster.assert_window(window)


# "Done" before the hold, and the proposals

DONE_BEFORE_HOLD = "done-after-force-free.done-needs-hold"


def test_done_can_beat_the_hold_and_both_releases_cope(cluster, release):
    unrelated = {"CleanAtRest": "decode worker"} if release == RC else {}  # receiver-keeps-every-id
    assert replay(cluster, DONE_BEFORE_HOLD, "DoneBeforeHold") == unrelated


@pytest.fixture
def propose(module, monkeypatch):
    """Give P a changed tracker, and D one without receiver-keeps-every-id."""

    class Forgetful(module.KVCacheTaskTracker):
        def update_done_task_count(self, request_id):
            super().update_done_task_count(request_id)
            self.record_finished_requests.clear()

    def install(proposal):
        trackers = [type("Proposed", (proposal, module.KVCacheTaskTracker), {})(), Forgetful()]
        monkeypatch.setattr(module, "KVCacheTaskTracker", lambda: trackers.pop(0))

    return install


class DoneNeedsHold:
    def update_done_task_count(self, request_id):
        if request_id in self.delayed_free_requests:
            super().update_done_task_count(request_id)


class RememberForceFreed:
    def __init__(self):
        super().__init__()
        self.force_freed = set()

    def _retrieve_expired_requests(self):
        expired = super()._retrieve_expired_requests()
        self.force_freed |= expired
        return expired

    def update_done_task_count(self, request_id):
        if request_id in self.force_freed:
            self.force_freed.remove(request_id)
        else:
            super().update_done_task_count(request_id)


@only_rc
@pytest.mark.parametrize(
    ("proposal", "trace", "broken"),
    [
        (DoneNeedsHold, "done-after-force-free", {}),
        (DoneNeedsHold, DONE_BEFORE_HOLD, {"FreedWithoutTimeout": "prefill scheduler"}),
        (RememberForceFreed, "done-after-force-free", {}),
        (RememberForceFreed, DONE_BEFORE_HOLD, {}),
        (
            RememberForceFreed,
            "done-after-force-free.remember-force-freed",
            {"CleanAtRest": "prefill worker"},
        ),
    ],
)
def test_a_rejected_draft_does_what_the_model_says(cluster, propose, proposal, trace, broken):
    propose(proposal)
    assert replay(cluster, trace) == broken


def test_both_releases_forget_a_force_freed_id(cluster):
    assert replay(cluster, "done-after-force-free.remember-force-freed") == {}


@only_final
def test_tracking_first_cures_the_outrun(cluster, module, monkeypatch):
    class TracksFirst(module.MooncakeConnectorWorker):
        def start_load_kv(self, metadata):
            if self.kv_recv_thread:
                while metadata.reqs_in_batch:
                    self.kv_recv_thread.task_tracker.add_req_to_process(
                        metadata.reqs_in_batch.pop()
                    )
            super().start_load_kv(metadata)

    monkeypatch.setattr(module, "MooncakeConnectorWorker", TracksFirst)
    assert replay(cluster, "read-outruns-tracking", "ReadOutrunsStep") == {}


# Random behaviours of the model, with no assumption but the traffic that the rig supplies

CONFIGURATIONS = {
    "chunked": {"CHUNKS": 2},
    "queueing": {"REQUESTS": 3, "BLOCKS": 2, "D_BLOCKS": 2},
    "busy": {"REQUESTS": 3, "BLOCKS": 3, "D_BLOCKS": 2, "OTHER_TRAFFIC": True},
}
NO_ASSUMPTIONS = {
    name: name == "STEADY_TRAFFIC" for name, p in DECLARED.parameters.items() if p.is_assumption
}


def model_view(spec, codes):
    s = decode(spec.state, codes)
    view = {"fault": s.history.fault}
    safety = [each for each in spec.invariants if each.name not in JUDGED_AT_REST]
    view["broken"] = {each.name for each in safety if not reference.evaluate(spec, each, codes)}
    view["done"] = "abcd"[s.receiver.jobs[0]] if s.receiver.is_sending_done else None
    for role in () if s.history.crashed else ("prefill", "decode"):
        engine = getattr(s, role)
        requests = dict(zip("abcd", engine.requests, strict=False))
        view[role] = {
            "in forward pass": engine.in_forward_pass,
            "holding": {name for name, request in requests.items() if request.block is not None},
            "live": {name for name, request in requests.items() if request.is_live},
        }
    return view


def real_view(cluster):
    names = {cluster.decode.request_id(name): name for name in cluster.router.routes}
    view = {"fault": cluster.journal.has_fault, "broken": set(cluster.journal.violations)}
    view["done"] = names.get(cluster.network.done_in_flight)
    for engine in () if any(each.is_dead for each in cluster.engines) else cluster.engines:
        known = engine.core.scheduler.requests
        view[engine.name] = {
            "in forward pass": bool(engine.batch),
            "holding": {names[each] for each in engine.block_owners.values() if each in names},
            "live": {names[i] for i in known if i in names and not known[i].is_finished()},
        }
    return view


@pytest.mark.parametrize("seed", range(WALKS))
@pytest.mark.parametrize("configuration", CONFIGURATIONS)
def test_model_and_code_agree(cluster, release, configuration, seed):
    settings = DECLARED.releases[release] | CONFIGURATIONS[configuration] | NO_ASSUMPTIONS
    spec = loader.load(SOURCE, settings)
    chance = random.Random(f"{configuration} {seed}")
    # Each walk has its own habits: in one clients leave at once, in another time flies.
    weights = {action.name: chance.choice([1, 4, 16]) for action in spec.actions}
    weights |= {n: weights[n] / 16 for n in weights if "leaves" in n or n.startswith("read_")}
    (move,) = reference.initial_moves(spec)
    for _ in range(STEPS):
        for call in move.narration.calls:
            perform(cluster, call.step, call.arguments, call.keywords)
        assert real_view(cluster) == model_view(spec, move.state), "\n".join(cluster.journal.steps)
        options = [each for each in reference.moves(spec, move.state) if each.state != move.state]
        if not options:
            break
        (move,) = chance.choices(options, [weights[each.action.name] for each in options])
    cluster.journal.violations.clear()
