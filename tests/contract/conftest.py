"""Runs the contract's generated tests in this process, as a connector's author would."""

import json
import re
import sys
from pathlib import Path

import pytest

# Now, or another folder's pytester may import it and forget it, and leave two copies of its parts.
import gen.rig.plugin  # noqa: F401

GENERATED = Path(__file__).parents[1] / "generated"


@pytest.fixture
def run(pytester, monkeypatch):
    # pytester would forget what a run imports, and vLLM cannot be imported twice.
    monkeypatch.setattr("_pytest.pytester.SysModulesSnapshot.restore", lambda _: None)
    for name in (
        "conftest.py",
        "test_contract.py",
        "test_contract.expected.json",
        "test_nixl_pull.py",
    ):
        pytester.path.joinpath(name).write_text((GENERATED / name).read_text())

    # That would end this process, for the threads of later tests.
    monkeypatch.setattr("gen.rig.contract.stragglers.give_up_at_exit", lambda *_: None)

    def run_on(config, *arguments):
        text = config if isinstance(config, str) else json.dumps({"kv_role": "kv_both"} | config)
        options = ["--import-mode=importlib", "--kv-transfer-config", text, *arguments]
        result = pytester.runpytest_inprocess(*options)
        for name in ("conftest", "test_contract", "test_nixl_pull"):
            sys.modules.pop(name, None)
        rows = re.findall(r"(?m)^([a-z-]+)  +(passed|failed|not exercised)", result.stdout.str())
        result.verdicts = dict(rows)
        return result

    return run_on
