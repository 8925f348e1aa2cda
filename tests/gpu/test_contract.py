"""The contract on a real GPU, on connectors that wait for a stream or do not. These need vLLM."""

import json
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT, MODULE = Path(__file__).parents[2], "tests.contract.on_streams"
RULES = ("save-follows-layer", "layer-waits-for-load", "report-follows-io")
_FOLDER, _HOLDS = f"{MODULE}:Folder", "gen.tutorial.adapter:TutorialAdapter"
CAREFUL = {  # with its adapter
    "OnAStream": _FOLDER,
    "Synchronizes": _FOLDER,
    "ReportsOnceThePassWaits": _FOLDER,
    "CacheConnector": _HOLDS,
}
CARELESS = {  # and the rule that it breaks
    "SavesAtOnce": (_FOLDER, "save-follows-layer"),
    "AttendsAtOnce": (_FOLDER, "layer-waits-for-load"),
    "ReportsAtOnce": (_FOLDER, "report-follows-io"),
    "ThreadSavesAtOnce": (_HOLDS, "save-follows-layer"),
}

pytestmark = pytest.mark.skipif(not find_spec("vllm"), reason="vLLM is not installed")


def contract_of(connector, adapter):
    config = {"kv_connector": connector, "kv_connector_module_path": MODULE, "kv_role": "kv_both"}
    command = [sys.executable, "-m", "pytest", "tests/generated/test_contract.py"]
    command += ["-k", " or ".join(rule.replace("-", "_") for rule in RULES), "--kv-sample=0"]
    command += ["--kv-device=cuda", "--kv-adapter", adapter]
    command += ["--kv-transfer-config", json.dumps(config)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize("connector", CAREFUL)
def test_a_connector_that_waits_passes(connector):
    done = contract_of(connector, CAREFUL[connector])
    assert done.returncode == 0, done.stdout + done.stderr
    for rule in RULES[:2]:  # The third passes only with an adapter that holds loads.
        assert re.search(rf"(?m)^{rule} +passed", done.stdout)


@pytest.mark.parametrize("connector", CARELESS)
def test_one_that_does_not_wait_fails(connector):
    adapter, rule = CARELESS[connector]
    done = contract_of(connector, adapter)
    assert done.returncode == 1, done.stdout + done.stderr
    assert re.search(rf"(?m)^{rule} +failed", done.stdout) and "RightKV" in done.stdout
