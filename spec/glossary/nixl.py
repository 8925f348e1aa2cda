"""NixlConnector, in push mode."""

from model.glossary import Phrase
from spec.glossary.vllm_core import CONNECTORS, ENGINE, SCHEDULER, WORKER

_BASE = f"{CONNECTORS}.nixl.base_worker:NixlBaseConnectorWorker."
_PUSHER = f"{CONNECTORS}.nixl.push_worker:NixlPushConnectorWorker."
_PUSH_SCHEDULER = f"{CONNECTORS}.nixl.push_scheduler:NixlPushConnectorScheduler."


def _worker(text: str, function: str, to: str | None = None) -> Phrase:
    return Phrase(ENGINE + text, WORKER, function, to)


_BOTH = [
    _worker("starts a handshake", _BASE + "_ensure_handshake", to="nixl"),
    _worker("renews", _BASE + "_handle_heartbeat"),
    _worker("asserts: .* _recving_metadata", _BASE + "get_transfer_results"),
    _worker(r"\w+ is not in _recving_metadata", _BASE + "get_transfer_results"),
    _worker(r"reports \w+ as", _BASE + "get_transfer_results", to=SCHEDULER),
    Phrase(
        "nixl (completes|fails) (?P<engine>P)'s hand", "nixl", _BASE + "_nixl_handshake", WORKER
    ),
    Phrase("nixl (completes|fails) .* handshake", "nixl", _BASE + "_nixl_handshake", "D worker"),
    Phrase("nixl loses", "nixl"),
]

PUSH = [
    *_BOTH,
    Phrase("P pins", "P scheduler", _PUSH_SCHEDULER + "request_finished", to="router"),
    Phrase("D gives up", "D scheduler", _PUSH_SCHEDULER + "build_connector_meta"),
    Phrase("D gives", "D scheduler", _PUSH_SCHEDULER + "update_state_after_alloc"),
    Phrase("D queues an empty receive", "D scheduler", _PUSH_SCHEDULER + "request_finished"),
    _worker("expires", _PUSHER + "_reap_expired_send_leases", to=SCHEDULER),
    _worker("ignores a heartbeat", _BASE + "_handle_heartbeat"),
    _worker("sees that the write", _PUSHER + "get_transfer_results"),
    _worker("sends P the registration", _PUSHER + "_do_send_reg_notif", to="nixl"),
    _worker("(passes on|takes|forgets)", _PUSHER + "_push_writer_loop"),
    _worker("reads the registration", _PUSHER + "_handle_push_reg_notif"),
    _worker("drops the write", _PUSHER + "_do_start_push_kv"),
    _worker("logs that nixl", _PUSHER + "_xfer_blocks"),
    _worker("posts the write", _PUSHER + "_xfer_blocks", to="nixl"),
    Phrase("nixl copies", "P worker", _PUSHER + "_xfer_blocks", to="D worker"),
    Phrase("nixl fails the write", "nixl", _PUSHER + "_xfer_blocks", to="P worker"),
    Phrase("nixl delivers", "nixl"),
    # These are proposals, so no function has them.
    Phrase(ENGINE + "sends (P a cancel|D a refusal)", WORKER, to="nixl"),
    Phrase(ENGINE + "(reads the refusal|ends .* cancelled it)", WORKER),
]
