"""A connector of vLLM's factory gets its adapter and its faults from the table."""

import pytest

from gen.rig import factory, loading
from gen.rig.contract.target import Target
from gen.rig.deployment import Deployment
from gen.rig.errors import RigError
from gen.rig.journal import PropertyViolation

EXAMPLE = {"kv_connector": "ExampleConnector", "kv_role": "kv_both"}
MULTI = {
    "kv_connector": "MultiConnector",
    "kv_role": "kv_both",
    "kv_connector_extra_config": {"connectors": [EXAMPLE]},
}


@pytest.mark.parametrize("config", [EXAMPLE, MULTI], ids=["alone", "child"])
def test_the_built_in_adapter_is_chosen_by_the_name(config):
    with loading.load("contract", Target(config))() as cluster:
        cluster.start()
        cluster.warm_up("a")
        cluster.router.submit("a")
        cluster.settle()
        assert cluster.calls_of("a").landed == 1
        (adapter,) = getattr(cluster.adapter, "children", [cluster.adapter])
        assert any(adapter.folder.iterdir())
    assert not adapter.folder.exists()
    assert "kv_connector_extra_config" not in EXAMPLE


def test_a_target_that_cannot_start_is_tried_once(monkeypatch):
    target = Target({"kv_connector": "Nothing", "kv_role": "kv_both"})
    with pytest.raises(RigError, match="unknown connector"):
        loading.load("contract", target)
    monkeypatch.delattr("gen.rig.contract.startup._try")
    with pytest.raises(RigError, match="unknown connector"):
        loading.load("contract", target)


def test_a_fault_strikes_the_nth_call():
    with loading.load("contract", Target(EXAMPLE))() as cluster:
        cluster.deployment = Deployment(fault=("save_file", 2, "raises"), async_scheduling=False)
        cluster.start()
        cluster.router.submit("a")
        with pytest.raises(PropertyViolation, match=r"NoCrash.*No space left"):
            cluster.settle()
        assert (cluster.faults.calls, cluster.journal.excused) == ({"save_file": 2}, {"a"})


def test_the_table_has_the_whole_factory():
    assert factory.table().keys() == factory.registered().keys()
    labels = [label for entry in factory.table().values() for label in entry.configs]
    assert len(labels) == len(set(labels))


@pytest.mark.parametrize("entry", factory.table().values(), ids=lambda entry: entry.name)
def test_an_entrys_paths_cover_its_module(entry):
    path = factory.registered()[entry.name].removeprefix("vllm.").replace(".", "/")
    assert any(f"{path}{end}".startswith(entry.paths) for end in (".py", "/"))
