"""vLLM's MooncakeConnector, and vllm-ascend's."""

from model.glossary import Phrase
from spec.glossary.vllm_core import CONNECTORS, ENGINE, SCHEDULER, WORKER


def _worker(text: str, function: str, to: str | None = None) -> Phrase:
    return Phrase(ENGINE + text, WORKER, function, to)


_VLLM = f"{CONNECTORS}.mooncake.mooncake_connector:MooncakeConnector"
_WORKER = _VLLM + "Worker."

VLLM = [
    Phrase("P (keeps|samples a stop)", "P scheduler", _VLLM + "Scheduler.request_finished"),
    _worker(r"reports \w+ as", _WORKER + "get_transfer_results", to=SCHEDULER),
    _worker("(finds no entry|overwrites|puts .* on hold|forgets)", _WORKER + "record_send_reqs"),
    _worker("lets the hold", _WORKER + "_expire_sends"),
    _worker("sends P a", _WORKER + "receive_kv_from_single_worker", to="P worker"),
    _worker("stops waiting", _WORKER + "receive_kv_from_single_worker"),
    _worker("only logs", _WORKER + "process_pulling_result"),
    _worker("takes the pull", _WORKER + "send_kv_to_decode"),
    _worker("refuses the pull", _WORKER + "send_kv_to_decode", to="D worker"),
    Phrase("mooncake writes", "P worker", _WORKER + "_send_blocks", to="D worker"),
    Phrase("mooncake fails", "mooncake", _WORKER + "_send_blocks", to="P worker"),
]

_ASCEND = "vllm_ascend.distributed.mooncake_connector:"
_TRACKER, _RECEIVER = _ASCEND + "KVCacheTaskTracker.", _ASCEND + "KVCacheRecvingThread."

ASCEND = [
    Phrase(
        "P keeps", "P scheduler", _ASCEND + "MooncakeConnectorScheduler.request_finished", "router"
    ),
    _worker(r"reports \w+ as", _TRACKER + "get_and_clear_finished_requests", to=SCHEDULER),
    _worker("puts .* on hold", _TRACKER + "add_delayed_request"),
    _worker("force-frees", _TRACKER + "_retrieve_expired_requests", to=SCHEDULER),
    _worker("(ignores it|drops the completion)", _TRACKER + "update_done_task_count"),
    _worker("queues the read", _RECEIVER + "add_request"),
    Phrase("mooncake copies", "P worker", _RECEIVER + "_transfer_kv_cache", to="D worker"),
    Phrase("mooncake fails", "mooncake", _RECEIVER + "_handle_request", to="D worker"),
    Phrase("zmq delivers", "D worker", _RECEIVER + "_send_done_recv_signal", to="P worker"),
]
