"""One engine, its clients and its CPU tier."""

import itertools
from collections.abc import Callable
from typing import Any, ClassVar

from gen.rig.adapters.offloading import installed
from gen.rig.adapters.offloading.copier import Copier
from gen.rig.cluster import Cluster
from gen.rig.engine import Engine
from gen.rig.errors import RigError
from gen.rig.journal import View, step
from gen.rig.model import prompt_for
from gen.rig.vllm import engine_core


class Router:
    name = "router"

    def __init__(self, engine: Engine, decode_tokens: int) -> None:
        self.journal, self._engine, self._decode_tokens = engine.journal, engine, decode_tokens

    @step
    def submit(self, name: str, prompt: str | None = None) -> None:
        """The prompt is the request's own, or that of the one named. It is one whole block."""
        if self._engine.request_id(name) in self._engine.prompts:
            raise RigError(f"there is a request {name!r} already")
        tokens = prompt_for(prompt or name, self._engine.worker.block_size)
        self._engine.add(name, tokens, None, self._decode_tokens)

    @step
    def abort(self, name: str) -> None:
        self._engine.abort(name)


def _reset_of_offloaded(cluster: "Offloading") -> bool:
    engine = cluster.engine
    return any(
        status == "waiting" and engine.prompts[each] in cluster.copier.stored_prompts
        for each, status in engine_core.statuses(engine.core).items()
        if each in engine.computed
    )


def _load_overtakes_a_lookup(cluster: "Offloading") -> bool:
    """The scheduler keeps its requests in the order in which they came."""
    statuses = engine_core.statuses(cluster.engine.core).values()
    return ("waiting", "loading") in itertools.combinations(statuses, 2)


class Offloading(Cluster):
    windows: ClassVar[dict[str, Callable[[Any], bool]]] = {
        "LoadOvertakesALookup": _load_overtakes_a_lookup,
        "PreemptedUnderStore": lambda cluster: cluster.copier.preempted_under_store,
        "ResetOfOffloaded": _reset_of_offloaded,
    }

    def __init__(self) -> None:
        super().__init__()
        self._serial = itertools.count(1)

    @step
    def start(
        self,
        *,
        blocks: int = 1,
        tier_chunks: int = 2,
        decode_tokens: int = 1,
        failure_policy: str = "fail",
    ) -> None:
        if tier_chunks < 1 or decode_tokens not in range(1, min(blocks, 2) + 1):
            raise RigError("the tier needs a chunk, and decode_tokens is 1, or 2 with two blocks")
        installed.patch(self)
        transfer = installed.kv_transfer_config(tier_chunks)
        transfer["kv_load_failure_policy"] = failure_policy
        self.engine = self.add_engine("engine", engine_core.EngineSettings(transfer, blocks))
        halves = self.engine.core.scheduler.connector, self.engine.worker.connector
        self.copier = Copier(self.engine, halves, tier_chunks)
        self.router = Router(self.engine, decode_tokens)

    @step
    def warm_up(self, name: str) -> None:
        """An earlier client sent this request's prompt, so the tier has its chunk."""
        self.router.submit(f"extra{next(self._serial)}", prompt=name)
        self.run_to_rest()
        self.copier.wipe_blocks()

    def view(self) -> View:
        return super().view() | self.copier.view()

    @property
    def lease_seconds(self) -> float:
        """This protocol has no timeout."""
        return 0

    def is_holding_up(self) -> bool:
        return False

    def release_everything(self) -> None:
        self.copier.run()

    def submit_another_request(self) -> None:
        self.router.submit(f"extra{next(self._serial)}")

    def peer_leaks(self) -> list[tuple[str, str]]:
        return self.copier.leaks()
