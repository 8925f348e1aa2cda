"""MultiConnector's adapter, which passes each call on to the adapters of its children."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from gen.rig import factory
from gen.rig.contract.built_in import BuiltIn, for_config
from gen.rig.engine import Engine
from gen.rig.windows import Windows


class ChildrenAdapter(BuiltIn):
    """A subclass may change the config's children, before it calls this `configure`."""

    children: Sequence[BuiltIn] = ()

    def adapter_of(self, config: dict[str, Any]) -> BuiltIn:
        return for_config(config, self.cluster)

    def configure(self, config: dict[str, Any], loads: str) -> None:
        configs = factory.children_of(config)
        if not self.children:
            self.children = [self.adapter_of(each) for each in configs]
            for child in self.children:
                self.cluster.callback(child.close)
                child.start()
        for child, its_config in zip(self.children, configs, strict=True):
            if its_config.get("kv_role") in ("kv_producer", "kv_consumer"):
                its_config["kv_role"] = config["kv_role"]
            child.configure(its_config, loads)

    def attach_ranks(self, scheduler_half: Any, worker_halves: list[Any]) -> None:
        for index, child in enumerate(self.children):
            halves = [each._connectors[index] for each in worker_halves]
            child.attach_ranks(scheduler_half._connectors[index], halves)

    def overrides(self, method: str) -> bool:
        return any(child.overrides(method) for child in self.children)

    def windows(self) -> Windows:
        return {name: each for child in self.children for name, each in child.windows().items()}

    def release(self, request_id: str) -> None:
        for child in self.children:
            child.release(request_id)

    # Lists, since every child must be asked.

    def fail(self, request_id: str) -> bool:
        return any([child.fail(request_id) for child in self.children])  # noqa: C419

    def fail_next_load(self, request_id: str) -> bool:
        return any([child.fail_next_load(request_id) for child in self.children])  # noqa: C419

    def pass_timeouts(self) -> bool:
        return any([child.pass_timeouts() for child in self.children])  # noqa: C419

    def room(self, engine: Engine) -> int:
        """The first child that has a hit loads, however short that is."""
        return min(child.room(engine) for child in self.children)

    def stores_answers(self, engine: Engine) -> bool:
        return self.children[0].stores_answers(engine)

    def chunk_tokens(self, engine: Engine) -> int:
        return math.lcm(*(child.chunk_tokens(engine) for child in self.children))

    def count_locks(self) -> int | None:
        counts = [count for child in self.children if (count := child.count_locks()) is not None]
        return sum(counts) if counts else None
