"""Two messages that no release has: D's cancel and P's refusal.

Both travel as a registration with a `kind`, so that the shipped writer loop carries them.
"""

import functools
import queue
from typing import Any

import msgspec
from vllm.distributed.kv_transfer.kv_connector.v1.nixl import push_scheduler
from vllm.distributed.kv_transfer.kv_connector.v1.nixl.metadata import PUSH_REG_NOTIF_PREFIX

from gen.rig.adapters.nixl_push.pairing import KnowsPairingKeys, Message, prefill_id
from gen.rig.adapters.nixl_push.shipped import Scheduler

_NOBODY = ""  # P holds no request with this id, so a write of it is refused.
_IDLE_POLL_SECONDS = 0.05


def decode(notif: bytes) -> Message:
    try:
        return dict(msgspec.msgpack.decode(notif.removeprefix(PUSH_REG_NOTIF_PREFIX), type=dict))
    except msgspec.DecodeError:
        return {}  # The shipped handler logs it, and drops it.


def decoder_of(registration: Message) -> list[Any]:
    """Return the address of the D that has registered, as the arguments of _ensure_handshake."""
    return [registration[f"decode_{key}"] for key in ("engine_id", "host", "port", "tp_size")]


class Refuses(KnowsPairingKeys):
    """A refusal promises that nothing will be written, so D may fail the load."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._readers: dict[str, Message] = {}  # the registration of each write that has started

    def _do_start_push_kv(self, request_id: str, blocks: Any, registration: Message) -> None:
        self._readers.pop(request_id, None)
        if request_id != _NOBODY:
            super()._do_start_push_kv(request_id, blocks, registration)
        if request_id not in self._readers:
            self._refuse(registration)

    def _start_push_kv(self, request_id: str, blocks: Any, registration: Message) -> None:
        self._readers[request_id] = registration
        super()._start_push_kv(request_id, blocks, registration)

    def _refuse(self, registration: Message) -> None:
        def requeue(handshake: Any) -> None:
            if not handshake.exception() or getattr(self, "retries_handshakes", False):
                self._refuse_soon(registration)

        peer = decoder_of(registration)
        if handshake := self._ensure_handshake(*peer):
            handshake.add_done_callback(requeue)
            return
        refusal = {"kind": "refusal", "request_id": registration["request_id"]}
        self._do_send_reg_notif(refusal["request_id"], refusal | {"remote_engine_id": peer[0]})

    def _refuse_soon(self, registration: Message) -> None:
        """Have the writer send a refusal. Any thread may call this."""
        self._deferred_push_inbox.put((_NOBODY, (), registration))
        self._push_writer_wake.set()

    def _handle_push_reg_notif(self, notif: bytes) -> None:
        if (message := decode(notif)).get("kind") == "refusal":
            self._failed_recv_reqs.put(message["request_id"])
        else:
            super()._handle_push_reg_notif(notif)

    def _end_lease(self, request_id: str) -> None:
        self._reqs_to_send.pop(request_id, None)
        self._reqs_to_process.discard(request_id)

    def _after_poll(self, sent: set[str]) -> None:
        for request_id in sent:
            self._readers.pop(request_id, None)
        super()._after_poll(sent)


class RefusesFailedWrites(Refuses):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._failed_writes: set[str] = set()

    def _handle_failed_transfer(self, req_id: str, *args: Any, **keywords: Any) -> Any:
        if req_id in self._readers:
            self._failed_writes.add(req_id)
        return super()._handle_failed_transfer(req_id, *args, **keywords)

    def _after_poll(self, sent: set[str]) -> None:
        with self._sending_transfers_lock:  # No handle of these is left.
            over = self._failed_writes - self._inflight_pushes.keys()
            self._failed_writes -= over
            self._send_failures.difference_update(over)
        for request_id in over:
            self._refuse_soon(self._readers[request_id])
            self._end_lease(request_id)
        sent |= over
        super()._after_poll(sent)


class CarriesCancels(Refuses):
    def __init__(self, vllm_config: Any, *args: Any) -> None:
        super().__init__(vllm_config, *args)
        self._unsent: dict[str, list[tuple[str, Message]]] = {}  # registration: cancels behind it
        self._cancels: queue.SimpleQueue[Message] = queue.SimpleQueue()  # for P's main thread
        if vllm_config.kv_transfer_config.is_kv_producer:  # An idle P must answer too.
            wake = self._push_writer_wake
            wake.wait = functools.partial(wake.wait, _IDLE_POLL_SECONDS)

    # On D. A handshake requeues a registration, so its cancel could otherwise overtake it.

    def _send_registration_to_p(self, key: str, message: Message) -> None:
        if "kind" not in message:
            self._unsent.setdefault(key, [])
        elif (behind := self._unsent.get(message["request_id"])) is not None:
            behind.append((key, message))
            return
        super()._send_registration_to_p(key, message)

    def _do_send_reg_notif(self, key: str, message: Message) -> None:
        super()._do_send_reg_notif(key, message)
        for cancel in self._unsent.pop(key, []):
            super()._do_send_reg_notif(*cancel)

    def _handle_failed_transfer(self, req_id: str, *args: Any, **keywords: Any) -> Any:
        self._unsent.pop(req_id, None)
        return super()._handle_failed_transfer(req_id, *args, **keywords)

    # On P.

    def _handle_push_reg_notif(self, notif: bytes) -> None:
        if (message := decode(notif)).get("kind") != "cancel":
            super()._handle_push_reg_notif(notif)
            return
        self._cancels.put(message)
        for key, registration in list(self._pending_d_registrations.items()):
            if registration["request_id"] == message["request_id"]:
                del self._pending_d_registrations[key]
                self._refuse(registration)

    def _get_new_notifs(self) -> set[str]:
        sent: set[str] = super()._get_new_notifs()
        while not self._cancels.empty():
            with self._sending_transfers_lock:
                sent |= self._end_leases(self._cancels.get())
        return sent

    def _end_leases(self, cancel: Message) -> set[str]:
        unwritten = self._reqs_to_send.keys() - self._inflight_pushes.keys()
        ended = {request_id for request_id in unwritten if self._is_about(cancel, request_id)}
        for request_id in ended:
            self._end_lease(request_id)
        return ended


class CancelReleasesHandle(CarriesCancels):
    """Wrong: the write goes on, into blocks that D frees on the refusal."""

    def _end_leases(self, cancel: Message) -> set[str]:
        agent = self.nixl_wrapper
        for request_id, handles in list(self._sending_transfers.items()):
            is_moving = all(agent.check_xfer_state(handle) == "PROC" for handle in handles)
            if is_moving and self._is_about(cancel, request_id):
                for handle in self._sending_transfers.pop(request_id):
                    agent.release_xfer_handle(handle)
                del self._inflight_pushes[request_id]
                self._refuse_soon(self._readers[request_id])
        return super()._end_leases(cancel)


class Cancels(Scheduler):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._unloaded: dict[str, Message] = {}  # the cancel for each request that awaits its KV

    def on_new_request(self, request: Any) -> None:
        super().on_new_request(request)
        if (params := request.kv_transfer_params or {}).get("do_remote_prefill"):
            self._unloaded[request.request_id] = {
                "kind": "cancel",
                "request_id": request.request_id,
                "prefill_id": prefill_id(params),
                "transfer_id": params.get("transfer_id"),
                **{key: params[key] for key in ("remote_engine_id", "remote_host", "remote_port")},
                "remote_tp_size": params["tp_size"],
                "remote_pp_size": params.get("pp_size", 1),
            }

    def _cancel(self, request_id: str) -> None:
        if cancel := self._unloaded.get(request_id):
            key = f"{request_id}/cancel/{cancel['prefill_id']}"  # Rejections may share an id.
            self._push_pending_registrations[key] = cancel

    def _stop_heartbeat(self, req_id: str) -> None:
        """Called as a load is reported, and as a request ends."""
        self._unloaded.pop(req_id, None)
        super()._stop_heartbeat(req_id)


class AbortCancels(Cancels):
    def request_finished(self, request: Any, block_ids: Any) -> Any:
        self._cancel(request.request_id)
        if request.kv_transfer_params:  # The cancel replaces the empty receive.
            request.kv_transfer_params["do_remote_prefill"] = False
        return super().request_finished(request, block_ids)


def timed_out(scheduler: Any) -> list[str]:
    """Take the overdue requests from the shipped watchdog, which would only log them."""
    now, deadlines = push_scheduler.time.perf_counter(), scheduler._push_registration_deadlines
    overdue = [request_id for request_id, deadline in deadlines.items() if deadline <= now]
    for request_id in overdue:
        del deadlines[request_id]
    return overdue


class WatchdogCancels(Cancels):
    def build_connector_meta(self, scheduler_output: Any) -> Any:
        for request_id in timed_out(self):
            self._cancel(request_id)
        return super().build_connector_meta(scheduler_output)
