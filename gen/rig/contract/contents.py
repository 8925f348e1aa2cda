"""RightKV and NoUseAfterFree for any connector, a layer at a time.

It does without the owner tags of the other rigs, which change as a block is freed: a connector may
go on reading a free block, as long as it stops in handle_preemptions.
"""

import functools
from collections.abc import Iterable
from typing import Any

import torch

from gen.rig.contract.loads import Loads
from gen.rig.engine import Engine
from gen.rig.model import Work
from gen.rig.monitors.contents import ContentMonitor


class LayerMonitor(ContentMonitor):
    def __init__(self, engine: Engine) -> None:
        super().__init__(engine.name, engine.journal, [engine.worker.cache], engine.prompts)
        self._worker, self._cache, self.loads = engine.worker, engine.worker.cache, Loads(engine)
        self._engine = engine
        self._when_freed: dict[int, Any] = {}
        self._calls, self._was_right_before = engine.calls, True
        self._wrong_in_step: dict[str, str] = {}  # the details, by request
        self.with_wrong_kv: set[str] = set()
        self.failing: set[str] = set()  # Their load fails, so only a delivered token counts.

    def observe_owners(self, tables: dict[str, list[int]]) -> None:
        self.loads.observe(tables)
        pinned = {block for block, count in self._engine.pool.references.items() if count}
        owned = pinned.union(*tables.values())
        for block in range(self._cache.blocks):
            before = self._when_freed.pop(block, None)
            if block not in owned:
                now = torch.stack([tensor[block, ..., :-1] for tensor in self._cache.tensors])
                self._when_freed[block] = now
                if before is not None and not torch.equal(before, now):
                    self.report("NoUseAfterFree", "a transfer wrote into a free block")

    def observe_scheduled(self, batch: list[Work]) -> int:
        return 0  # With synchronous scheduling, a pass never outlives its blocks.

    def forward(self, batch: list[Work], rank: int, scheduled_at: int) -> None:
        expected = [torch.as_tensor(self._cache.expected(work)) for work in batch]
        self._worker.run_layers(functools.partial(self._attend, batch, expected))
        self.loads.stop_awaiting([work.request_id for work in batch])

    def observe_delivered(self, request_ids: Iterable[str]) -> None:
        delivered = set(request_ids)
        self._excuse_flagged(delivered)
        for request_id in sorted(self._wrong_if_delivered & delivered):
            self.with_wrong_kv.add(request_id)
            self.report("RightKV", f"{request_id} gets a token from KV whose load had failed")
        self._wrong_if_delivered.clear()

    def _excuse_flagged(self, delivered: set[str]) -> None:
        """A load may fail unasked. If it is flagged in that step, its pass gives no token."""
        wrong, self._wrong_in_step = self._wrong_in_step, {}
        excused = {each for each in wrong.keys() - delivered if self._calls[each].was_flagged}
        self.with_wrong_kv -= excused
        if excused and self._was_right_before:
            self._journal.violations.pop("RightKV", None)
            for request_id in sorted(wrong.keys() - excused):
                self.report("RightKV", wrong[request_id])

    def _attend(self, batch: list[Work], expected: list[Any], layer: int) -> None:
        tensor, size = self._cache.tensors[layer], self._cache.block_size
        self.loads.look()
        for work, layers in zip(batch, expected, strict=True):
            values, new = layers[layer].to(tensor.device), work.start
            positions = torch.arange(work.end)
            blocks, slots = torch.tensor(work.blocks)[positions // size], positions % size
            tensor[blocks[new:], :, slots[new:]] = values[new:]
            if torch.equal(tensor[blocks, :, slots][..., :-1], values[..., :-1]):
                continue
            if work.request_id in self.failing:
                self._wrong_if_delivered.add(work.request_id)
            else:
                self.with_wrong_kv.add(work.request_id)
                detail = f"{work.request_id} attends to KV that is not its own, in layer {layer}"
                if not self._wrong_in_step:
                    self._was_right_before = "RightKV" not in self._journal.violations
                self._wrong_in_step.setdefault(work.request_id, detail)
                self.report("RightKV", detail)
