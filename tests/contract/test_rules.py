"""Each rule's test fails on a connector that breaks it, and passes only where it was exercised."""

import shutil

import pytest

from gen.rig.contract import rules, target
from model.lang import loader
from model.run.catalogue import bundled_findings
from tests.contract.conftest import ADAPTER, GENERATED, having, only, outside, unusual


def test_the_spec_the_catalogue_and_the_rig_have_the_same_rules():
    listed = [each for each in bundled_findings() if each.status == "rule"]
    choices = loader.load(loader.find("contract")).parameters["DROPPED"].choices
    assert [each.name for each in listed] == list(choices[1:]) == list(rules.RULES)
    assert all(each.set["DROPPED"] == each.name for each in listed)


def test_the_tutorial_passes_every_rule(run):
    result = run(target.TUTORIAL, ADAPTER)
    assert result.ret == pytest.ExitCode.OK
    assert having("passed", result) == rules.RULES.keys()


@pytest.mark.parametrize("rule", rules.RULES)
def test_breaking_a_rule_fails_it_by_name(run, rule):
    config = {
        "kv_connector": rule.title().replace("-", ""),
        "kv_connector_module_path": "tests.contract.broken",
    }
    result = run(config, ADAPTER, "--kv-timeout=0.5", "-k", rule.replace("-", "_"))
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    assert having("failed", result) == {rule}
    result.stdout.fnmatch_lines([f"*rule {rule} is broken"])


def test_a_load_that_fails_unasked_and_is_flagged_gives_no_wrong_kv(run):
    result = run(outside("HitIsLoadable"), ADAPTER, *only("layer-waits-for-load"))
    assert having("failed", result) == {"hit-is-loadable"}
    result.stdout.no_fnmatch_line("*RightKV*")


def test_with_its_own_thread_and_no_adapter_less_is_exercised(run, tmp_path):
    result = run(target.TUTORIAL | {"kv_connector_extra_config": {"folder": str(tmp_path)}})
    assert result.ret == pytest.ExitCode.OK
    passed, not_exercised = having("passed", result), having("not exercised", result)
    assert {"load-is-reported-once", "save-follows-layer", "hand-off-keeps-blocks"} <= passed
    assert {"failure-is-flagged", "hold-expires", "layer-waits-for-load"} <= not_exercised
    assert {"report-follows-io", "save-keeps-blocks", "preemption-ends-saves"} <= not_exercised


def test_a_tour_of_a_load_does_not_pass_without_one(run, pytester):
    for tours in GENERATED.glob("*contract*sync_loads*"):
        shutil.copy(tours, pytester.path)
    config = {"kv_connector": "NeverHits", "kv_connector_module_path": "tests.contract.broken"}
    result = run(config, ADAPTER, "-k", "sync_loads", "-rs")
    result.stdout.fnmatch_lines(["*not exercised: ? was to have a load that is sync"])


def test_a_connector_that_offers_it_is_polled_between_steps(run, pytester):
    for tours in GENERATED.glob("*contract_worker_processes*"):
        shutil.copy(tours, pytester.path)
    selected = ADAPTER, "-k", "worker_processes_a_failed_load"
    assert run(unusual("Polled"), *selected).ret == pytest.ExitCode.OK
    result = run(outside("PolledWithoutMetadata"), *selected)
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["*NoCrash*get_transfer_results*"])


def test_vllms_example_connector_runs_with_real_files(run, tmp_path):
    options = {"shared_storage_path": str(tmp_path)}
    result = run({"kv_connector": "ExampleConnector", "kv_connector_extra_config": options})
    assert list(tmp_path.glob("*/*.safetensors"))
    assert {"layer-waits-for-load", "save-follows-layer"} <= having("passed", result)
    assert {"report-follows-io", "hand-off-keeps-blocks"} <= having("not exercised", result)
    assert result.ret == pytest.ExitCode.OK
    assert result.parseoutcomes()["skipped"] and result.parseoutcomes()["deselected"]


def test_the_stock_nixl_connector_runs_as_a_pair(run):
    config = {"kv_connector": "NixlConnector", "kv_role": "kv_producer"}
    result = run(config, "-k", "hand_off_keeps or save_keeps")
    assert result.ret == pytest.ExitCode.OK
    assert having("passed", result) == {"hand-off-keeps-blocks"}


@pytest.mark.parametrize("name", ["OffloadingConnector", "SimpleCPUOffloadConnector"])
def test_vllms_offloading_connectors_load(run, name):
    config = {"kv_connector": name, "kv_connector_extra_config": {"cpu_bytes_to_use": 2**22}}
    result = run(config, "-k", "save_follows_layer")
    assert (result.ret, having("passed", result)) == (0, {"save-follows-layer"})
