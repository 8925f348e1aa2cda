"""Runs the contract's generated tests in this process, as a connector's author would."""

import json
import re
from pathlib import Path

import pytest

from gen.rig.contract import target
from gen.rig.contract.watchdog import Watchdog
from gen.rig.monitors import tables

GENERATED = Path(__file__).parents[1] / "generated"
ADAPTER = f"--kv-adapter={target.TUTORIAL_ADAPTER}"


def outside(name, module="tests.contract.broken"):
    return {"kv_connector": name, "kv_connector_module_path": module}


def unusual(name, **options):
    return outside(name, "tests.contract.unusual") | {"kv_connector_extra_config": options}


def having(verdict, result):
    return {rule for rule, each in result.verdicts.items() if each == verdict}


def only(*rules):
    """Selects the first test of each."""
    return [f"test_contract.py::test_{rule.replace('-', '_')}" for rule in rules]


@pytest.fixture
def run(pytester, monkeypatch):
    for name in (
        "conftest.py",
        "test_contract.py",
        "test_contract.expected.json",
        "test_nixl_pull.py",
    ):
        pytester.path.joinpath(name).write_text((GENERATED / name).read_text())

    # That would end this process, for the threads of later tests.
    monkeypatch.setattr("gen.rig.contract.stragglers.give_up_at_exit", lambda *_: None)

    monkeypatch.setattr("gen.rig.monitors.bounds.MOST_ABORTED", 32)
    monkeypatch.setattr("gen.rig.monitors.bounds.MOST_SERVED", 32)

    def run_on(config, *arguments, hangs=False):
        # Most short timeouts are for a wait. On a busy machine they would end a sound hook too.
        least = 0 if hangs else 10
        monkeypatch.setattr(target, "Watchdog", lambda timeout: Watchdog(max(timeout, least)))
        tables.is_bounded.clear()
        text = config if isinstance(config, str) else json.dumps({"kv_role": "kv_both"} | config)
        options = ["--import-mode=importlib", "--kv-sample=0", "--kv-transfer-config", text]
        options += arguments
        result = pytester.runpytest_inprocess(*options)
        rows = re.findall(r"(?m)^([a-z-]+)  +(passed|failed|not exercised)", result.stdout.str())
        result.verdicts = dict(rows)
        return result

    return run_on
