"""Fixes that no release has, as subclasses. spec/connectors/nixl_pull/README.md lists them."""

from dataclasses import dataclass
from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorWorkerMetadata
from vllm.distributed.kv_transfer.kv_connector.v1.nixl import pull_scheduler
from vllm.distributed.kv_transfer.kv_connector.v1.nixl.connector import (
    NixlPullConnector as Connector,
)
from vllm.distributed.kv_transfer.kv_connector.v1.nixl.pull_scheduler import (
    NixlPullConnectorScheduler as Scheduler,
)
from vllm.distributed.kv_transfer.kv_connector.v1.nixl.pull_worker import (
    NixlPullConnectorWorker as Worker,
)

from gen.rig.adapters.nixl_pull.subclassing import combined


class ReadsNotifsFirst(Worker):
    def _step_housekeeping(self) -> None:
        # The next poll reports this set as sent, whether a lease or a release put an id there.
        self._expired_send_reqs.update(self._get_new_notifs())
        super()._step_housekeeping()


class KeysReleaseByRemoteId(Scheduler):
    def request_finished(self, request: Any, block_ids: Any) -> Any:
        params = request.kv_transfer_params or {}
        is_bare_release = params.get("do_remote_prefill")
        answer = super().request_finished(request, block_ids)
        if is_bare_release:  # It is never reported, so its key is only a name in logs.
            key = f"{request.request_id}/{params['remote_request_id']}"
            self._reqs_need_recv[key] = self._reqs_need_recv.pop(request.request_id)
        return answer


class ServesParamsOnce(Scheduler):
    """It remembers a hand-off until D's lease check would decline it anyway."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._served: dict[tuple[str, str], float] = {}  # until when, once its heartbeats stop

    def on_new_request(self, request: Any) -> None:
        now = pull_scheduler.time.perf_counter()
        self._served = {key: until for key, until in self._served.items() if until > now}
        params = request.kv_transfer_params or {}
        if params.get("do_remote_prefill"):
            key = params.get("remote_engine_id", ""), params.get("remote_request_id", "")
            if key in self._served or key in self._heartbeat_req_engine.values():
                request.kv_transfer_params = None
        super().on_new_request(request)

    def _stop_heartbeat(self, req_id: str) -> None:
        if key := self._heartbeat_req_engine.get(req_id):
            self._served[key] = pull_scheduler.time.perf_counter() + self._kv_lease_duration
        super()._stop_heartbeat(req_id)


@dataclass
class QueuedReleases(KVConnectorWorkerMetadata):
    change: int  # A difference adds up over ranks and over polls alike.

    def aggregate(self, other: "QueuedReleases") -> "QueuedReleases":
        return QueuedReleases(self.change + other.change)


class CountsQueuedReleases(Worker):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._queued_releases: set[str] = set()
        self._reported = 0

    def _background_nixl_handshake(self, req_id: str, engine_id: str, meta: Any) -> None:
        if req_id not in self._recving_metadata:
            self._queued_releases.add(req_id)
        super()._background_nixl_handshake(req_id, engine_id, meta)

    def _read_blocks_for_req(self, req_id: str, meta: Any) -> None:
        self._queued_releases.discard(req_id)
        super()._read_blocks_for_req(req_id, meta)

    def _handle_failed_transfer(self, req_id: str, *args: Any, **keywords: Any) -> Any:
        self._queued_releases.discard(req_id)
        return super()._handle_failed_transfer(req_id, *args, **keywords)

    def take_change(self) -> QueuedReleases | None:
        change = len(self._queued_releases) - self._reported
        self._reported += change
        return QueuedReleases(change) if change else None


class StepsUntilReleased(Connector):
    _queued_releases = 0

    def build_connector_worker_meta(self) -> Any:
        return self.connector_worker.take_change()

    def update_connector_output(self, output: Any) -> None:
        super().update_connector_output(output)
        if output.kv_connector_worker_meta:
            self._queued_releases += output.kv_connector_worker_meta.change

    def has_pending_push_work(self) -> bool:
        return self._queued_releases > 0


class ReleasesHandleOnAbort(Connector):
    """Wrong: the read goes on, into blocks that D has freed."""

    _aborted: frozenset[str] = frozenset()

    def get_transfer_results(self, finished_req_ids: set[str]) -> Any:
        worker = self.connector_worker
        self._aborted = (self._aborted | finished_req_ids).intersection(worker._recving_metadata)
        for handles in filter(None, map(worker._recving_transfers.get, self._aborted)):
            while handles and worker.nixl_wrapper.check_xfer_state(handles[-1]) == "PROC":
                worker.nixl_wrapper.release_xfer_handle(handles.pop())
        results = super().get_transfer_results(finished_req_ids)
        self._aborted -= results.finished_recving
        return results


# By the spec's switch.
FIXES: dict[str, list[type]] = {
    "ABORT_RELEASES_HANDLE": [ReleasesHandleOnAbort],
    "NOTIFS_BEFORE_EXPIRY": [ReadsNotifsFirst],
    "PARAMS_SERVE_ONCE": [ServesParamsOnce],
    "RELEASE_HAS_OWN_KEY": [KeysReleaseByRemoteId],
    "STEPS_UNTIL_RELEASED": [StepsUntilReleased, CountsQueuedReleases],
}


def connector_with(*switches: str) -> type:
    return combined(Connector, Scheduler, Worker, (part for s in switches for part in FIXES[s]))
