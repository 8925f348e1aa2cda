"""OffloadingConnector, with the CPU tier."""

from model.glossary import Phrase
from spec.glossary.vllm_core import CONNECTORS, ENGINE, SCHEDULER, WORKER

_SCHEDULER = f"{CONNECTORS}.offloading.scheduler:OffloadingConnectorScheduler."
_WORKER = f"{CONNECTORS}.offloading.worker:OffloadingConnectorWorker."
_COPIER = "vllm.v1.kv_offload.cpu.gpu_worker:CPUOffloadingWorker."

PHRASES = [
    Phrase(ENGINE + "starts to load", SCHEDULER, _SCHEDULER + "update_state_after_alloc", WORKER),
    Phrase(ENGINE + "makes a job", SCHEDULER, _SCHEDULER + "_track_store_job", to=WORKER),
    Phrase(ENGINE + "asserts: the job", SCHEDULER, _SCHEDULER + "_build_connector_meta"),
    Phrase(ENGINE + "waits for the store", WORKER, _WORKER + "handle_preemptions", to="copier"),
    Phrase(ENGINE + "reports", WORKER, _WORKER + "get_finished", to=SCHEDULER),
    Phrase("copier (stores|fails the store)", "copier", _COPIER + "submit_store"),
    Phrase("copier (loads|fails the load)", "copier", _COPIER + "submit_load"),
]

# Either child may be the one that reports.
MULTI = [
    Phrase(
        ENGINE + "reports",
        WORKER,
        f"{CONNECTORS}.multi_connector:MultiConnector.get_transfer_results",
        to=SCHEDULER,
    ),
    *PHRASES,
]
