"""Fixes that no release has, as subclasses of the classes of vLLM 0.35.0 or later.

spec/connectors/nixl_push/README.md explains them.
"""

from typing import Any

from gen.rig.adapters.nixl_pull.subclassing import combined
from gen.rig.adapters.nixl_push import cancels
from gen.rig.adapters.nixl_push.pairing import KnowsPairingKeys, Message, prefill_id
from gen.rig.adapters.nixl_push.shipped import PAIRS_BY_TRANSFER_ID, Connector, Scheduler, Worker


class GivesChildrenOwnIds(Scheduler):
    def on_new_request(self, request: Any) -> None:
        index = request.request_id.partition("_")[0]  # as ParentRequest names a child
        if index.isdigit() and (request.kv_transfer_params or {}).get("transfer_id"):
            request.kv_transfer_params["transfer_id"] += f"_{index}"
        super().on_new_request(request)


class BeatsWithTransferId(Scheduler):
    def on_new_request(self, request: Any) -> None:
        params = request.kv_transfer_params or {}
        if PAIRS_BY_TRANSFER_ID and params.get("transfer_id") and not prefill_id(params):
            params["remote_request_id"] = params["transfer_id"]  # Only heartbeats use it.
        super().on_new_request(request)


class PairsHeartbeats(KnowsPairingKeys):
    def _handle_heartbeat(self, payload: str) -> None:
        named = set(payload.split(","))
        held = [each for each in self._reqs_to_send if self._key_of(each) in named]
        super()._handle_heartbeat(",".join([payload, *held]))


class RegistersPrefillId(Scheduler):
    def update_state_after_alloc(self, request: Any, blocks: Any, external_tokens: int) -> None:
        super().update_state_after_alloc(request, blocks, external_tokens)
        if registration := self._push_pending_registrations.get(request.request_id):
            registration["prefill_id"] = prefill_id(request.kv_transfer_params)


class PairsByPrefillId(KnowsPairingKeys):
    def _pop_matching_registration(self, request_id: str) -> Any:
        pending = self._pending_d_registrations
        key = next((key for key, each in pending.items() if self._is_about(each, request_id)), None)
        return pending.pop(key, None)

    def _handle_push_reg_notif(self, notif: bytes) -> None:
        self._arriving = cancels.decode(notif)
        super()._handle_push_reg_notif(notif)

    def _pop_matching_finished_blocks(self, request_id: str) -> Any:
        finished = self._push_finished_blocks
        key = next((key for key in finished if self._is_about(self._arriving, key)), None)
        return key and (key, finished.pop(key))


class RetriesHandshake(Worker):
    retries_handshakes = True  # for a refusal too

    def _start_push_kv(self, request_id: str, blocks: Any, registration: Message) -> None:
        def requeue(_: object) -> None:
            self._deferred_push_inbox.put((request_id, blocks, registration))
            self._push_writer_wake.set()

        if handshake := self._ensure_handshake(*cancels.decoder_of(registration)):
            handshake.add_done_callback(requeue)
        else:
            super()._start_push_kv(request_id, blocks, registration)


class FailsUnsentRegistration(Worker):
    """If any rank of P has the registration it may still write, so the load must then go on."""

    _refusals = 0

    def _do_send_reg_notif(self, req_id: str, registration: Message) -> None:
        self._refusals = 0
        super()._do_send_reg_notif(req_id, registration)
        if 0 < self._refusals == len(self._remote_agents[registration["remote_engine_id"]]):
            self._failed_recv_reqs.put(req_id)

    def _log_failure(self, failure_type: str, *args: Any, **keywords: Any) -> None:
        self._refusals += failure_type == "push_reg_notif_failed"
        super()._log_failure(failure_type, *args, **keywords)


class WatchdogGivesUp(Scheduler):
    """Wrong: P may still write into the blocks that D then frees."""

    def build_connector_meta(self, scheduler_output: Any) -> Any:
        overdue = cancels.timed_out(self)
        metadata = super().build_connector_meta(scheduler_output)
        metadata.timed_out = overdue
        return metadata


class FailsTimedOutLoads(Worker):
    def start_load_kv(self, metadata: Any) -> None:
        super().start_load_kv(metadata)
        for request_id in metadata.timed_out:
            self._failed_recv_reqs.put(request_id)


# By the spec's switch, in the order of their overrides.
FIXES: dict[str, list[type]] = {
    "CHILDREN_HAVE_OWN_IDS": [GivesChildrenOwnIds],
    "CANCEL_RELEASES_HANDLE": [cancels.CancelReleasesHandle],
    "ABORT_CANCELS": [cancels.AbortCancels, cancels.CarriesCancels],
    "WATCHDOG=cancels": [cancels.WatchdogCancels, cancels.CarriesCancels],
    "WATCHDOG=fails": [WatchdogGivesUp, FailsTimedOutLoads],
    "REFUSES_FAILED_WRITES": [cancels.RefusesFailedWrites],
    "FAILS_UNSENT_REGISTRATION": [FailsUnsentRegistration],
    "RETRIES_HANDSHAKE": [RetriesHandshake],
    "BEATS_MATCH_BASE_ID": [BeatsWithTransferId, PairsHeartbeats],
    "PAIRS_BY_PREFILL_ID": [] if PAIRS_BY_TRANSFER_ID else [RegistersPrefillId, PairsByPrefillId],
}


def connector_with(*switches: str) -> type:
    ordered = sorted(switches, key=list(FIXES).index)
    return combined(Connector, Scheduler, Worker, (part for s in ordered for part in FIXES[s]))
