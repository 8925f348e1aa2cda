"""The contract as on a GPU, with a stand-in for its streams. tests/gpu has the same for a card."""

import sys
import time

import pytest

from gen.rig import environment, gpu, loading
from gen.rig.contract import rules
from gen.rig.contract.target import Target
from gen.rig.deployment import Deployment
from tests.contract import lazy_cuda
from tests.contract.conftest import ADAPTER, having, only, outside
from tests.gpu.test_contract import CAREFUL, CARELESS, MODULE, RULES
from tests.gpu.test_cuda import *  # noqa: F403  # The stand-in must pass what a card does.

BLOCKS = "tests.contract.block_store"


@pytest.fixture(autouse=True)
def _card(monkeypatch):
    loading.import_vllm()  # for a CPU
    on_cpu = sys.modules["vllm.config"].DeviceConfig("cpu")  # vLLM's platform is still the CPU.
    monkeypatch.setattr("vllm.config.DeviceConfig", lambda _: on_cpu)
    monkeypatch.setattr(environment, "device", lambda: "cuda")
    with lazy_cuda.installed():
        yield


@pytest.mark.parametrize("connector", CAREFUL)
def test_a_connector_that_waits_passes(run, monkeypatch, connector):
    monkeypatch.setattr(gpu, "PATIENCE_SECONDS", 1000)  # To wait for that would be a hang.
    result = run(outside(connector, MODULE), "--kv-adapter", CAREFUL[connector], *only(*RULES))
    assert result.ret == 0
    assert having("passed", result) >= {"save-follows-layer", "layer-waits-for-load"}


@pytest.mark.parametrize("is_held", [True, False])
@pytest.mark.parametrize("connector", CARELESS)
def test_one_that_does_not_wait_fails_because_the_rig_holds_the_streams(
    run, monkeypatch, connector, is_held
):
    adapter, rule = CARELESS[connector]
    monkeypatch.setattr("gen.rig.contract.streams.PATIENCE_SECONDS", 0.5)  # for a busy machine
    if not is_held:
        monkeypatch.setattr(gpu.Gate, "stop", lambda *_: None)
    result = run(outside(connector, MODULE), "--kv-adapter", adapter, *only(rule))
    assert (result.ret == 1) == (result.verdicts[rule] == "failed") == is_held
    assert ("RightKV" in result.stdout.str()) == is_held


def test_the_tutorials_connector_still_passes_every_rule(run):
    config = outside("HandOffConnector", "gen.tutorial.hand_off")
    assert run(config, ADAPTER, "--kv-require=all", *only(*rules.RULES)).ret == 0


@pytest.mark.parametrize(
    ("config", "deployment"),
    [
        (outside("BlockStore", BLOCKS), Deployment(tensor_parallel_size=(2, 2))),
        (outside("KeepsNothing", MODULE), Deployment(model="mamba", max_tokens=3)),
    ],
    ids=["two ranks", "mamba"],
)
def test_a_held_pass_computes_the_right_kv_in_other_layouts(config, deployment):
    with loading.load("contract", Target(config | {"kv_role": "kv_both"}, timeout=3))() as cluster:
        cluster.deployment, cluster.skips_follow_ups = deployment, True
        cluster.start(loads="sync")
        cluster.warm_up("a")
        cluster.router.submit("a")
        cluster.settle()
        assert cluster.calls_of("a").landed == (deployment.model != "mamba")


def test_a_gate_opens_while_another_thread_keeps_the_gil():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        gate, deadline = gpu.Gate(1000), time.monotonic() + 10
        assert not gate.is_open
        gate.open_in(0.05)
        while not gate.is_open and time.monotonic() < deadline:
            pass
        assert gate.is_open
    finally:
        sys.setswitchinterval(interval)
        gate.open()
