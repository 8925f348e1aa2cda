"""One engine and its CPU tier."""

import itertools
from dataclasses import replace

from gen.rig import crowd
from gen.rig.adapters.offloading import follow_ups, options
from gen.rig.adapters.offloading.copier import Copier
from gen.rig.cluster import Cluster
from gen.rig.engine import Engine
from gen.rig.errors import RigError
from gen.rig.follow_ups import Client
from gen.rig.journal import View, step
from gen.rig.setup import Setup, one_engine
from gen.rig.transport import Transport
from gen.rig.vllm import engine_core
from gen.rig.vllm.engine_core import EngineSettings
from gen.rig.windows import declared_in


def AbortWhileLoading(cluster: Cluster) -> bool:
    engine = cluster.engine
    return any(engine.calls[each].async_loads for each in engine.aborted - engine.received)


def AbortAfterLoad(cluster: Cluster) -> bool:
    return bool(cluster.engine.aborted & cluster.engine.received - cluster.engine.computed)


def ResetOfOffloaded(cluster: Cluster) -> bool:
    engine = cluster.engine
    return any(
        status == "waiting" and engine.prompts[each] in cluster.copier.stored_prompts
        for each, status in engine_core.statuses(engine.core).items()
        if each in engine.computed
    )


def LoadOvertakesALookup(cluster: Cluster) -> bool:
    """The scheduler keeps its requests in the order in which they came."""
    statuses = engine_core.statuses(cluster.engine.core).values()
    return ("waiting", "loading") in itertools.combinations(statuses, 2)


def ResetRequestHasCompany(cluster: Cluster) -> bool:
    statuses = engine_core.statuses(cluster.engine.core)
    queued = {each for each, status in statuses.items() if status in ("waiting", "loading")}
    return len(queued) > 1 and bool(queued & cluster.engine.computed)


def PreemptedUnderStore(cluster: Cluster) -> bool:
    return bool(cluster.copier.preempted_under_store)


def ZeroingUnderStore(cluster: Cluster) -> bool:
    return bool(cluster.copier.zeroing_under_store)


class Offloading(Transport):
    copier: Copier
    windows = declared_in(globals())

    def deploy(
        self,
        *,
        blocks: int = 1,
        tier_chunks: int = 2,
        decode_tokens: int = 1,
        failure_policy: str = "fail",
        store_trigger: str | None = None,
        token_budget: int = 256,
        zeroes_blocks: bool = False,
        draft_tokens: int = 0,
    ) -> Setup:
        if tier_chunks < 1 or decode_tokens not in range(1, min(blocks, 2) + 1):
            raise RigError("the tier needs a chunk, and decode_tokens is 1, or 2 with two blocks")
        self._tier_chunks, self._store_trigger = tier_chunks, store_trigger
        setup = one_engine(blocks, failure_policy, decode_tokens)
        engine = replace(
            setup.engines["engine"],
            max_batched_tokens=token_budget,
            zeroes_blocks=zeroes_blocks,
            draft_tokens=draft_tokens,
        )
        return replace(setup, engines={"engine": engine})

    def configure(self, name: str, settings: EngineSettings) -> EngineSettings:
        config = options.of_scenario(self.cluster, self._tier_chunks, self._store_trigger)
        return settings.with_config(**config)

    def attach(self, engine: Engine) -> None:
        halves = [worker.connector for worker in engine.workers]
        self.copier = Copier(self.cluster, engine, engine.core.scheduler.connector, halves)

    @step
    def warm_up(self, name: str) -> None:
        """An earlier client sent this request's prompt, so the tier has its chunk."""
        if self._store_trigger == "on_preemption":
            raise RigError("with this store_trigger only a preemption puts a prompt in the tier")
        self.cluster.store_prompt(name, self.cluster.engine)

    def release_everything(self) -> None:
        self.copier.run()

    def follow_up(self, client: Client) -> None:
        follow_ups.send(client)
        crowd.send(client)

    def progress(self) -> int:
        return self.copier.progress()

    def view(self) -> View:
        return self.copier.view()

    def room(self, engine: Engine) -> int:
        if self.cluster.deployment:
            return self.copier.room()
        return 0 if self._store_trigger == "on_preemption" or self.leaks() else self._tier_chunks

    def stores_answers(self, engine: Engine) -> bool:
        return options.stores_answers(self.copier.halves[1])

    def chunk_tokens(self, engine: Engine) -> int:
        return options.chunk_tokens(self.copier.halves[0])

    def leaks(self) -> list[tuple[str, str]]:
        return self.copier.leaks()
