"""Any connector: its sentences stand for the hooks of KVConnectorBase_V1."""

from model.glossary import Phrase
from model.traces.itf import Trace
from spec.glossary.vllm_core import CONNECTORS, ENGINE, SCHEDULER, WORKER, pytest_command

_HOOK = f"{CONNECTORS}.base:KVConnectorBase_V1."

PHRASES = [
    Phrase(ENGINE + "looks", SCHEDULER, _HOOK + "get_num_new_matched_tokens"),
    Phrase(ENGINE + "(holds|raises in request_finished)", SCHEDULER, _HOOK + "request_finished"),
    Phrase("P answers", "P scheduler", _HOOK + "request_finished", to="router"),
    Phrase(ENGINE + "starts to load", WORKER, _HOOK + "start_load_kv", to="transfer"),
    Phrase(ENGINE + "starts to save", WORKER, _HOOK + "wait_for_save", to="transfer"),
    Phrase(ENGINE + "reports", WORKER, _HOOK + "get_transfer_results", to=SCHEDULER),
    Phrase("P gives up", "P worker"),
    Phrase("transfer ", "transfer"),
    Phrase("cache ", "cache"),
]


def test(trace: Trace) -> str:
    command = pytest_command(trace, "--kv-transfer-config", '"$KV_TRANSFER_CONFIG"')
    return f"# On your connector, where it passes if the rule is kept\n{command}"
