"""The events of a scheduler, of its blocks and of its half of the connector."""

import contextlib
from typing import Any

from gen.events import plain
from gen.events.hooks import Sink, Tap


def watch_scheduler(scheduler: Any, sink: Sink | Tap) -> None:
    """From now on `sink` gets the scheduler's events, beginning with `start`."""
    _Watcher(scheduler, sink if isinstance(sink, Tap) else Tap(sink)).begin()


class _Watcher:
    """It hooks nothing that runs for every request in every step."""

    def __init__(self, scheduler: Any, tap: Tap) -> None:
        self._scheduler, self._tap, self._emit = scheduler, tap, tap.emit

    def begin(self) -> None:
        scheduler, watch = self._scheduler, self._tap.watch
        connector, manager = scheduler.connector, scheduler.kv_cache_manager
        self._emit(
            "start",
            half="scheduler",
            **plain.engine(scheduler.vllm_config, connector),
            workers=plain.number(scheduler.vllm_config.parallel_config.world_size),
            block_size=plain.number(getattr(scheduler, "block_size", None)),
            has_mamba=bool(getattr(scheduler, "has_mamba_layers", False)),
        )
        watch(scheduler, "add_request", before=self._adding)
        watch(scheduler, "finish_requests", before=self._aborting)
        watch(manager.block_pool, "get_new_blocks", after=self._took)
        for hook in ("free", "pop_blocks_for_free"):
            watch(manager, hook, before=self._freeing)
        watch(connector, "get_num_new_matched_tokens", after=self._looked_up)
        watch(connector, "update_state_after_alloc", before=self._allocating)
        watch(connector, "build_connector_meta", before=self._building)
        for hook in ("request_finished", "request_finished_all_groups"):
            watch(connector, hook, before=self._finishing, after=self._finished)
        # Some connectors rewrite the sets in this hook, so they are read after it.
        watch(connector, "update_connector_output", after=self._reported)

    def _adding(self, request: Any, *_: Any) -> None:
        self._emit(
            "add",
            request=request.request_id,
            length=request.num_prompt_tokens,
            params=plain.params(getattr(request, "kv_transfer_params", None)),
            state=self._state(request.request_id),  # of another with this id
        )

    def _aborting(self, request_ids: Any, status: Any = None, *_: Any) -> None:
        if getattr(status, "name", None) != "FINISHED_ABORTED":
            return
        request_ids = [request_ids] if isinstance(request_ids, str) else request_ids
        if isinstance(request_ids, list | tuple | set):  # To read an iterator would use it up.
            for each in sorted(request_ids):
                if state := self._state(each):
                    self._emit("abort", request=each, state=state)

    def _took(self, blocks: Any, *_: Any) -> None:
        if blocks:
            self._emit("take", blocks=[each.block_id for each in blocks])

    def _freeing(self, request: Any, *_: Any) -> None:
        request_id = request.request_id
        self._emit("free", request=request_id, blocks=self._table(request_id), state=_of(request))

    def _looked_up(self, answer: Any, request: Any, computed: int, *_: Any) -> None:
        if _is_pair(answer):
            self._emit(
                "lookup",
                request=request.request_id,
                length=request.num_tokens,
                computed=computed,
                hit=plain.number(answer[0]),
                is_async=bool(answer[1]),
            )

    def _allocating(self, request: Any, blocks: Any, external: int, *_: Any) -> None:
        self._emit(
            "alloc",
            request=request.request_id,
            blocks=plain.block_ids(blocks.get_block_ids()) or [],
            external=plain.number(external),
        )

    def _building(self, scheduled: Any, *_: Any) -> None:
        for request_id in sorted(getattr(scheduled, "preempted_req_ids", None) or ()):
            self._emit("preempt", request=request_id)
        for each in scheduled.scheduled_new_reqs:
            self._emit("run", request=each.req_id, computed=plain.number(each.num_computed_tokens))

    def _finishing(self, request: Any, *_: Any) -> None:
        reason = request.status.name.removeprefix("FINISHED_").lower()
        self._emit("finish", request=request.request_id, reason=reason)

    def _finished(self, answer: Any, request: Any, *_: Any) -> None:
        holds, params = answer if _is_pair(answer) else (False, None)
        self._emit(
            "answer", request=request.request_id, holds=bool(holds), params=plain.params(params)
        )

    def _reported(self, _: None, output: Any) -> None:
        received, sent = (
            sorted(output.finished_recving or ()),
            sorted(output.finished_sending or ()),
        )
        failed = sorted(getattr(output, "failed_recving", None) or ())  # Older releases have none.
        invalid = set(getattr(output, "invalid_block_ids", None) or ())
        if received or sent or failed or invalid:
            self._emit(
                "report",
                received=received,
                sent=sent,
                failed=failed,
                invalid=[each for each in received if invalid and invalid & {*self._table(each)}],
                states={each: self._state(each) for each in (*received, *sent, *failed)},
            )

    def _state(self, request_id: str) -> str | None:
        request = self._scheduler.requests.get(request_id)
        return None if request is None else _of(request)

    def _table(self, request_id: str) -> list[int]:
        with contextlib.suppress(AssertionError):  # One release asserts that it has blocks.
            return plain.block_ids(self._scheduler.kv_cache_manager.get_block_ids(request_id)) or []
        return []


def _of(request: Any) -> str:
    if request.is_finished():
        return "finished"
    states = {"WAITING_FOR_REMOTE_KVS": "loading", "RUNNING": "running"}
    return states.get(request.status.name, "waiting")


def _is_pair(answer: object) -> bool:
    """Any other answer is passed on, so that vLLM raises and names the hook."""
    return isinstance(answer, tuple | list) and len(answer) == 2
