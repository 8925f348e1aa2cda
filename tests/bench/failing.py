"""How much longer the contract's tests take on a broken connector than on a correct one."""

import json
import sys

from gen.rig.contract.target import TUTORIAL_ADAPTER
from tests.bench.measuring import measure

BROKEN = [
    "HoldsItsBlocks",
    "LookupIsAnswered",
    "KeepsEveryId",
    "FinishForgetsRequest",
    "SaveKeepsBlocks",
    "Hangs",
]


def run(name, status):
    module = {"kv_connector_module_path": "tests.contract.broken"}
    config = json.dumps({"kv_connector": name, "kv_role": "kv_both"} | module)
    options = ["--kv-transfer-config", config, "--kv-adapter", TUTORIAL_ADAPTER]
    return measure([sys.executable, "-m", "pytest", "tests/generated", *options], status=status)


def main():
    passing = run("Broken", status=0)  # The base class has no mistake.
    print(f"{'no mistake':24}{passing}")
    for name in BROKEN:
        failing = run(name, status=1)
        print(f"{name:24}{failing}  {failing.wall / passing.wall:.1f} times")
