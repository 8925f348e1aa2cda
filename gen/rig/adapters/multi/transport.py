"""MultiConnector on D, with NixlConnector and OffloadingConnector as its children."""

from dataclasses import replace

from gen.rig.adapters.nixl_pull.transport import NixlPull
from gen.rig.adapters.offloading import options
from gen.rig.adapters.offloading.copier import Copier
from gen.rig.cluster import Cluster
from gen.rig.engine import Engine
from gen.rig.errors import RigError, check_choice
from gen.rig.journal import View, step
from gen.rig.setup import Setup, Shape
from gen.rig.vllm.engine_core import EngineSettings, Worker
from gen.rig.windows import declared_in


def _in_tier(cluster: Cluster, engine: Engine) -> set[str]:
    """The router's requests on an engine whose prompts D has stored."""
    stored = cluster.copier.stored_prompts
    return {
        each for each, params in engine.params.items() if params and engine.prompts[each] in stored
    }


def OffloadingWinsOverNixl(cluster: Cluster) -> bool:
    """Every request that the router hands off is a hit for NIXL."""
    prefill = cluster.prefill
    return cluster.first == "offloading" and bool(prefill.live & _in_tier(cluster, prefill))


def OffloadingWinsBeforeHandshake(cluster: Cluster) -> bool:
    """Each request on D has been given to Offloading, whose loads have ended."""
    decode = cluster.decode
    served = decode.allocated & _in_tier(cluster, decode)
    is_over = bool(served) and decode.live <= served and not cluster.copier.submitted
    return cluster.first == "offloading" and is_over and not cluster.network.handshakes_done


def TierHasAFailedRead(cluster: Cluster) -> bool:
    decode = cluster.decode
    return cluster.journal.has_fault and bool(decode.live & _in_tier(cluster, decode))


def ReadTakesTheBlockOfAStore(cluster: Cluster) -> bool:
    return bool(cluster.copier.load_under_store and cluster.network.unreleased)


class Multi(NixlPull):
    copier: Copier
    windows = NixlPull.windows | declared_in(globals())

    def deploy(  # type: ignore[override]
        self,
        *,
        first: str = "nixl",
        tier_chunks: int = 2,
        prefill_blocks: int = 1,
        decode_blocks: int = 1,
        failure_policy: str = "fail",
        load_policy: str | None = None,
    ) -> Setup:
        check_choice("first", first, "nixl", "offloading")
        self.first, self._tier_chunks = first, tier_chunks
        self._offloading_index = int(first == "nixl")
        deployment = self.cluster.deployment
        self._load_policy = (
            deployment.options.get("load_policy", load_policy) if deployment else load_policy
        )
        setup = super().deploy(
            prefill_blocks=prefill_blocks,
            decode_blocks=decode_blocks,
            failure_policy=failure_policy,
        )
        return replace(setup, shape=Shape(own_tokens=Worker.block_size))  # One whole chunk.

    def configure(self, name: str, settings: EngineSettings) -> EngineSettings:
        settings = super().configure(name, settings)
        if name != "decode":
            return settings
        children = [settings.kv_transfer_config]
        children.insert(
            self._offloading_index, options.of_scenario(self.cluster, self._tier_chunks)
        )
        return settings.with_config(
            kv_connector="MultiConnector",
            kv_role="kv_both",
            kv_connector_extra_config={"connectors": children, "load_policy": self._load_policy},
        )

    def attach(self, engine: Engine) -> None:
        super().attach(engine)
        if engine.name == "decode":
            if self._load_policy and not hasattr(engine.worker.connector, "_range_load"):
                raise RigError("this release has no load_policy")
            scheduler, *workers = (
                each.connector._connectors[self._offloading_index]
                for each in (engine.core.scheduler, *engine.workers)
            )
            self.copier = Copier(self.cluster, engine, scheduler, workers)

    @step
    def warm_up_tier(self, name: str) -> None:
        """D has served this request's prompt before, without this P, so its tier has the chunk."""
        self.cluster.store_prompt(name, self.cluster.decode)

    def release_everything(self) -> None:
        self.copier.run()
        super().release_everything()

    def progress(self) -> int:
        return self.copier.progress()

    def view(self) -> View:
        return super().view() | self.copier.view()

    def room(self, engine: Engine) -> int:
        if engine.name != "decode" or self.copier.leaks():
            return 0
        return self.copier.room() if self.cluster.deployment else self._tier_chunks

    def leaks(self) -> list[tuple[str, str]]:
        return super().leaks() + self.copier.leaks()

    def on_send(self, payload: bytes) -> None:
        """Only releases are signals here, and one begins with its request's id."""
        for request_id, name in self.cluster.prefill.names.items():
            if payload.startswith(request_id.encode()):
                self.journal.signal(f"decode sends release {name}")
