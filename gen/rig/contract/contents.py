"""RightKV and NoUseAfterFree for any connector, a layer at a time.

It does without the owner tags of the other rigs, which change as a block is freed: a connector may
go on reading a free block, as long as it stops in handle_preemptions.
"""

import functools
from typing import Any

import numpy as np

from gen.rig.contract.loads import Loads
from gen.rig.engine import Engine
from gen.rig.model import Work
from gen.rig.monitors.calls import watch
from gen.rig.monitors.contents import LOST_BLOCKS, ContentMonitor
from gen.rig.monitors.pool import Pool


class LayerMonitor(ContentMonitor):
    runs_hooks = True

    def __init__(self, engine: Engine) -> None:
        caches = [worker.cache for worker in engine.workers]
        super().__init__(engine.name, engine.journal, caches, engine.prompts)
        self._engine, self.loads = engine, Loads(engine)
        self._were_free: list[int] = []
        self._fingerprints: Any = None
        self.with_wrong_kv: set[str] = set()
        self.failing: set[str] = set()  # Their load fails, so only a delivered token counts.
        for cache in caches:
            watch(cache, "copy", before=self._observe_copies)

    def observe_owners(self, pool: Pool) -> None:
        self.loads.observe(pool.tables)
        super().observe_owners(pool)

    def forward(self, batch: list[Work], rank: int, scheduled_at: int) -> None:
        attend = functools.partial(self._attend, batch, rank, scheduled_at)
        self._engine.workers[rank].run_layers(attend)
        self._end_pass(batch, rank)

    def _end_pass(self, batch: list[Work], rank: int) -> None:
        if rank == len(self._caches) - 1:
            self.loads.stop_awaiting([work.request_id for work in batch])

    def _attend(self, batch: list[Work], rank: int, scheduled_at: int, number: int) -> None:
        cache = self._caches[rank]
        layer = cache.layers[number]

        # On a GPU the hook may only have made the worker's stream wait for the load.
        self._engine.workers[rank].synchronize_device()
        self.loads.look()
        if layer.is_state:
            self._judge_layer(batch, rank, scheduled_at, number)
        for work in batch:
            cache.forward(work, layers=[layer])
        if not layer.is_state:
            self._judge_layer(batch, rank, scheduled_at, number)

    def _judge_layer(self, batch: list[Work], rank: int, scheduled_at: int, number: int) -> None:
        layer = self._caches[rank].layers[number]
        for work in batch:
            if work.start and not (attended := layer.attended(work)).are_there():
                detail = f"{self._wrong_kv(work, attended)}, in layer {number}"
                self._note_wrong_kv(work, detail, scheduled_at)

    def _note_wrong_kv(self, work: Work, detail: str, scheduled_at: int) -> None:
        """A load may fail unasked, so the verdict waits for the step's output."""
        name = work.request_id
        if name in self.failing:
            detail = f"{name} gets a token from KV whose load had failed"
        elif self._lost(work, self._caches[0].in_use(work), scheduled_at):
            detail = name + LOST_BLOCKS
        self._wrong_if_delivered[scheduled_at].setdefault(name, detail)

    def _judge_delivery(self, name: str, detail: str, *, is_delivered: bool) -> None:
        """If a load is flagged as failed, its pass must give no token."""
        has_failed = self._engine.calls[name].was_flagged or name in self.failing
        if is_delivered or not (has_failed or detail.endswith(LOST_BLOCKS)):
            self.with_wrong_kv.add(name)
            self.report("RightKV", detail)

    def _check_for_writes(self, pool: Pool) -> None:
        """A pass may run after its blocks are freed, and a checkpoint's is free from the start."""
        cache = self._caches[0]
        busy = {block for block, count in pool.references.items() if count}
        busy.update(*pool.tables.values())
        for work in self._engine.batch:
            busy.update(cache.in_use(work), (block for _, block in work.checkpoints.values()))
        free = [block for block in range(cache.blocks) if block not in busy]
        now = np.array([each.fingerprints() for each in self._caches])
        still_free = list(set(free).intersection(self._were_free))
        if still_free and (now != self._fingerprints)[:, still_free].any():
            self.report("NoUseAfterFree", "a transfer wrote into a free block")
        self._were_free, self._fingerprints = free, now

    def _observe_copies(self, pairs: list[tuple[int, int]]) -> None:
        """The runner keeps a cached partial block by copying it into a free one."""
        self._were_free = list(set(self._were_free) - {target for _, target in pairs})

    def _retag(self, block: int) -> None:
        """The tags' place is left to the marks of `Loads`."""
