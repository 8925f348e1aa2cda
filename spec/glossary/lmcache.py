"""LMCache's MP connector and its server. vLLM's built-in class has its own copy of the former."""

from model.glossary import Phrase

_ADAPTERS = "lmcache.integration.vllm.vllm_multi_process_adapter:"
_SCHEDULER, _WORKER = (
    _ADAPTERS + "LMCacheMPSchedulerAdapter.",
    _ADAPTERS + "LMCacheMPWorkerAdapter.",
)
_LOOKUP = "lmcache.v1.multiprocess.modules.lookup:LookupModule."
_TRANSFER = "lmcache.v1.multiprocess.modules.lmcache_driven_transfer:LMCacheDrivenTransferModule."
_SERVER = "(engine the )?server "  # An engine that blocks on the server tells it in its own line.

PHRASES = [
    Phrase(
        "engine looks", "engine scheduler", _SCHEDULER + "maybe_submit_lookup_request", "server"
    ),
    Phrase("engine learns", "engine scheduler", _SCHEDULER + "check_lookup_result"),
    Phrase(
        "engine starts to", "engine worker", _WORKER + "batched_submit_retrieve_requests", "server"
    ),
    Phrase("engine reports", "engine worker", _WORKER + "get_finished", to="engine scheduler"),
    Phrase(_SERVER + "(read-locks|misses)", "server", _LOOKUP + "lookup"),
    Phrase(_SERVER + "replies", "server", _LOOKUP + "query_prefetch_status", "engine scheduler"),
    Phrase(_SERVER + "frees a read lock", "server", _LOOKUP + "free_lookup_locks"),
    Phrase(_SERVER + "ends", "server", _LOOKUP + "end_session"),
    Phrase(_SERVER + "(loads|fails the load)", "server", _TRANSFER + "retrieve", "engine worker"),
    Phrase(_SERVER + "stores", "engine worker", _TRANSFER + "store", to="server"),
    Phrase(_SERVER + "lets the read locks expire", "server"),
]
