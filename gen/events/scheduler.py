"""The events of a scheduler, of its blocks and of its half of the connector."""

from typing import Any

from gen.events import plain
from gen.events.hooks import Sink, Tap

_SPARE_READERS = 256
_STATES = {"WAITING_FOR_REMOTE_KVS": "loading", "RUNNING": "running"}


def watch_scheduler(scheduler: Any, sink: Sink | Tap) -> None:
    """From now on `sink` gets the scheduler's events, beginning with `start`."""
    _Watcher(scheduler, sink if isinstance(sink, Tap) else Tap(sink)).begin()


class _Watcher:
    """It hooks nothing that runs for every request in every step."""

    def __init__(self, scheduler: Any, tap: Tap) -> None:
        self._scheduler, self._tap = scheduler, tap
        self._taken: list[int] = []  # One event has all that were taken in a row.
        self._taken_at = 0
        self._saves_tail: str | None = None  # That holds its blocks, whatever the next answer.
        self._lookups: dict[str, tuple[Any, ...]] = {}  # the latest, until an allocation
        self._readers: dict[str, str] = {}  # the first request here with each remote_request_id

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
            reprefillable=getattr(scheduler.vllm_config, "num_reprefillable_tokens", 0),
            has_one_pool=_has_one_pool(manager),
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
        watch(connector, "register_finished_partial_tail", after=self._registered_tail)
        # Some connectors rewrite the sets in this hook, so they are read after it.
        watch(connector, "update_connector_output", after=self._reported)
        watch(scheduler, "shutdown", before=self._ending)
        hooks = ("add_request", "finish_requests", "schedule", "update_from_output")
        self._tap.watch_for_crashes(scheduler, hooks)

    def _emit(self, kind: str, /, **fields: Any) -> None:
        if self._taken:
            self._emit_taken()
        self._tap.sink({"event": kind, "t": self._tap.clock(), **fields})

    def _emit_taken(self) -> None:
        if self._taken:
            blocks, self._taken = self._taken, []
            self._tap.sink({"event": "take", "t": self._taken_at, "blocks": blocks})

    def _adding(self, request: Any, *_: Any) -> None:
        params = plain.params(getattr(request, "kv_transfer_params", None))
        self._emit(
            "add",
            request=request.request_id,
            length=request.num_prompt_tokens,
            params=params,
            state=self._state(request.request_id),  # of another with this id
            differs_from=self._other_prompt(request, (params or {}).get("remote_request_id")),
        )

    def _other_prompt(self, request: Any, remote_id: str | None) -> str | None:
        """A request with the same hand-off and another prompt. No digest of either is kept."""
        if remote_id in (None, plain.UNKNOWN):
            return None
        known = self._scheduler.requests
        if len(self._readers) > 2 * len(known) + _SPARE_READERS:
            self._readers = {key: each for key, each in self._readers.items() if each in known}
        if (first := known.get(self._readers.get(remote_id))) is None:
            self._readers[remote_id] = request.request_id
            return None
        ours, theirs = request.prompt_token_ids or [], first.prompt_token_ids or []
        loaded = max(0, min(len(ours), len(theirs)) - 1)  # D computes the last token itself.
        for each in (request, first):  # P reads only the earlier turns of a conversation.
            offered = (each.kv_transfer_params or {}).get("remote_num_tokens")
            loaded = min(loaded, offered) if type(offered) is int and offered > 0 else loaded
        return str(first.request_id) if ours[:loaded] != theirs[:loaded] else None

    def _aborting(self, request_ids: Any, status: Any = None, *_: Any) -> None:
        if getattr(status, "name", None) != "FINISHED_ABORTED":
            return
        request_ids = [request_ids] if isinstance(request_ids, str) else request_ids
        if isinstance(request_ids, list | tuple | set):  # To read an iterator would use it up.
            for each in sorted(request_ids):
                if state := self._state(each):
                    self._emit("abort", request=each, state=state)

    def _took(self, blocks: Any, *_: Any) -> None:
        self._taken += [each.block_id for each in blocks]
        self._taken_at = self._tap.clock()

    def _freeing(self, request: Any, *_: Any) -> None:
        request_id = request.request_id
        self._emit("free", request=request_id, blocks=self._table(request_id), state=_of(request))

    def _looked_up(self, answer: Any, request: Any, computed: int, *_: Any) -> None:
        if not _is_pair(answer):
            return
        if not self._tap.keeps_repeats:
            if self._lookups.get(request.request_id) == (computed, answer):
                return
            self._lookups[request.request_id] = computed, answer
        self._emit(
            "lookup",
            request=request.request_id,
            length=request.num_tokens,
            computed=plain.number(computed),
            hit=plain.number(answer[0]),
            is_async=bool(answer[1]),
        )

    def _allocating(self, request: Any, blocks: Any, external: int, *_: Any) -> None:
        self._lookups.pop(request.request_id, None)
        self._emit(
            "alloc",
            request=request.request_id,
            blocks=_joined(blocks.get_block_ids()),
            external=plain.number(external),
        )

    def _building(self, scheduled: Any, *_: Any) -> None:
        self._emit_taken()
        for request_id in sorted(getattr(scheduled, "preempted_req_ids", None) or ()):
            self._emit("preempt", request=request_id)
        for each in scheduled.scheduled_new_reqs:
            self._emit("run", request=each.req_id, computed=plain.number(each.num_computed_tokens))

    def _finishing(self, request: Any, *_: Any) -> None:
        self._lookups.pop(request.request_id, None)
        reason = request.status.name.removeprefix("FINISHED_").lower()
        self._emit("finish", request=request.request_id, reason=reason)

    def _registered_tail(self, holds: bool, request: Any, *_: Any) -> None:
        self._saves_tail = request.request_id if holds else None

    def _finished(self, answer: Any, request: Any, *_: Any) -> None:
        holds, params = answer if _is_pair(answer) else (False, None)
        holds = holds or self._saves_tail == request.request_id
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
            tables = {each: invalid & {*self._table(each)} for each in received if invalid}
            self._emit(
                "report",
                received=received,
                sent=sent,
                failed=failed,
                invalid=[each for each, blocks in tables.items() if blocks],
                # Those of a synchronous load, or of one rank while the others are still loading.
                other_invalid=len(invalid.difference(*tables.values())),
                states={each: self._state(each) for each in (*received, *sent, *failed)},
            )

    def _ending(self, *_: Any) -> None:
        pool = self._scheduler.kv_cache_manager.block_pool
        # The pool keeps one as its null block.
        self._emit("end", blocks_in_use=len(pool.blocks) - 1 - pool.get_num_free_blocks())

    def _state(self, request_id: str) -> str | None:
        request = self._scheduler.requests.get(request_id)
        return None if request is None else _of(request)

    def _table(self, request_id: str) -> list[int]:
        try:
            return _joined(self._scheduler.kv_cache_manager.get_block_ids(request_id))
        except AssertionError:  # One release asserts that it has blocks.
            return []


def _joined(groups: Any) -> list[int]:
    """vLLM's own ids need no check, and it makes these lists anew."""
    return groups[0] if len(groups) == 1 else [each for group in groups for each in group]


def _has_one_pool(manager: Any) -> bool:
    groups = getattr(getattr(manager, "coordinator", None), "single_type_managers", ())
    return all(getattr(each, "block_pool", None) is manager.block_pool for each in groups)


def _of(request: Any) -> str:
    if request.is_finished():
        return "finished"
    return _STATES.get(request.status.name, "waiting")


def _is_pair(answer: object) -> bool:
    """Any other answer is passed on, so that vLLM raises and names the hook."""
    return isinstance(answer, (tuple, list)) and len(answer) == 2
