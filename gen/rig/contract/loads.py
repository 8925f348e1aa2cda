"""Sees in the KV cache which loads land, and when the saves behind them read their blocks."""

from dataclasses import dataclass
from typing import Any

from gen.rig.engine import Engine
from gen.rig.model import Values, Work
from gen.rig.monitors.calls import Mark, watch


@dataclass
class _Load:
    """What it is to bring, to every layer of every rank."""

    kv: list[Values]
    states: list[Values]  # that have not come yet. A pass may overwrite one before the rest lands.

    def has_landed(self) -> bool:
        self.states = [each for each in self.states if not each.are_there()]
        return not self.states and all(each.are_there() for each in self.kv)


class Loads:
    def __init__(self, engine: Engine) -> None:
        self.marks_ends = False  # whether blocks get a mark as their request loses them
        self._engine, self._caches = engine, [worker.cache for worker in engine.workers]
        self._computed: dict[str, int] = {}
        self._awaited: dict[str, _Load] = {}
        self._blocks: dict[str, list[int]] = {}  # the latest that each request had
        connector = engine.core.scheduler.connector
        watch(connector, "get_num_new_matched_tokens", before=self._looking_up)
        watch(connector, "update_state_after_alloc", before=self._allocating)
        watch(connector, "build_connector_meta", before=self._building)
        watch(connector, "update_connector_output", after=self._reported)
        watch(engine.core.scheduler, "update_from_output", before=self._polled)
        for hook in ("request_finished", "request_finished_all_groups"):
            watch(connector, hook, before=self._finishing)

    @property
    def are_awaited(self) -> bool:
        return bool(self._awaited)

    def observe(self, tables: dict[str, list[int]]) -> None:
        self._blocks |= {owner: blocks for owner, blocks in tables.items() if blocks}
        self.look()
        self.stop_awaiting([each for each in self._awaited if not tables.get(each)])

    def look(self) -> None:
        for request_id, load in list(self._awaited.items()):
            if load.has_landed():
                calls = self._engine.calls[request_id]
                calls.landed, calls.unlanded = calls.landed + 1, calls.unlanded - 1
                for tags in (each.read()[..., -1] for each in load.kv):
                    calls.marks |= {mark for mark in Mark if (tags == mark).any()}
                del self._awaited[request_id]

    def stop_awaiting(self, request_ids: list[str]) -> None:
        """From now on, right KV in their blocks may be the work of a forward pass."""
        for each in request_ids:
            self._awaited.pop(each, None)

    def mark(self, request_id: str, mark: Mark) -> None:
        """Write where no KV is. A later load that brings the mark shows that the save read late."""
        for block in self._blocks.get(request_id, ()):
            for cache in self._caches:
                cache.tag(block, mark.value)

    def _looking_up(self, request: Any, computed: int, *_: Any) -> None:
        self._computed[request.request_id] = computed

    def _allocating(self, request: Any, blocks: Any, tokens: int, *_: Any) -> None:
        if tokens <= 0:
            return
        request_id, tables = request.request_id, blocks.get_block_ids()
        start, cache = self._computed[request_id], self._caches[0]
        end = min(start + tokens, *(len(tables[e.group]) * e.block_size for e in cache.layers))
        work = Work(request_id, self._engine.prompts[request_id], tables, end, end)
        load = _Load(
            [layer.attended(work, start) for each in self._caches for layer in each.attention],
            [layer.attended(work, start) for each in self._caches for layer in each.states],
        )
        if not load.has_landed():  # Else nothing could show that it landed.
            self._awaited[request_id] = load
            self._engine.calls[request_id].unlanded += 1

    def _building(self, scheduled: Any, *_: Any) -> None:
        for request_id in getattr(scheduled, "preempted_req_ids", None) or ():
            if self.marks_ends:
                self.mark(request_id, Mark.PREEMPTED)

    def _finishing(self, request: Any, *_: Any) -> None:
        if self.marks_ends and self._engine.block_tables.get(request.request_id):
            self.mark(request.request_id, Mark.FINISHED)

    def _reported(self, _: None, output: Any) -> None:
        self.look()
        self._note_flags(output)

    def _note_flags(self, output: Any) -> None:
        invalid, failed = set(output.invalid_block_ids), getattr(output, "failed_recving", ())
        owners = [each for each, blocks in self._engine.block_tables.items() if invalid & {*blocks}]
        for request_id in (*owners, *failed):
            self._engine.calls[request_id].was_flagged = True

    def _polled(self, _: Any, output: Any) -> None:
        self.look()
        if output.kv_connector_output:  # The scheduler is about to free a failed request's blocks.
            self._note_flags(output.kv_connector_output)
        for request_id in self._awaited:
            calls = self._engine.calls[request_id]
            calls.was_polled_unlanded |= calls.is_loading
