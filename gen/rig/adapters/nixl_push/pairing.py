"""How the fixes find the request on P that a message from D is about."""

from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.nixl import utils

from gen.rig.adapters.nixl_push.shipped import PAIRS_BY_TRANSFER_ID, Worker

Message = dict[str, Any]


def prefill_id(params: dict[str, Any]) -> str | None:
    """Return P's own id for a request. Only P's answer has it, so a concurrent router does not."""
    return params["remote_request_id"] if "remote_num_tokens" in params else None


def pairing_key(request_id: str, transfer_id: str | None) -> str | None:
    """Return the value by which the installed release pairs a request on P with one on D."""
    return transfer_id if PAIRS_BY_TRANSFER_ID else utils.get_base_request_id(request_id)


class KnowsPairingKeys(Worker):
    """Keeps a request's transfer_id while P holds it. The shipped worker drops it once paired."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._transfer_ids: dict[str, str] = {}

    def start_load_kv(self, metadata: Any) -> None:
        if PAIRS_BY_TRANSFER_ID:
            for request_id, (_, transfer_id) in metadata.push_finished_blocks.items():
                self._transfer_ids[request_id] = transfer_id
        super().start_load_kv(metadata)

    def get_transfer_results(self) -> Any:
        results = super().get_transfer_results()
        self._after_poll(results.finished_sending)
        return results

    def _after_poll(self, sent: set[str]) -> None:
        for request_id in sent:
            self._transfer_ids.pop(request_id, None)

    def _key_of(self, request_id: str) -> str | None:
        return pairing_key(request_id, self._transfer_ids.get(request_id))

    def _is_about(self, message: Message, id_on_prefill: str) -> bool:
        if exact := message.get("prefill_id"):
            return bool(exact == id_on_prefill)
        key = pairing_key(message["request_id"], message.get("transfer_id"))
        return key == self._key_of(id_on_prefill)
