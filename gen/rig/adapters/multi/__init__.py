"""MultiConnector on D, with NixlConnector and OffloadingConnector as its children."""

from dataclasses import replace
from typing import Any

from gen.rig.adapters.nixl_pull import NixlPull
from gen.rig.adapters.offloading import installed
from gen.rig.adapters.offloading.copier import Copier
from gen.rig.engine import Engine
from gen.rig.errors import RigError
from gen.rig.journal import View, is_the_rigs_own, step
from gen.rig.model import prompt_for
from gen.rig.router import Shape
from gen.rig.vllm.engine_core import EngineSettings

_CHILDREN = ("nixl", "offloading")


def _loads_from_tier(cluster: "Multi") -> bool:
    """Every request that the router hands off is a hit for NIXL."""
    return any(not job.is_store for job in cluster.copier.submitted.values())


def _tier_has_a_failed_read(cluster: "Multi") -> bool:
    decode, stored = cluster.decode, cluster.copier.stored_prompts
    is_stored = any(decode.prompts[each] in stored for each in decode.live & decode.received)
    return cluster.journal.has_fault and is_stored


class Multi(NixlPull):
    windows = NixlPull.windows | {
        "OffloadingWinsOverNixl": _loads_from_tier,
        "OffloadingWinsBeforeHandshake": lambda cluster: (
            _loads_from_tier(cluster) and not cluster.network.handshakes_done
        ),
        "TierHasAFailedRead": _tier_has_a_failed_read,
        "ReadTakesTheBlockOfAStore": lambda cluster: (
            cluster.copier.load_under_store and bool(cluster.network.under_way())
        ),
    }

    @step
    def start(self, /, *, first: str = "nixl", tier_chunks: int = 2, **settings: Any) -> None:
        if first not in _CHILDREN:
            raise RigError(f"first is one of {', '.join(map(repr, _CHILDREN))}, not {first!r}")
        if others := settings.keys() - {"prefill_blocks", "decode_blocks", "failure_policy"}:
            raise RigError(f"multi has no setting {', '.join(sorted(others))}")
        self._place, self._tier_chunks = int(first == "nixl"), tier_chunks
        super().start(**settings)
        self.router.shape = Shape(own_tokens=self.decode.worker.block_size)  # One whole chunk.
        scheduler, worker = self.decode.core.scheduler.connector, self.decode.worker.connector
        halves = scheduler._connectors[self._place], worker._connectors[self._place]
        self.copier = Copier(self.decode, halves, tier_chunks)

    def start_engine(self, name: str, settings: EngineSettings) -> Engine:
        if name == "decode":
            nixl = settings.kv_transfer_config
            children = [nixl]
            children.insert(self._place, installed.kv_transfer_config(self._tier_chunks))
            multi = nixl | {
                "kv_connector": "MultiConnector",
                "kv_role": "kv_both",
                "kv_connector_extra_config": {"connectors": children},
            }
            settings = replace(settings, kv_transfer_config=multi)
        return super().start_engine(name, settings)

    @step
    def warm_up_tier(self, name: str) -> None:
        """D has served this request's prompt before, without this P, so its tier has the chunk."""
        prompt = prompt_for(name, self.decode.worker.block_size)
        self.decode.add(f"extra{next(self._serial)}", prompt, None)
        self.run_to_rest()
        self.copier.wipe_blocks()

    def view(self) -> View:
        return super().view() | self.copier.view()

    def release_everything(self) -> None:
        self.copier.run()
        super().release_everything()

    def peer_leaks(self) -> list[tuple[str, str]]:
        return super().peer_leaks() + self.copier.leaks()

    def on_send(self, payload: bytes) -> None:
        """Only releases are signals here, and one begins with its request's id."""
        for request_id, name in self.prefill.names.items():
            if payload.startswith(request_id.encode()) and not is_the_rigs_own(name):
                self.journal.signal(f"decode sends release {name}")


CLUSTER = Multi
