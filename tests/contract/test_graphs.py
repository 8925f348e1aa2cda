"""By default the contract has a load under a full CUDA graph, and one into zeroed blocks."""

import pytest

from tests.contract.conftest import having


@pytest.mark.parametrize(
    ("connector", "verdict"),
    [
        ("LoadsAtStart", "passed"),
        ("SaysItLoadsByLayer", "passed"),
        ("LoadsByLayer", "failed"),
        ("NeedsTheContext", "failed"),
        ("LoadsBeforeZeroing", "failed"),
    ],
)
def test_a_synchronous_load_lands_in_every_kind_of_step(run, connector, verdict):
    config = {"kv_connector": connector, "kv_connector_module_path": "tests.rig.layerwise"}
    result = run(config, "-k", "layer_waits_for_load and not _at_rest and not _free")
    assert "layer-waits-for-load" in having(verdict, result)
    assert result.ret == (verdict == "failed")
