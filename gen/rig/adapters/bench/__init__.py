"""Judges the two benchmark connectors, which fill a prompt's blocks with a constant.

Wherever one has filled a slot that it was to load, the rig puts the right KV there. So RightKV
shows a slot that it left out, or one that it should have left alone.
"""

import functools
from typing import Any

import numpy as np

from gen.rig.contract.built_in import BuiltIn
from gen.rig.model import Values, Work
from gen.rig.monitors.calls import watch

_USUAL_MEAN, _DEVIATIONS = 0.015, 8


class BenchAdapter(BuiltIn):
    def configure(self, config: dict[str, Any], loads: str) -> None:
        self._extra = self.extra(config)
        self._extra.update(self.options)

    def attach_ranks(self, scheduler_half: Any, worker_halves: list[Any]) -> None:
        engine, computed = self.cluster.engines[-1], {}
        allocated: list[tuple[Work, int]] = []  # each load of this step, and where it starts

        def looking_up(request: Any, tokens: int) -> None:
            computed[request.request_id] = tokens

        def allocating(request: Any, blocks: Any, tokens: int, *_: Any) -> None:
            name, start = request.request_id, computed.pop(request.request_id, 0)
            if tokens:
                end = start + tokens
                work = Work(name, engine.prompts[name], blocks.get_block_ids(), end, end)
                allocated.append((work, start))

        def send_along(metadata: Any, *_: Any) -> None:
            metadata.loads_for_the_rig = list(allocated)
            allocated.clear()

        watch(scheduler_half, "get_num_new_matched_tokens", before=looking_up)
        watch(scheduler_half, "update_state_after_alloc", before=allocating)
        watch(scheduler_half, "build_connector_meta", after=send_along)
        for worker, half in zip(engine.workers, worker_halves, strict=True):
            watch(half, "start_load_kv", after=functools.partial(self._filled, worker, half))

    def _filled(self, worker: Any, half: Any, *_: Any) -> None:
        for work, start in half._get_connector_metadata().loads_for_the_rig:
            for layer in worker.cache.layers:
                self._make_right(layer.loaded(work, start))

    def _make_right(self, slots: Values) -> None:
        """A Mamba state is bytes to it, which it zeroes. A fill at startup does not last."""
        found, extra = slots.read(), self._extra
        mean = 0 if slots.layer.is_state else extra.get("fill_mean", _USUAL_MEAN)
        is_filled = np.isclose(found, mean, atol=_DEVIATIONS * extra.get("fill_std", 0))
        is_filled |= extra.get("startup_fill", False)
        slots.layer.array[slots.index] = np.where(is_filled, slots.values, found)
