"""NixlConnector, in pull mode and in push mode."""

from model.glossary import Phrase
from spec.glossary.vllm_core import CONNECTORS, ENGINE, SCHEDULER, WORKER

_BASE = f"{CONNECTORS}.nixl.base_worker:NixlBaseConnectorWorker."
_PULLER = f"{CONNECTORS}.nixl.pull_worker:NixlPullConnectorWorker."
_PUSHER = f"{CONNECTORS}.nixl.push_worker:NixlPushConnectorWorker."
_PULL_SCHEDULER = f"{CONNECTORS}.nixl.pull_scheduler:NixlPullConnectorScheduler."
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

PULL = [
    *_BOTH,
    Phrase("P pins", "P scheduler", _PULL_SCHEDULER + "request_finished", to="router"),
    Phrase("D has seen", "D scheduler"),  # a proposal
    Phrase("D overwrites the release", "D scheduler", _PULL_SCHEDULER + "request_finished"),
    _worker("(expires|waits out the lease)", _BASE + "_reap_expired_send_leases", to=SCHEDULER),
    _worker(r"asserts: \w+ is aborted", _PULLER + "start_load_kv"),
    _worker("reads the release", _PULLER + "_get_new_notifs", to=SCHEDULER),
    _worker("(reads the first|raises KeyError)", _PULLER + "_get_new_notifs"),
    _worker("queues the release", _BASE + "_background_nixl_handshake"),
    _worker("sends a heartbeat", _BASE + "_send_heartbeats", to="nixl"),
    _worker("(posts the read|sends the release)", _PULLER + "_read_blocks", to="nixl"),
    _worker("declines to read", _PULLER + "_is_remote_read_expired"),
    _worker("forgets its handshake", _BASE + "_cleanup_remote_engines"),
    _worker("cannot release the handle", _BASE + "_try_release_xfer_handle"),
    _worker("raises: the read", _BASE + "_pop_done_transfers"),
    Phrase("nixl copies", "P worker", _PULLER + "_read_blocks", to="D worker"),
    Phrase("nixl (fails|refuses)", "nixl", _PULLER + "_read_blocks", to="D worker"),
    Phrase("nixl delivers", "nixl", to="P worker"),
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
