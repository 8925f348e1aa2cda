"""How to run a trace of the contract on a connector."""

from model.traces.itf import Trace
from spec.glossary.vllm_core import pytest_command


def test(trace: Trace) -> str:
    command = pytest_command(trace, "--kv-transfer-config", '"$KV_TRANSFER_CONFIG"')
    return f"# On your connector, where it passes if the rule is kept\n{command}"
